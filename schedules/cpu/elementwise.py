"""The nest for anything whose elements are computed one by one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import te

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, dtype_of, is_reduction
from tvm_ops.ops.build import compute
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, below, extent_of, loops_of, run_in_parallel
from tvm_ops.schedules.problem import Implementation, Operand, Problem, Result

# A row of up to so many vectors is one task: splitting it would cost more in loop set-up than it could balance.
_SHORT_ROW = 8


@dataclass(frozen=True)
class Elementwise(Implementation):
    name = "elementwise"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        stages = [stage for result in problem.results for stage in result.stages]
        is_plain = all(isinstance(stage.op, te.ComputeOp) and not is_reduction(stage) for stage in stages)
        return None if is_plain else "the operator has a reduction or a sequential stage"

    def emit(self, problem: Problem) -> None:
        for result in problem.results:
            add_result(problem, result)


def add_result(problem: Problem, result: Result) -> None:
    _add_nest(problem, result.destination, lambda indices, conditions: result.store(indices, {}, conditions))


def materialize(problem: Problem, shape: Sequence[Dim], element: Callable[..., Expr], dtype: str = "") -> Operand:
    """Compute a tensor into a buffer of its own, for a later nest to read."""
    dtype = dtype or dtype_of(element(*(dims.size_symbol("axis") for _ in shape)))
    buffer = problem.temporary(shape, dtype)

    def store(indices: Sequence[Dim], conditions: Sequence[Expr]) -> Expr:
        return buffer.store(indices, dtypes.encode(element(*map(dims.as_expr, indices)), dtype), conditions)

    _add_nest(problem, buffer, store)
    return buffer


def _add_nest(problem: Problem, destination: Operand, store: Callable[..., Expr]) -> None:
    merged = axes.merge(destination.shape, lambda *indices: store(indices, ()))
    *rows, columns = merged.extents
    lanes = problem.target.vector_bytes // min(destination.info.itemsize, 4)
    lanes = min(lanes, max(columns, 1)) if isinstance(columns, int) else lanes
    vectors = dims.ceil_div(columns, lanes)

    def element(*indices: Expr) -> Expr:
        *row, vector, lane = indices
        column = vector * lanes + lane
        return store(merged.indices([*row, column]), below(column, columns, vectors * lanes))

    problem.add(compute([*rows, vectors, lanes], element, OUTPUT), _schedule, Elementwise())


def _schedule(sch: Schedule) -> None:
    *rows, vector, lane = loops_of(sch, OUTPUT)
    vectors = extent_of(sch, vector)
    run_in_parallel(sch, rows if isinstance(vectors, int) and vectors <= _SHORT_ROW else [*rows, vector])
    sch.vectorize(lane)
