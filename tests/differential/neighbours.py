"""Operators side by side, which rewrites reorder, move or merge."""

import numpy as np

from tests.differential import images, operators, patterns, quantized
from tests.differential.draft import code_of, require

_ELEMENTWISE = operators.binary, operators.binary, operators.unary, operators.activation, operators.where


def _anchor(g, x):
    anchors = operators.matmul, operators.matmul, operators.normalize, operators.along_an_axis, operators.reduce
    return g.choice(*anchors, patterns.attention, images.convolution)(g, x)


def _perhaps_elementwise(g, x):
    return g.choice(*_ELEMENTWISE)(g, x) if g.chance(0.6) else x


def cut_after_an_anchor(g, x):
    x = _perhaps_elementwise(g, _anchor(g, x))
    x = g.choice(operators.transpose, operators.reshape, operators.change_rank)(g, x) if g.chance(0.3) else x
    axis = g.axis(x)
    require((size := x.shape[axis]) > 1)
    start = g.between(-size, size - 1)
    if g.chance(0.6):
        return g.op("Gather", x, g.given(np.array(g.choice(start, start, [start], [start, 0]))), axis=axis)
    step = g.choice(1, 1, 2, -1)
    return g.op("Slice", x, [start], [start + step * g.between(1, 2)], [axis], [step])


def reshape_after_an_anchor(g, x):
    x = g.choice(operators.reshape, operators.reshape, operators.change_rank)(g, _anchor(g, x))
    return g.choice(*_ELEMENTWISE)(g, _perhaps_elementwise(g, x))


def axes_after_a_convolution(g, x):
    users = operators.concat, operators.split, operators.slice_, operators.pad, operators.reduce, operators.select
    users += operators.along_an_axis, operators.repeat, operators.normalize, operators.reshape, operators.gather
    return g.choice(*users, images.resize, images.blocks, images.pooling)(g, images.convolution(g, x))


def image_of_tokens(g, x):
    require(x.ndim == 3 and x.size)
    batch, tokens, channels = x.shape
    image = g.op("Transpose", x, perm=g.near([0, 2, 1], [1, 0, 2]))
    height = g.choice(*operators.factors(tokens))
    return images.convolution(g, g.op("Reshape", image, g.near([batch, channels, height, -1], [batch, height, 1, -1])))


def _pointwise(g, x, filters):
    weights, bias = g.array([filters, x.shape[1], 1, 1], x.dtype), g.array([filters], x.dtype)
    return g.op("Conv", x, weights, g.choice(None, bias), strides=g.near(None, [2, 1]), pads=g.near(None, [1, 0, 0, 1]))


def pointwise_beside_mixing(g, x):
    require(x.ndim == 4 and x.size and x.dtype == np.float32)
    mixer = g.choice(images.resize, images.pooling, images.pooling)
    if g.chance(0.4):
        return images.pooling(g, _pointwise(g, x, g.choice(32, 33)))
    y = mixer(g, g.operand([x.shape[0], g.choice(32, 33), *x.shape[2:]], x.dtype))
    if g.chance(0.5):
        other = g.operand([y.shape[0], g.size(), *y.shape[2:]], x.dtype)
        y = g.op("Concat", *g.choice((y, other), (other, y)), axis=1)
    return _pointwise(g, y, g.size(17))


def work_on_copies(g, x):
    shape = [g.size(9) if size == 1 else size for size in (1, *x.shape)]
    copies = g.op("Expand", x, shape)
    if g.chance(0.3):
        return g.op("PRelu", copies, g.operand(g.broadcasting(shape), x.dtype))
    return g.choice(*_ELEMENTWISE, operators.cast, quantized.snapped)(g, copies)


def idle_mask(g, x):
    """All of a constant's elements, or all but one, change nothing."""
    mask = np.full(g.broadcasting(g.choice(x.shape, (2, *x.shape))), g.chance(0.7))
    mask.flat[:1] ^= g.near(False, True)
    if x.dtype == bool:
        return g.either(g.choice("And", "Or"), x, mask)
    if g.chance(0.5):
        return g.either("Mul", x, mask.astype(x.dtype))
    return g.op("Where", mask, x, g.operand(g.broadcasting(x.shape), x.dtype))


def one_hot_product(g, x):
    require(x.ndim and x.dtype.kind == "f")
    classes = g.size(9)
    indices = g.input(g.rng.integers(-classes - 1, classes + 2, x.shape[:-1]))
    if g.chance(0.5):
        pair = np.array(g.near([0, 1], [1, 0], [0, 2]), np.float32)
        rows = g.op("OneHot", indices, np.array(classes), pair, axis=g.near(-1, 0))
    else:
        rows = g.either("Equal", g.op("Unsqueeze", indices, axes=[-1]), np.arange(classes) + g.near(0, 1))
    matrix = g.array([classes, x.shape[-1]], x.dtype)
    matrix.flat[:1] = g.near(1, np.inf)
    return g.either("Add", x, g.op("MatMul", g.op("Cast", rows, to=code_of(x.dtype)), matrix))


def projections(g, x):
    require(x.ndim and x.dtype.kind == "f")
    for _ in range(g.between(2, 3)):
        y = g.op("MatMul", x, g.given(g.array([x.shape[-1], columns := g.size()], x.dtype), 0.1))
        y = g.either("Add", y, g.array(g.near([columns], [1]), x.dtype)) if g.chance(0.5) else y
        y = g.near(operators.reshape, operators.unary)(g, y)
    return y


def quantized_join(g, x):
    """A residual sum or a concatenation, with a product as one of its parts."""
    y = quantized.snapped(g, g.choice(quantized.convolution, quantized.matmul)(g, x))
    other = quantized.snapped(g, g.operand(g.choice(y.shape, y.shape, g.broadcasting(y.shape)), "float32"))
    joined = g.either("Add", y, other) if g.chance(0.6) else g.op("Concat", y, other, axis=g.axis(y))
    return g.choice(quantized.snapped, quantized.to_bytes)(g, joined)


STEPS = {
    cut_after_an_anchor: 6, reshape_after_an_anchor: 4, axes_after_a_convolution: 8, image_of_tokens: 2,
    pointwise_beside_mixing: 8, quantized_join: 2, work_on_copies: 4, idle_mask: 2, one_hot_product: 2, projections: 2,
}  # fmt: skip
