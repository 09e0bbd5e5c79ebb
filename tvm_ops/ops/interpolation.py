"""The filters that read a tensor between its elements, shared by Resize and the sampling operators."""

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, let, math
from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.ops.build import like, literal, select

# Past any axis, and exact in every float type that positions are computed in.
_FAR = float(1 << 40)


def triangle(distance: Expr) -> Expr:
    """The weight of linear interpolation."""
    return let(math("fabs", distance), lambda d: select(d < 1, like(1, d) - d, 0))


def cubic(distance: Expr, a: float) -> Expr:
    """The weight of Keys' cubic convolution. Its factors make it exactly 0 at distances of 1 and 2."""

    def weight(d: Expr) -> Expr:
        one, two = like(1, d), like(2, d)
        near = (d - one) * ((like(a + 2, d) * d - one) * d - one)
        return select(d < 1, near, select(d < 2, like(a, d) * (d - one) * (d - two) * (d - two), 0))

    return let(math("fabs", distance), weight)


def to_index(whole: Expr) -> Expr:
    """A whole float as an integer. C leaves that undefined for NaN and huge values, which here lie off any axis."""
    return let(whole, lambda v: cast(select(v > -_FAR, select(v < _FAR, v, _FAR), -_FAR), "int64"))


def within(index: Expr, size: Dim) -> Expr:
    """The nearest index of an axis."""
    return tirx.Max(tirx.Min(index, dims.as_expr(size - 1)), dims.as_expr(0))


def weighted(weight: Expr, value: Expr) -> Expr:
    """A term of an interpolation. An infinity or a NaN that has no weight stays out of it."""
    return select(tirx.EQ(weight, literal(0, dtype_of(weight))), 0, cast(weight, dtype_of(value)) * value)
