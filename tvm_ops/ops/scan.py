"""Running totals along an axis."""

import math
from collections.abc import Callable, Sequence

from tvm_ops.expr import intrinsics
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import axis_index, like, only, select, shape_of
from tvm_ops.ops.reducers import larger
from tvm_ops.ops.registry import Constant, operator
from tvm_ops.ops.sequential import Array, bind, loop, loops, sequential, tasks, working


def scan(
    x: Tensor,
    axis: int,
    initial: Sequence[float],
    step: Callable[..., Sequence[Expr]],
    finish: Callable[..., Expr] = lambda total: total,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """`step(element, *state)` gives the next state, and `finish(*state)` an element of the result."""
    axis, shape = axis_index(axis, x.ndim), shape_of(x)
    inner = shape[axis + 1 :]

    def fill(y: Array) -> None:
        # The axes after the scanned one advance together, so memory is walked in order and in vectors.
        with tasks(shape[:axis]) as outer:
            state = [working(inner, dtype_of(x)) for _ in initial]
            with loops(inner) as column:
                for part, value in zip(state, initial):
                    part[column] = value
            with loop(shape[axis]) as count, loops(inner) as column:
                place = [*outer, shape[axis] - 1 - count if reverse else count, *column]
                before = [bind(part[column]) for part in state]
                after = [*map(bind, step(bind(x(*place)), *before))]
                y[place] = finish(*(before if exclusive else after))
                for part, total in zip(state, after):
                    part[column] = total

    return sequential(fill, (shape, dtype_of(x)))[0]


def _only(axis: Constant) -> int:
    return int(only(axis.ravel().tolist(), "axis"))


@operator("CumSum")
def cum_sum(x: Tensor, axis: Constant, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return scan(x, _only(axis), [0], lambda v, total: [total + v], exclusive=bool(exclusive), reverse=bool(reverse))


@operator("CumProd")
def cum_prod(x: Tensor, axis: Constant, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return scan(x, _only(axis), [1], lambda v, total: [total * v], exclusive=bool(exclusive), reverse=bool(reverse))


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """The sum is kept relative to the largest element so far. Kept as a logarithm, it would lose small terms."""

    def step(value: Expr, peak: Expr, total: Expr) -> list[Expr]:
        # Equal infinities have no difference.
        ratio = select(value == peak, 1, intrinsics.math("exp", select(value > peak, peak - value, value - peak)))
        return [larger(peak, value), select(value > peak, total * ratio + like(1, x), total + ratio)]

    return scan(x, axis, [-math.inf, 0], step, lambda peak, total: peak + intrinsics.math("log", total))
