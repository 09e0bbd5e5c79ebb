"""ArgMax and ArgMin along long rows."""

from dataclasses import dataclass
from typing import Any

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.walk import Expr, Tensor, dtype_of, identity
from tvm_ops.ops.build import axis_index, compute, shape_of
from tvm_ops.ops.reducers import MAX, MIN, over
from tvm_ops.ops.reduction import FOUND, SEARCHED, position_of_extreme
from tvm_ops.schedules.cpu import reduction
from tvm_ops.schedules.problem import Implementation, Problem, Result

_SHORTEST_BLOCK_BYTES = 512
_LONGEST_BLOCK_BYTES = 16384
_FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class BlockedSearch(Implementation):
    """Find each block's extreme, and then look for the index in the winning block alone.

    An extreme costs one or two instructions for a vector, and keeping its index costs ten.
    """

    name = "blocked_search"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        x, axis = _searched(problem)
        size, *inner = shape_of(x)[axis:]
        if not dims.is_constant(dims.product(inner), 1):
            return "it searches the innermost axis only"
        is_long = isinstance(size, int) and size >= _FEWEST_BLOCKS * _block_length(x, size)
        return None if is_long else "the rows are short, or of an open length"

    def emit(self, problem: Problem) -> None:
        x, axis = _searched(problem)
        rows, size, sources = shape_of(x)[:axis], shape_of(x)[axis], dict(problem.result.sources)
        length, smallest = _block_length(x, size), problem.operator == "ArgMin"
        is_last = bool(problem.attributes.get("select_last_index"))

        def start(block: Expr) -> Expr:
            """The last block moves back to end with the row."""
            return tirx.Min(block * length, dims.as_expr(size - length)) if size % length else block * length

        def read(row: Any, position: Expr) -> Expr:
            return x(*row, position, *[dims.as_expr(0)] * (x.ndim - axis - 1))

        def stored(stage: Tensor) -> Tensor:
            buffer = problem.temporary(shape_of(stage), dtype_of(stage))
            reduction.add_rows(problem, Result(stage, sources, buffer))
            return compute(buffer.shape, buffer)

        def extreme(*i: Expr) -> Any:
            return over(MIN if smallest else MAX, [length], lambda k: read(i[:-1], start(i[-1]) + k))

        extremes = stored(compute([*rows, dims.ceil_div(size, length)], extreme))
        winners = stored(position_of_extreme(extremes, axis, False, smallest, is_last))
        block = compute([*rows, length], lambda *i: read(i[:-1], start(winners(*i[:-1])) + i[-1]))
        within = position_of_extreme(block, axis, False, smallest, is_last)
        found = {identity(problem.stage(FOUND)): lambda *i: start(winners(*i[:axis])) + within(*i[:axis])}
        reduction.add_rows(problem, reduction.with_stages(problem.result, found))


def _searched(problem: Problem) -> tuple[Tensor, int]:
    x = problem.stage(SEARCHED)
    return x, axis_index(problem.attributes.get("axis", 0), x.ndim)


def _block_length(x: Tensor, size: int) -> int:
    """About a sixteenth of the row, which is how much of it is read twice."""
    itemsize = dtypes.itemsize(dtype_of(x))
    wanted = 1 << max(size * itemsize // 16, 1).bit_length() - 1
    return min(max(wanted, _SHORTEST_BLOCK_BYTES), _LONGEST_BLOCK_BYTES) // itemsize
