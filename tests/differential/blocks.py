"""Blocks of convolutional networks, at the widths from which rewrites and special kernels take them."""

import numpy as np

from tests.differential import operators, patterns, quantized
from tests.differential.draft import require


def _image(g, x, channels, height=None):
    """A new input, since the graph's own values are seldom that wide."""
    require(x.ndim == 4 and x.dtype == np.float32)
    return g.input(g.array([g.choice(1, 1, 2), channels, height or g.size(17), g.size(17)], x.dtype))


def _convolved(g, x, filters, size=1, group=1, **attributes):
    weights = g.array([filters, x.shape[1] // group, size, size], x.dtype) / 4
    bias = g.choice(None, g.array([filters], x.dtype))
    return g.op("Conv", x, g.given(weights, 0.05), bias, group=group, **attributes)


def _activated(g, x):
    return g.choice(operators.activation, operators.activation, operators.unary, patterns.swish, _rectified)(g, x)


def _rectified(g, x):
    return g.op("Relu", x) if g.chance(0.7) else x


def dilated(g, x):
    dilations = g.choice([2, 2], [2, 3], [6, 6], [12, 4])
    pads = g.near(dilations * 2, [*dilations, 1, 1])
    return _convolved(g, _image(g, x, g.choice(64, 65)), g.choice(64, 67), 3, dilations=dilations, pads=pads)


def expansion(g, x):
    wide = _activated(g, _convolved(g, _image(g, x, g.size(), g.choice(14, 17, 29)), channels := g.size()))
    size, strides = g.choice(2, 3, 3, 5), [g.choice(1, 1, 2) for _ in range(2)]
    pads = g.choice([size // 2] * 4, [g.between(0, size) for _ in range(4)])
    return _convolved(g, wide, channels, size, channels, strides=strides, pads=pads)


def scale_before(g, x):
    """As in a dense block, or after squeeze and excitation."""
    x = _convolved(g, _image(g, x, g.size()), g.choice(48, 49, 67))
    g.op("GlobalMaxPool", x)  # A second user keeps the scale from joining the kernel before.
    for name in g.choice(["Mul"], ["Mul", "Add"]):
        shape = g.near(g.choice([x.shape[1], 1, 1], [*x.shape[:2], 1, 1], []), x.shape[-1:], [x.shape[0], 1, 1, 1])
        x = g.either(name, x, g.operand(shape, x.dtype))
    return _convolved(g, _rectified(g, x), g.size(), strides=g.choice(None, [2, 1]))


def strides_after(g, x):
    size = g.choice(1, 3)
    y = _convolved(g, _image(g, x, g.size()), g.size(), size, pads=[g.between(0, size // 2) for _ in range(4)])
    y, strides = _rectified(g, g.choice(operators.binary, _activated)(g, y)), g.choice([2, 2], [1, 3])
    return [_convolved(g, y, g.size(), strides=g.near(strides, [2, 1])) for _ in range(g.between(1, 2))][-1]


def joined_branches(g, x):
    x = _image(g, x, g.size())
    axis = g.choice(1, 1, 2, -1)
    filters = [g.size() for _ in range(2)] if axis == 1 else [g.size()] * 2
    joined = g.op("Concat", *(_convolved(g, x, each) for each in filters), axis=axis)
    return g.choice(operators.binary, _activated, quantized.snapped)(g, joined)


def function_of_bytes(g, x):
    return quantized.snapped(g, g.choice(_activated, patterns.gelu)(g, quantized.snapped(g, x)))


def wide_quantized(g, x):
    return quantized.convolution(g, _image(g, x, g.choice(32, 33, 64)))


STEPS = {
    dilated: 2, expansion: 4, scale_before: 3, strides_after: 4, joined_branches: 3, function_of_bytes: 3,
    wide_quantized: 2,
}  # fmt: skip
