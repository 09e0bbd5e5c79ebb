"""A pointwise convolution with the scaling of its input, as one operator that the graph passes recognise."""

from collections.abc import Sequence

from tvm_ops.expr.walk import Tensor
from tvm_ops.ops.activation import clamp
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import named
from tvm_ops.ops.convolution import conv
from tvm_ops.ops.registry import DIALECT, operator

SCALED = "scaled"


@operator("ScaledConv", domain=DIALECT)
def scaled_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    scale: Tensor,
    shift: Tensor | None = None,
    *,
    rectifies: int = 0,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """A channels-last convolution of `x * scale + shift`, or of the Relu of that."""
    x = elementwise(lambda v, s: v * s, x, scale)
    x = x if shift is None else elementwise(lambda v, b: v + b, x, shift)
    x = elementwise(lambda v: clamp(v, 0, None), x) if rectifies else x
    result: Tensor = conv(named(x, SCALED), weights, bias, strides=strides)
    return result
