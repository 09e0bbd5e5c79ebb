"""The Reduce family."""

import math as constants
from collections.abc import Callable, Sequence

from tvm_ops.expr import dtypes
from tvm_ops.expr.intrinsics import cast, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops import reducers
from tvm_ops.ops.arithmetic import absolute
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import axis_indices, like, select, shape_of
from tvm_ops.ops.reducers import MAX, MAX_OF_NUMBERS, MIN, PRODUCT, SUM, reduce
from tvm_ops.ops.registry import Constant, operator
from tvm_ops.ops.shape import reshaped

REDUCTIONS: list[str] = []


def reduction(name: str, function: Callable[[Tensor, Sequence[int], bool], Tensor]) -> None:
    REDUCTIONS.append(name)

    @operator(name)
    def apply(x: Tensor, axes: Constant | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        return function(x, reduced_axes(x.ndim, axes, noop_with_empty_axes), bool(keepdims))


def reduced_axes(rank: int, axes: Constant | None, noop_with_empty_axes: int) -> list[int]:
    if axes is None or not axes.size:
        return [] if noop_with_empty_axes else list(range(rank))
    return sorted(axis_indices(axes.ravel(), rank))


def _in_floats(function: Callable[[Tensor, Sequence[int], bool], Tensor]) -> Callable[..., Tensor]:
    """Run a reduction that needs fractions on integers too, through float64."""

    def apply(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
        if dtypes.is_float(dtype_of(x)):
            return function(x, axes, keep)
        exact = function(elementwise(lambda v: cast(v, "float64"), x), axes, keep)
        return elementwise(lambda v: cast(v, dtype_of(x)), exact)

    return apply


def _sum_of_squares(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return reduce(SUM, x, axes, keep, lambda v, *_: v * v)


def _then(function: str, x: Tensor) -> Tensor:
    return elementwise(lambda v: math(function, v), x)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    def finite(peak: Expr) -> Expr:
        return select(math("fabs", peak) < like(constants.inf, peak), peak, 0)

    peak = reduce(MAX_OF_NUMBERS, x, axes)
    total = reduce(SUM, elementwise(lambda v, p: math("exp", v - finite(p)), x, peak), axes)
    result = elementwise(lambda t, p: math("log", t) + finite(p), total, peak)
    return result if keep else reshaped(result, [n for axis, n in enumerate(shape_of(x)) if axis not in axes])


reduction("ReduceSum", lambda x, axes, keep: reduce(SUM, x, axes, keep))
reduction("ReduceProd", lambda x, axes, keep: reduce(PRODUCT, x, axes, keep))
reduction("ReduceMax", lambda x, axes, keep: reduce(MAX, x, axes, keep))
reduction("ReduceMin", lambda x, axes, keep: reduce(MIN, x, axes, keep))
reduction("ReduceMean", _in_floats(reducers.mean))
reduction("ReduceL1", lambda x, axes, keep: reduce(SUM, x, axes, keep, lambda v, *_: absolute(v)))
reduction("ReduceSumSquare", _sum_of_squares)
reduction("ReduceL2", _in_floats(lambda x, axes, keep: _then("sqrt", _sum_of_squares(x, axes, keep))))
reduction("ReduceLogSum", _in_floats(lambda x, axes, keep: _then("log", reduce(SUM, x, axes, keep))))
reduction("ReduceLogSumExp", _in_floats(_log_sum_exp))
