"""Softmax and the normalizations."""

from collections.abc import Callable, Sequence

from tvm_ops.errors import Error
from tvm_ops.expr.intrinsics import cast, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import broadcast_reader, elementwise
from tvm_ops.ops.build import axis_index, compute, kept, like, require_rank, require_shape, shape_of
from tvm_ops.ops.cast import convert, dtype_named
from tvm_ops.ops.reducers import MAX_OF_NUMBERS, SUM, mean, reduce
from tvm_ops.ops.registry import DIALECT, operator


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    weights = kept(elementwise(lambda v, peak: math("exp", v - peak), x, reduce(MAX_OF_NUMBERS, x, axes)))
    return elementwise(lambda weight, total: weight * (like(1, total) / total), weights, reduce(SUM, weights, axes))


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = elementwise(lambda v, peak: v - peak, x, reduce(MAX_OF_NUMBERS, x, axes))
    total = reduce(SUM, shifted, axes, term=lambda v, *_: math("exp", v))
    return elementwise(lambda v, t: v - math("log", t), shifted, total)


def along_axis(name: str, function: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    @operator(name)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(x, range(axis_index(axis, x.ndim), x.ndim))

    @operator(name, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, [axis_index(axis, x.ndim)])


along_axis("Softmax", softmax)
along_axis("LogSoftmax", log_softmax)


def _inverse_root(variance: Expr, epsilon: float) -> Expr:
    return like(1, variance) / math("sqrt", variance + like(epsilon, variance))


def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` at mean 0 and variance 1, its mean, and its inverse deviation.

    The variance is taken around the mean, in a second pass: `E[x²] - E[x]²` cancels when the mean is large.
    """
    center = mean(x, axes)
    centered = elementwise(lambda v, m: v - m, x, center)
    inverse = elementwise(lambda v: _inverse_root(v, epsilon), mean(elementwise(lambda v: v * v, centered), axes))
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
) -> Tensor:
    if training_mode or not spatial:
        raise Error("only inference with statistics for each channel is supported; export the model in eval mode")
    require_rank(x, "X", 1)
    return elementwise(
        lambda v, s, b, m, var: (v - m) * (s * _inverse_root(var, epsilon)) + b,
        x,
        *_per_channel(x, scale=scale, B=bias, mean=center, var=variance),
    )
