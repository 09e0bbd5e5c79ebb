"""MatMul, batched or not, down to a vector times a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.broadcast import broadcast_indices
from tvm_ops.ops.build import literal
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu import matmul
from tvm_ops.schedules.cpu.product import Sizes
from tvm_ops.schedules.cuda.products.block import Matrix, is_by_column, last_two_axes
from tvm_ops.schedules.cuda.products.product import Factors, Product
from tvm_ops.schedules.problem import Problem, decline_unless_float32
from tvm_ops.targets import Cpu


@dataclass(frozen=True)
class GpuMatMul(Product):
    name = "cuda_matmul"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        _, b = problem.inputs
        if b.info.rank < 2 or dims.is_constant(b.shape[-1], 1):
            return "the product has one column, which fills no tile"
        return decline_unless_float32(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position == 1

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        return matmul.MatMul.sizes(problem)

    def factors(self, problem: Problem) -> Factors:
        (a, b), sizes, finisher = problem.inputs, self.sizes(problem), problem.finisher()
        *matrices, depth, columns = b.shape
        batch_shape, row_shape = matmul.batch_and_rows(problem)
        outer, stacked = (*batch_shape, *row_shape), problem.result.destination.shape[: -min(a.info.rank, 2)]

        def in_a(indices: Sequence[Dim], k: Dim) -> list[Dim]:
            return [*broadcast_indices(a.shape[:-2], indices, stacked), *indices[len(stacked) :], k]

        def in_b(batch: Dim) -> Sequence[Dim]:
            indices = dims.unravel(batch, batch_shape) + [0] * (len(stacked) - cut)
            return broadcast_indices(matrices, indices, stacked)

        cut = len(batch_shape)
        reading = axes.merge(outer, lambda *i: a(*in_a(i, 0)), [cut]).cut(cut)
        writing = axes.merge(outer, lambda *i: finisher([*i, 0], literal(0, "float32")), [cut]).cut(cut)

        def left(batch: Dim) -> Matrix:
            def locate(row: Dim, k: Dim) -> tuple[list[Dim], tuple[()]]:
                return in_a(reading[0].at(batch) + reading[1].at(row), k), ()

            return Matrix(a, sizes.rows, depth, locate, dims.is_constant(a.info.steps[-1], 1))

        def finish(batch: Dim, row: Dim, column: Dim, total: Expr) -> Expr:
            return finisher([*writing[0].at(batch), *writing[1].at(row), column], total)

        if b.is_constant:
            weights = self.packed(problem, [*matrices, columns, depth], lambda *i: b(*i[:-2], i[-1], i[-2]))
            return Factors(left, lambda batch: weights(*in_b(batch)), True, finish)
        return Factors(left, lambda batch: last_two_axes(b, in_b(batch), is_by_column(b)), is_by_column(b), finish)
