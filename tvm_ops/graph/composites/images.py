"""Image operators that are other operators in disguise.

Those that rearrange pixels work between transposes to channels-last and back, which the layout pass cancels.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Shape
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import narrowed_like, reshape, widened
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import one_of
from tvm_ops.ops.registry import DIALECT, Dims, Pattern, operator
from tvm_ops.ops.window import Window, to_channels_first, to_channels_last


def _image_shape(x: ir.Value) -> Shape:
    if values.info(x).rank < 3:
        raise Error(f"the image has rank {values.info(x).rank}, and must have at least rank 3")
    return values.info(x).shape


def _last(op: Builder, x: ir.Value) -> ir.Value:
    return op("Transpose", x, perm=to_channels_last(values.info(x).rank))


def _first(op: Builder, x: ir.Value) -> ir.Value:
    return op("Transpose", x, perm=to_channels_first(values.info(x).rank))


def _blocked_shape(x: ir.Value, blocksize: int, mode: str) -> Shape:
    one_of("mode", mode, ("DCR", "CRD"))
    if values.info(x).rank != 4 or blocksize < 1:
        raise Error("the input must have rank 4, and blocksize must be positive")
    return values.info(x).shape


@operator("DepthToSpace", Pattern.COMPOSITE)
def depth_to_space(op: Builder, x: ir.Value, *, blocksize: int, mode: str = "DCR") -> ir.Value:
    batch, depth, height, width = _blocked_shape(x, blocksize, mode)
    require(depth % blocksize**2 == 0, f"{depth} channels do not divide into blocks of {blocksize}x{blocksize}")
    channels, block = depth // blocksize**2, [blocksize, blocksize]
    parts, order = (
        ([*block, channels], [0, 1, 3, 2, 4, 5]) if mode == "DCR" else ([channels, *block], [0, 1, 4, 2, 5, 3])
    )
    moved = op("Transpose", reshape(op, _last(op, x), [batch, height, width, *parts]), perm=order)
    return _first(op, reshape(op, moved, [batch, height * blocksize, width * blocksize, channels]))


@operator("SpaceToDepth", Pattern.COMPOSITE)
def space_to_depth(op: Builder, x: ir.Value, *, blocksize: int, mode: str = "DCR") -> ir.Value:
    batch, channels, *image = _blocked_shape(x, blocksize, mode)
    for size in image:
        require(size % blocksize == 0, f"the size {size} is no multiple of the blocksize {blocksize}")
    height, width = (size // blocksize for size in image)
    blocks = reshape(op, _last(op, x), [batch, height, blocksize, width, blocksize, channels])
    moved = op("Transpose", blocks, perm=[0, 1, 3, 2, 4, 5] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return _first(op, reshape(op, moved, [batch, height, width, channels * blocksize**2]))


@operator("MaxUnpool", Pattern.COMPOSITE)
def max_unpool(
    op: Builder,
    x: ir.Value,
    indices: ir.Value,
    output_shape: Dims | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> ir.Value:
    batch, channels, *image = _image_shape(x)
    window = Window.over(image, kernel_shape, pads=pads, strides=strides)
    sizes = [span - before - after for span, before, after in zip(window.span(image), window.before, window.after)]
    shape = output_shape or [batch, channels, *sizes]
    if not len(shape) == values.info(indices).rank == values.info(x).rank:
        raise Error("X, I and output_shape differ in rank")
    for size, other in zip(values.info(x).shape, values.info(indices).shape):
        require_equal(size, other, "the shapes of X and I differ")
    for size in shape:
        require(size >= 0, f"the output would have the negative size {size}")
    count, flat = [dims.product(shape)], [values.info(x).size]
    zeros = op("ConstantOfShape", count, value=np.zeros(1, values.info(x).dtype))
    # A scatter would count a negative index from the end. Here it is out of range, like the one that replaces it.
    places = reshape(op, op("Where", op("Less", indices, [0]), count, indices), flat)
    return reshape(op, op("ScatterElements", zeros, places, reshape(op, x, flat)), shape)


@operator("DeformConv", Pattern.COMPOSITE)
def deform_conv(
    op: Builder,
    x: ir.Value,
    w: ir.Value,
    offset: ir.Value,
    b: ir.Value | None = None,
    mask: ir.Value | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> ir.Value:
    """The sampled taps form an image with a row for each output pixel, over which a plain convolution runs."""
    (batch, channels, *_), (filters, depth, *kernel) = _image_shape(x), _image_shape(w)
    if not dims.is_static(*kernel) or list(kernel_shape or kernel) != kernel:
        raise Error(f"the kernel of W is {kernel}, and must be fixed and equal to kernel_shape")

    def wide(value: ir.Value | None) -> ir.Value | None:
        return value and widened(op, value)

    window = {"dilations": dilations, "pads": pads, "strides": strides, "kernel_shape": kernel}
    inputs = map(wide, (_last(op, x), offset, mask))
    patches = op(f"{DIALECT}.DeformedPatches", *inputs, outputs=None, offset_group=offset_group, **window)
    *pixels, taps = values.info(patches).shape[1:-2]
    rows = reshape(op, patches, [batch, dims.product(pixels), taps, channels])
    y = op(f"{DIALECT}.Conv", rows, wide(reshape(op, w, [filters, depth, 1, taps])), wide(b), group=group)
    return narrowed_like(op, _first(op, reshape(op, y, [batch, *pixels, filters])), x)
