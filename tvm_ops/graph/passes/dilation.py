"""Dilated convolutions, as segmenters have them, in forms that multiply less.

A small dilation interleaves plain convolutions, which Winograd can take. A large one puts most taps in the padding.
"""

import functools
import itertools
import math

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.passes.reshapes import reshaped
from tvm_ops.graph.rewrite import Rule, name_of
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT
from tvm_ops.ops.window import Window

_CONV = f"{DIALECT}.Conv"
# Both forms add passes over the image, which only long sums repay.
_FEWEST_CHANNELS = 64
_LARGEST_SHARE = 0.8  # Of the plain form's multiplications.
_TRANSFORMS = 1.4  # Winograd's time, over that of its multiplications.


def dilated(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != _CONV or not values.is_constant(weights := values.operands(node)[1]):
        return None
    image, (filters, channels, *kernel) = values.info(node.inputs[0]), values.info(weights).shape
    if image.dtype != "float32" or kernel != [3, 3] or not dims.is_static(*image.shape[1:]) or 0 in image.shape[1:]:
        return None
    window = Window.over(image.shape[1:-1], kernel, **values.attributes(node))
    keeps_size = window.before == window.after == window.dilations and max(window.strides) == 1
    if not keeps_size or min(window.dilations) == 1 or channels != image.shape[-1]:
        return None
    shares = {_by_phases: _share_by_phases(window), _by_taps: _share_by_taps(window)}
    form = min(shares, key=shares.__getitem__)
    if min(channels, filters) < _FEWEST_CHANNELS or shares[form] > _LARGEST_SHARE:
        return None
    # The padding's zeros would make NaN of an infinite weight.
    return form(op, node, window) if np.isfinite(values.constant(weights)).all() else None


def _share_by_phases(window: Window) -> float:
    def along(size: int, dilation: int, outputs: int) -> float:
        return math.ceil(math.ceil(size / dilation) / outputs) * (outputs + 2) * dilation / (3 * size)

    axes = list(zip(window.image, window.dilations))
    return _TRANSFORMS * min(math.prod(along(*axis, outputs) for axis in axes) for outputs in (2, 4))


def _share_by_taps(window: Window) -> float:
    return float(math.prod((n + 2 * max(n - d, 0)) / (3 * n) for n, d in zip(window.image, window.dilations)))


def _by_phases(op: Builder, node: ir.Node, window: Window) -> ir.Value:
    """The pixels that lie a dilation apart make an image of their own."""
    x, (down, across) = values.operands(node)[0], window.dilations
    batch, height, width, channels = values.info(x).shape
    rows, columns, filters = math.ceil(height / down), math.ceil(width / across), values.info(node.inputs[1]).shape[0]
    if any(extra := [rows * down - height, columns * across - width]):
        x = op("Pad", x, [0, 0, *extra], None, [1, 2])
    phases = op("Transpose", reshaped(op, x, (batch, rows, down, columns, across, channels)), perm=[0, 2, 4, 1, 3, 5])
    images = reshaped(op, phases, (batch * down * across, rows, columns, channels))
    y = reshaped(op, op(_CONV, images, *node.inputs[1:], pads=[1] * 4), (batch, down, across, rows, columns, filters))
    y = reshaped(op, op("Transpose", y, perm=[0, 3, 1, 4, 2, 5]), (batch, rows * down, columns * across, filters))
    return op("Slice", y, [0, 0], [height, width], [1, 2]) if any(extra) else y


def _by_taps(op: Builder, node: ir.Node, window: Window) -> ir.Value:
    """Each tap is a pointwise convolution of the pixels that it reaches."""
    x, weights = node.inputs[:2]

    def of_tap(image: ir.Value | None, tap: tuple[int, ...], bias: ir.Value | None = None) -> ir.Value:
        return op(_CONV, image, op("Slice", weights, list(tap), [each + 1 for each in tap], [2, 3]), bias)

    terms = []
    for tap in itertools.product(range(3), repeat=2):
        shifts = [(each - 1) * dilation for each, dilation in zip(tap, window.dilations)]
        if any(shifts) and all(abs(shift) < size for shift, size in zip(shifts, window.image)):
            skipped, left = [max(shift, 0) for shift in shifts], [max(-shift, 0) for shift in shifts]
            reached = op("Slice", x, skipped, [size - each for size, each in zip(window.image, left)], [1, 2])
            terms.append(op("Pad", of_tap(reached, tap), [*left, *skipped], None, [1, 2]))
    return functools.reduce(lambda a, b: op("Add", a, b), [*terms, of_tap(x, (1, 1), values.operand(node, 2))])


RULES: list[Rule] = [dilated]
