"""The Reduce family, ArgMax and ArgMin."""

import math as constants
from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from tvm_ops.expr import dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, math, opaque
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops import reducers
from tvm_ops.ops.arithmetic import absolute
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import axis_index, axis_indices, compute, like, literal, named, select, shape_of, typed
from tvm_ops.ops.reducers import FIRST_LARGEST, MAX, MAX_OF_NUMBERS, MIN, PRODUCT, SUM, reduce
from tvm_ops.ops.registry import Constant, Pattern, operator
from tvm_ops.ops.shape import reshaped

REDUCTIONS: list[str] = []
# The stages that ArgMax and ArgMin start and end with.
SEARCHED, FOUND = "searched", "found"


def reduction(name: str, function: Callable[[Tensor, Sequence[int], bool], Tensor]) -> None:
    REDUCTIONS.append(name)

    @operator(name, Pattern.REDUCTION)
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


def _key(value: Expr, smallest_first: bool) -> Expr:
    """An integer that is largest for the value that is looked for. NaN beats all, and the two zeros are equal."""
    dtype = dtype_of(value)
    if not dtypes.is_float(dtype):
        return tirx.bitwise_not(value) if smallest_first else value
    integer = dtype.replace("float", "int")
    bits, top = tirx.reinterpret(integer, value), reducers.highest(integer)
    size = tirx.bitwise_and(bits, top)
    key = select(bits >= 0 if smallest_first else bits < 0, like(0, size) - size, size)
    return select(size > literal(np.array(np.inf, dtype).view(integer), integer), top, key)


def _position_type(size: Dim, dtype: str) -> str:
    """The narrowest that counts to `size`, down to the elements' own width: a vector then holds as many of both."""
    for name in ("uint16", "int32") if isinstance(size, int) else ():
        if size <= np.iinfo(name).max and dtypes.itemsize(name) >= dtypes.itemsize(dtype):
            return name
    return "int64"


def position_of_extreme(x: Tensor, axis: int, keep: bool, smallest: bool = False, last: bool = False) -> Tensor:
    size = shape_of(x)[axis]
    narrow = _position_type(size, dtype_of(x))

    def counted(index: Expr) -> Expr:
        return tirx.bitwise_not(index) if last else index

    def pair(value: Expr, index: Expr) -> tuple[Expr, Expr]:
        key = opaque(_key(value, smallest))
        # A vector's comparison gives a mask that suits lanes of its own width only.
        key = key.astype(narrow.lstrip("u")) if dtypes.itemsize(dtype_of(key)) < dtypes.itemsize(narrow) else key
        return key, counted(opaque(index).astype(narrow))

    _, found = reduce(FIRST_LARGEST, x, [axis], keep, pair)
    return compute(shape_of(found), lambda *i: counted(found(*i)).astype("int64"))


def search(name: str, smallest: bool) -> None:
    @operator(name, Pattern.REDUCTION)
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_index(axis, x.ndim)
        require(shape_of(x)[axis] > 0, f"axis {axis} is empty, so it has no index to give")
        found = position_of_extreme(named(x, SEARCHED), axis, bool(keepdims), smallest, bool(select_last_index))
        return typed(named(found, FOUND), "int64")


search("ArgMax", smallest=False)
search("ArgMin", smallest=True)
