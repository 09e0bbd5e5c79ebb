"""Reductions as tensor expressions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import te, tirx

from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import compute, like, literal, per, select, shape_of

Reducer: TypeAlias = Callable[..., Any]


def larger(a: Expr, b: Expr) -> Expr:
    """The maximum, which is NaN if either is. TVM's own drops a NaN.

    A reduction passes its total as `a`, so the test for NaN is not in the chain from one step to the next.
    """
    return _keeping_nan(b, select(b > a, b, a))


def smaller(a: Expr, b: Expr) -> Expr:
    return _keeping_nan(b, select(b < a, b, a))


def _keeping_nan(a: Expr, otherwise: Expr) -> Expr:
    """With `a` for the NaN, LLVM would merge the two selections, and lose the max instruction."""
    return select(intrinsics.is_nan(a), np.nan, otherwise) if dtypes.is_float(dtype_of(a)) else otherwise


def lowest(dtype: Any) -> Expr:
    name = str(dtype)
    return literal(-np.inf if dtypes.is_float(name) else False if name == "bool" else np.iinfo(name).min, name)


def highest(dtype: Any) -> Expr:
    name = str(dtype)
    return literal(np.inf if dtypes.is_float(name) else True if name == "bool" else np.iinfo(name).max, name)


def reducer(combine: Callable[..., Any], identity: Callable[..., Any]) -> Reducer:
    """A reduction by an associative and commutative function."""
    made: Reducer = te.comm_reducer(lambda a, b: intrinsics.shield(combine(a, b)), identity)
    return made


SUM: Reducer = te.sum
PRODUCT = reducer(lambda a, b: a * b, lambda dtype: literal(1, str(dtype)))
MAX = reducer(lambda a, b: tirx.any(a, b) if dtype_of(a) == "bool" else larger(a, b), lowest)
MIN = reducer(lambda a, b: tirx.all(a, b) if dtype_of(a) == "bool" else smaller(a, b), highest)
# One instruction where MAX is three, for sums into which a NaN finds its way in any case.
MAX_OF_NUMBERS = reducer(lambda a, b: select(b > a, b, a), lowest)


def _better(a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, Expr]:
    wins = tirx.bitwise_or(b[0] > a[0], tirx.bitwise_and(tirx.EQ(b[0], a[0]), b[1] < a[1]))
    return tirx.Max(a[0], b[0]), select(wins, b[1], a[1])


# Of pairs of integers, (key, position), the largest key and the first position that has it.
FIRST_LARGEST: Reducer = te.comm_reducer(_better, lambda key, position: (lowest(key), highest(position)))


def reducer_of(combiner: Any) -> Reducer:
    """The reducer that a stage was made with. It takes and gives a list of terms, even of one."""

    def apply(terms: Sequence[Expr], axis: Any) -> list[Expr]:
        # TVM wants the reductions of a tuple to share these very objects.
        first = tirx.Reduce(combiner, terms, axis, tirx.const(True), 0, [])
        shared = first.combiner, first.source, first.axis, first.condition
        return [tirx.Reduce(*shared, index, first.init) for index in range(len(terms))]

    return apply


def over(combine: Reducer, extents: Sequence[Dim], term: Callable[..., Any]) -> Any:
    """The reduction of `term(*indices)` over a box. It must be the whole body of a `compute`."""
    axes = [te.reduce_axis((dims.as_expr(0), dims.as_expr(extent)), "k") for extent in extents or [1]]
    return combine(term(*(axis.var for axis in axes[: len(extents)])), axis=axes)


def reduce(
    combine: Reducer, x: Tensor, axes: Sequence[int], keepdims: bool = True, term: Callable[..., Any] | None = None
) -> Any:
    """Reduce `x` over `axes`. With `term`, reduce `term(element, *reduced indices)`."""
    shape, axes = shape_of(x), sorted(axes)
    remaining = [axis for axis in range(x.ndim) if keepdims or axis not in axes]

    def element(*outer: Expr) -> Any:
        def at_inner(*inner: Expr) -> Any:
            indices = dict(zip(remaining, outer)) | dict(zip(axes, inner))
            value = x(*(indices[axis] for axis in range(x.ndim)))
            return term(value, *inner) if term else value

        return over(combine, [shape[axis] for axis in axes], at_inner)

    return compute([1 if axis in axes else shape[axis] for axis in remaining], element)


def mean(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    total, count = reduce(SUM, x, axes, keepdims), dims.product(shape_of(x)[axis] for axis in axes)
    if dims.is_constant(count, 0):  # TVM refuses to divide by a constant 0.
        return compute(shape_of(total), lambda *_: like(np.nan if dtypes.is_float(dtype_of(x)) else 0, x))
    return compute(shape_of(total), lambda *i: per(total(*i), count))
