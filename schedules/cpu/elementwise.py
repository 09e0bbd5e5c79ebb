"""The nest for anything whose elements are computed one by one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import ir, te, tirx

from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, is_call, is_reduction
from tvm_ops.ops.build import compute
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, below, extent_of, loops_of, run_in_parallel
from tvm_ops.schedules.problem import Implementation, Operand, Problem, Result

# A row of up to so many vectors is one task: splitting it would cost more in loop set-up than it could balance.
_SHORT_ROW = 8
# A polynomial is one long chain of dependent instructions, so several run side by side, on so many registers each.
_REGISTERS_PER_CHAIN = 8
_LONG_ROW = 64  # Vectors, beside which a ragged end does not count.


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
    probes = [tirx.Var("axis", "int64") for _ in merged.extents]
    calls = find_all(store(merged.indices(probes), ()), ir.Call)
    short = columns if rows and _spans_rows(calls, probes, columns, lanes) else 0
    if short:
        columns, lanes = dims.simplify(rows.pop() * short), math.lcm(lanes, short)
    elif isinstance(columns, int) and any(is_call(call, intrinsics.MATH) for call in calls):
        wide = lanes * problem.target.registers // _REGISTERS_PER_CHAIN
        lanes = wide if columns % wide == 0 or columns > _LONG_ROW * lanes else lanes
    lanes = min(lanes, max(columns, 1)) if isinstance(columns, int) else lanes
    vectors = dims.ceil_div(columns, lanes)

    def element(*indices: Expr) -> Expr:
        *row, vector, lane = indices
        column = vector * lanes + lane
        place = [vector * (lanes // short) + lane // short, lane % short] if short else [column]
        return store(merged.indices([*row, *place]), below(column, columns, vectors * lanes))

    problem.add(compute([*rows, vectors, lanes], element, OUTPUT), _schedule, Elementwise())


def _spans_rows(calls: Sequence[Expr], probes: Sequence[Var], columns: Dim, lanes: int) -> bool:
    """Whether a vector should hold several short rows. Its loads are then shuffles, and its store must be dense."""
    if not isinstance(columns, int) or not 1 < columns < min(lanes // 2, _SHORT_ROW):
        return False
    if any(call.op.name in (intrinsics.IF_THEN_ELSE, intrinsics.CHECKED) for call in calls):
        return False
    # The first load stands for the place that is stored to.
    terms = [dims.linear_terms(call.args[-1], probes[-2:]) for call in calls if is_call(call, intrinsics.TENSOR_LOAD)]
    return all(dims.is_static(*steps) and not others for steps, others in terms) and terms[0][0] == [columns, 1]


def _schedule(sch: Schedule) -> None:
    *rows, vector, lane = loops_of(sch, OUTPUT)
    vectors = extent_of(sch, vector)
    run_in_parallel(sch, rows if isinstance(vectors, int) and vectors <= _SHORT_ROW else [*rows, vector])
    sch.vectorize(lane)
