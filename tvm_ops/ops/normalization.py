"""Softmax and the normalizations."""

from collections.abc import Callable, Sequence

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.intrinsics import FLUSHED_EXP, cast, is_nan, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import broadcast_reader, elementwise
from tvm_ops.ops.build import (
    axis_index,
    axis_indices,
    compute,
    element_type,
    kept,
    like,
    one_of,
    require_rank,
    require_shape,
    select,
    shape_of,
    typed,
)
from tvm_ops.ops.cast import convert, dtype_named
from tvm_ops.ops.reducers import MAX, MAX_OF_NUMBERS, MIN, SUM, mean, reduce
from tvm_ops.ops.registry import DIALECT, operator
from tvm_ops.ops.shape import reshaped


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    weights = kept(elementwise(lambda v, peak: math(FLUSHED_EXP, v - peak), x, reduce(MAX_OF_NUMBERS, x, axes)))
    return elementwise(lambda weight, total: weight * (like(1, total) / total), weights, reduce(SUM, weights, axes))


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = elementwise(lambda v, peak: v - peak, x, reduce(MAX_OF_NUMBERS, x, axes))
    # A peak's own 1 is kept out of the sum, where it would swallow the small terms that are the peak's whole result.
    peaks = reduce(SUM, shifted, axes, term=lambda v, *_: select(v == 0, like(1, v), 0))
    rest = reduce(SUM, shifted, axes, term=lambda v, *_: select(v == 0, 0, math(FLUSHED_EXP, v)))
    logarithm = elementwise(lambda count, total: math("log1p", count - like(1, count) + total), peaks, rest)
    return elementwise(lambda v, offset: v - offset, shifted, logarithm)


def hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """1 at the first maximum. A NaN counts as one."""
    extents = [shape_of(x)[axis] for axis in axes]
    places = compute(shape_of(x), lambda *i: dims.as_expr(dims.ravel([i[axis] for axis in axes], extents)))

    def if_peak(v: Expr, peak: Expr, place: Expr) -> Expr:
        return select(tirx.any(v == peak, is_nan(v)), place, dims.product(extents))

    first = reduce(MIN, elementwise(if_peak, x, reduce(MAX, x, axes), places), axes)
    return elementwise(lambda place, chosen: cast(tirx.EQ(place, chosen), dtype_of(x)), places, first)


def along_axis(name: str, function: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    @operator(name)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(x, range(axis_index(axis, x.ndim), x.ndim))

    @operator(name, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, [axis_index(axis, x.ndim)])


along_axis("Softmax", softmax)
along_axis("LogSoftmax", log_softmax)
along_axis("Hardmax", hardmax)


def _inverse_root(variance: Expr, epsilon: float) -> Expr:
    return like(1, variance) / math("sqrt", variance + like(epsilon, variance))


def _mean_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return mean(elementwise(lambda v: v * v, x), axes)


def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` at mean 0 and variance 1, its mean, and its inverse deviation.

    The variance is taken around the mean, in a second pass: `E[x²] - E[x]²` cancels when the mean is large.
    """
    center = mean(x, axes)
    centered = elementwise(lambda v, m: v - m, x, center)
    inverse = elementwise(lambda v: _inverse_root(v, epsilon), _mean_square(centered, axes))
    return elementwise(lambda v, s: v * s, centered, inverse), center, inverse


@operator("Standardize", domain=DIALECT)
def standardize(x: Tensor, *, axes: Sequence[int], epsilon: float) -> Tensor:
    """The core of every normalization that takes its statistics from the input."""
    return standardized(x, axes, epsilon)[0]


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    shape = shape_of(x)
    scale_at = broadcast_reader(scale, shape, "the scale")
    if bias is None:
        return compute(shape, lambda *i: x(*i) * scale_at(*i))
    bias_at = broadcast_reader(bias, shape, "the bias")
    return compute(shape, lambda *i: x(*i) * scale_at(*i) + bias_at(*i))


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    normalized, *statistics = standardized(x, range(axis_index(axis, x.ndim), x.ndim), epsilon)
    return [_affine(normalized, scale, bias), *(convert(each, dtype_named(stash_type)) for each in statistics)]


def _per_channel(x: Tensor, **vectors: Tensor) -> list[Tensor]:
    """Vectors with an entry for each channel of `x`, shaped to broadcast against it."""
    channels = shape_of(x)[1:2] or (1,)
    for name, vector in vectors.items():
        require_shape(vector, name, channels)
    shape = [*channels, *[1] * (x.ndim - 2)]
    return [compute(shape, lambda c, *_: cast(vector(c), dtype_of(x))) for vector in vectors.values()]


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    require_rank(x, "the input", 3)
    return _affine(standardized(x, range(2, x.ndim), epsilon)[0], *_per_channel(x, scale=scale, B=bias))


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    center: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    require_rank(x, "X", 1)
    given = {"scale": scale, "B": bias, "mean": center, "var": variance}
    for name, tensor in () if spatial else given.items():
        require_shape(tensor, name, shape_of(x)[1:])
    terms = _per_channel(x, **given) if spatial else list(given.values())
    updated = []
    if training_mode:
        axes = [0, *range(2, x.ndim)]
        current = mean(x, axes)
        terms[2:] = current, _mean_square(elementwise(lambda v, m: v - m, x, current), axes)
        updated = [_moving_average(old, new, momentum) for old, new in zip((center, variance), terms[2:])]
    return [elementwise(lambda v, s, b, m, var: (v - m) * (s * _inverse_root(var, epsilon)) + b, x, *terms), *updated]


def _moving_average(running: Tensor, current: Tensor, momentum: float) -> Tensor:
    def blended(old: Expr, new: Expr) -> Expr:
        return old * like(momentum, old) + cast(new, dtype_of(old)) * like(1 - momentum, old)

    return typed(elementwise(blended, running, reshaped(current, shape_of(running))), element_type(running))


@operator("DivideByRms", domain=DIALECT)
def divide_by_rms(x: Tensor, *, axes: Sequence[int], epsilon: float) -> Tensor:
    inverse = elementwise(lambda v: _inverse_root(v, epsilon), _mean_square(x, axes))
    return elementwise(lambda v, s: v * s, x, inverse)


@operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = convert(x, "float64") if dtype_named(stash_type) == "float64" else x
    normalized = divide_by_rms(wide, axes=range(axis_index(axis, x.ndim), x.ndim), epsilon=epsilon)
    return typed(_affine(convert(normalized, dtype_of(scale)), scale, None), element_type(scale))


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    one_of("p", p, (1, 2))
    total = reduce(SUM, x, [axis_index(axis, x.ndim)], term=lambda v, *_: v * v if p == 2 else math("fabs", v))
    norm = elementwise(lambda t: math("sqrt", t), total) if p == 2 else total
    return elementwise(lambda v, n: select(n == 0, 0, v / n), x, norm)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    reduced = axis_indices(axes or range(x.ndim), x.ndim)
    centered = elementwise(lambda v, m: v - m, x, mean(x, reduced))
    deviation = elementwise(lambda v: math("sqrt", v) + like(epsilon, v), _mean_square(centered, reduced))
    return elementwise(lambda v, d: v / d, centered, deviation)
