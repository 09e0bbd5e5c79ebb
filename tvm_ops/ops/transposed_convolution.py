"""ConvTranspose, in any number of spatial dimensions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute, guarded, one_of, require_rank, require_shape, shape_of
from tvm_ops.ops.convolution import biased
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.window import AUTO_PADS, Window, image_operator


@dataclass(frozen=True)
class Spread:
    """Along one axis, tap `k` of input `i` goes to output `i * stride + k * dilation - before`.

    So an output gets only every `period`-th tap. The first of them is its *phase*.
    """

    image: Dim
    kernel: Dim
    stride: int
    dilation: int
    before: Dim
    output: Dim

    @property
    def spacing(self) -> int:
        """The distance between the outputs that any tap reaches."""
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        return self.stride // self.spacing

    @property
    def most_taps(self) -> Dim:
        return dims.ceil_div(self.kernel, self.period)

    def origin(self, output: Expr, step: Expr) -> tuple[Expr, Expr, list[Any]]:
        """The input and the tap of one of an output's `most_taps` terms, and the conditions for it to exist."""
        padded = output + self.before
        phase = padded // self.spacing * pow(self.dilation // self.spacing, -1, self.period) % self.period
        tap = phase + step * self.period
        source = (padded - tap * self.dilation) // self.stride
        is_reached = tirx.EQ(padded % self.spacing, dims.as_expr(0))
        return source, tap, [is_reached, tap < self.kernel, source >= 0, source < self.image]


def spreads(
    image: Sequence[Dim],
    kernel: Sequence[Dim],
    *,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[Dim] | None = None,
    **attributes: Any,
) -> list[Spread]:
    """From ONNX's attributes. Those that are not about the geometry may be passed too."""
    rank, window = len(image), Window.over(image, kernel, **attributes)
    one_of("auto_pad", auto_pad, AUTO_PADS)
    extras = output_padding or [0] * rank
    # Some exporters put the batch and the channels before the spatial sizes.
    if len(extras) != rank or min(extras) < 0 or (output_shape and len(output_shape) not in (rank, rank + 2)):
        raise Error(f"output_padding and output_shape must each hold {rank} sizes")

    def along(axis: int) -> Spread:
        size, stride = image[axis], window.strides[axis]
        full = window.span(image)[axis] + extras[axis]
        before, after = (0, 0) if auto_pad == "VALID" else (window.before[axis], window.after[axis])
        output = full - before - after
        if output_shape or auto_pad.startswith("SAME"):
            output = output_shape[axis - rank] if output_shape else size * stride
            # An output that is longer than what the taps reach grows at its end, as with output_padding.
            before = (dims.maximum(full - output, 0) + (auto_pad != "SAME_UPPER")) // 2
        return Spread(size, kernel[axis], stride, window.dilations[axis], dims.simplify(before), dims.simplify(output))

    return [along(axis) for axis in range(rank)]


@image_operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_rank(weights, "W", x.ndim, x.ndim)
    batch, *image, channels = shape_of(x)
    taken, filters, *kernel = shape_of(weights)
    if group < 1:
        raise Error(f"group is {group}, and must be positive")
    require_equal(channels, taken, "the channels of the image and those that the weights take differ")
    require(taken % group == 0, f"{taken} channels do not divide into {group} groups")
    if kernel_shape:
        require_shape(weights, "W", [taken, filters, *kernel_shape])
    geometry: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    axes = spreads(image, kernel, output_padding=output_padding, output_shape=output_shape, **geometry)
    depth = dims.simplify(taken // group)

    def element(n: Expr, *rest: Expr) -> Expr:
        *pixel, column = rest
        own_group, filter_ = dims.unravel(column, [group, filters]) if group > 1 else (0, column)

        def term(*k: Expr) -> Expr:
            source, tap, exists = zip(*map(Spread.origin, axes, pixel, k))
            channel = own_group * depth + k[-1]
            product = x(n, *source, channel) * weights(channel, filter_, *tap)
            return guarded([test for tests in exists for test in tests], product, 0)

        return over(SUM, [*(axis.most_taps for axis in axes), depth], term)

    return biased(compute([batch, *(axis.output for axis in axes), group * filters], element), bias)
