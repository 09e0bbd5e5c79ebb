"""MatMul, batched or not, down to a vector times a matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.broadcast import broadcast_indices
from tvm_ops.ops.build import like
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.product import Factors, Grid, Product, Sizes
from tvm_ops.schedules.cpu.tile import Panels
from tvm_ops.schedules.problem import Problem, decline_unless_float32
from tvm_ops.targets import Cpu


@dataclass(frozen=True)
class MatMul(Product):
    name = "matmul"
    decline_types = staticmethod(decline_unless_float32)

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        _, b = problem.inputs
        if b.info.rank < 2 or dims.is_constant(b.shape[-1], 1):
            return "the product has one column, which fills no vector"
        if not b.is_constant and dims.is_constant(cls.sizes(problem).rows, 1):
            return "packing a matrix that is read once costs more than the product"
        return cls.decline_types(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return True

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        batch, rows = batch_and_rows(problem)
        depth, columns = problem.inputs[1].shape[-2:]
        return Sizes(dims.product(batch), dims.product(rows), columns, (depth,))

    def parts(self, problem: Problem) -> list[tuple[Self, Grid]]:
        """Where open rows meet weights that stream from memory, add a nest for one row, as a decoder's steps have.

        A whole tile's arithmetic takes longer than loading the weights, and one row's does not. Both read one packing.
        """
        sizes, weights = self.sizes(problem), problem.inputs[1]
        is_streamed = weights.is_constant and weights.info.nbytes > problem.target.l2_bytes
        if not is_streamed or dims.decide(is_single := sizes.rows == 1) is not None:
            return super().parts(problem)
        single = replace(self, tile=replace(self.tile, rows=1), slabs=1)
        return [(self, self.grid(sizes, sizes.rows != 1)), (single, single.grid(replace(sizes, rows=1), is_single))]

    def readers(self, problem: Problem) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
        """Each matrix's element, by its own indices."""
        a, b = problem.inputs
        return a, b

    def factors(self, problem: Problem) -> Factors:
        a, b = problem.inputs
        *matrices, _, columns = b.shape
        depth, (left, right) = self.sizes(problem).depth, self.readers(problem)
        batch_shape, row_shape = batch_and_rows(problem)
        outer, stacked = (*batch_shape, *row_shape), problem.result.destination.shape[: -min(a.info.rank, 2)]
        finisher = problem.finisher()

        def read(indices: Sequence[Dim], k: Dim) -> Expr:
            return left(*broadcast_indices(a.shape[:-2], indices, stacked), *indices[len(stacked) :], k)

        cut = len(batch_shape)
        reading = axes.merge(outer, lambda *i: read(i, 0), [cut]).cut(cut)
        writing = axes.merge(outer, lambda *i: finisher([*i, 0], like(0, left(*[0] * a.info.rank))), [cut]).cut(cut)

        def matrix(batch: Expr) -> Sequence[Dim]:
            indices = dims.unravel(batch, batch_shape) + [0] * (len(stacked) - cut)
            return broadcast_indices(matrices, indices, stacked)

        return Factors(
            left=lambda batch, row, k: read(reading[0].at(batch) + reading[1].at(row), *k),
            right=Panels.pack(problem, matrices, depth, columns, self.tile.columns, lambda m, k, n: right(*m, *k, n)),
            matrix=matrix,
            finish=lambda batch, row, column, *rest: finisher(
                [*writing[0].at(batch), *writing[1].at(row), column], *rest
            ),
        )


def batch_and_rows(problem: Problem) -> tuple[Shape, Shape]:
    """Split the output's leading axes. Those along which the right-hand matrix stays the same are all rows."""
    a, b = problem.inputs
    leading = problem.result.destination.shape[:-1]
    cut = len(leading) - (a.info.rank > 1)
    for size in reversed(b.shape[:-2]):
        if not dims.is_constant(size, 1):
            return leading[:cut], leading[cut:]
        cut -= 1
    return (), leading
