"""Convolution, in any number of spatial dimensions."""

from collections.abc import Sequence
from typing import Any

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute, require_rank, require_shape, shape_of
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.window import Window, image_operator


@image_operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    return biased(convolved(x, weights, 0, group, kernel_shape, **geometry), bias)


def convolved(
    x: Tensor, weights: Tensor, border: Any, group: int, kernel_shape: Sequence[int] | None, **geometry: Any
) -> Tensor:
    require_rank(weights, "W", x.ndim, x.ndim)
    batch, *image, channels = shape_of(x)
    filters, depth, *kernel = shape_of(weights)
    if group < 1:
        raise Error(f"group is {group}, and must be positive")
    require_equal(channels, depth * group, "the channels of the image and those that the weights take differ")
    require(filters % group == 0, f"{filters} filters do not divide into {group} groups")
    if kernel_shape:
        require_shape(weights, "W", [filters, depth, *kernel_shape])
    window = Window.over(image, kernel, **geometry)

    def element(n: Expr, *rest: Expr) -> Expr:
        *pixel, filter_ = rest
        first = filter_ // dims.maximum(filters // group, 1) * depth if group > 1 else 0

        def term(*k: Expr) -> Expr:
            *tap, channel = k
            value = window.read(x, n, window.padded(pixel, tap), first + channel, border)
            return value * weights(filter_, channel, *tap)

        return over(SUM, [*kernel, depth], term)

    return compute([batch, *window.output, filters], element)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add a value for each channel of a channels-last tensor."""
    if bias is None:
        return x
    require_shape(bias, "B", shape_of(x)[-1:])
    return compute(shape_of(x), lambda *i: x(*i) + bias(i[-1]))
