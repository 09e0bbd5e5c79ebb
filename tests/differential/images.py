"""Steps on images, and the spellings around them that the layout rules look for."""

import math

import numpy as np

from tests.differential.draft import require
from tests.differential.operators import factors


def _require_image(x):
    require(3 <= x.ndim <= 5 and x.size)


def window(g, x, dilates=True):
    """Attributes for a window that fits the image."""
    rank, style = x.ndim - 2, g.choice("plain", "plain", "odd", "odd", "auto")
    if style == "plain":
        size, stride = g.choice(1, 3, 3), g.choice(1, 1, 2)
        return {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [size // 2] * 2 * rank}
    kernel = [min(size, g.choice(1, 2, 3, 3, 5)) for size in x.shape[2:]]
    attributes = {"kernel_shape": kernel, "strides": [g.choice(1, 1, 2, 3) for _ in kernel]}
    if style == "auto":
        # With a stride over the kernel, SAME's padding comes out negative, which the standard does not provide for.
        attributes["strides"] = list(np.minimum(attributes["strides"], kernel))
        return attributes | {"auto_pad": g.choice("SAME_UPPER", "SAME_LOWER", "VALID")}
    dilations = [g.choice(1, 2) if 2 * k - 1 <= size else 1 for k, size in zip(kernel, x.shape[2:])]
    pads = [g.between(0, k - 1) for k in kernel * 2]
    return attributes | {"pads": pads, "dilations": dilations if dilates else None}


def filters_for(g, x):
    """The shape of a convolution's weights, and its attributes."""
    _require_image(x)
    attributes, channels = window(g, x), x.shape[1]
    groups = g.choice(1, 1, 1, channels, g.choice(*factors(channels)))
    filters = groups * (g.size() if groups == 1 else g.choice(1, 1, 2, 3))
    return [filters, channels // groups, *attributes["kernel_shape"]], attributes | {"group": groups}


def convolution(g, x):
    shape, attributes = filters_for(g, x)
    weights, bias = g.array(shape, x.dtype) / math.prod(shape[1:]) ** 0.5, g.array(shape[:1], x.dtype)
    return g.op("Conv", x, g.given(weights, 0.1), g.choice(None, g.given(bias, 0.1)), **attributes)


def wide_convolution(g, x):
    """Winograd's method pays only with many channels."""
    require(x.ndim == 4 and x.size and x.dtype == np.float32)
    channels = g.choice(16, 24, 33)
    wide = g.op("Conv", x, g.array([channels, x.shape[1], 1, 1], x.dtype))
    weights = g.array([g.choice(16, 17, 32), channels, 3, 3], x.dtype) / 8
    return g.op("Conv", g.op("Relu", wide), weights, pads=[g.choice(1, 1, 2) for _ in range(4)])


def transposed_convolution(g, x):
    _require_image(x)
    groups, kernel = g.choice(1, 1, g.choice(*factors(x.shape[1]))), [g.between(1, 4) for _ in x.shape[2:]]
    strides, filters = [g.choice(1, 2, 2, 3) for _ in kernel], g.size(9)
    return g.op(
        "ConvTranspose",
        x,
        g.array([x.shape[1], filters, *kernel], x.dtype),
        g.choice(None, g.array([groups * filters], x.dtype)),
        group=groups,
        strides=strides,
        pads=[g.between(0, (k - 1) // 2) for k in kernel * 2],
        output_padding=[g.between(0, stride - 1) for stride in strides],
    )


def pooling(g, x):
    _require_image(x)
    if g.chance(0.25):
        return g.op(g.choice("GlobalAveragePool", "GlobalMaxPool"), x)
    name = g.choice("MaxPool", "AveragePool")
    attributes = window(g, x, dilates=name == "MaxPool" or g.opset >= 19)
    if g.opset >= 22 and "pads" in attributes:  # Earlier ones do not say what becomes of a window in the padding.
        attributes["ceil_mode"] = g.choice(0, 1)
    return g.op(name, x, count_include_pad=g.choice(0, 1) if name == "AveragePool" else None, **attributes)


def resize(g, x):
    require(x.ndim == 4 and x.size and x.dtype == np.float32)
    scales = np.array([1, 1, g.choice(2, 2, 0.5, 1.5), g.choice(2, 2, 0.5, 1)], np.float32)
    require(min(scales * x.shape) >= 1 and not (scales * x.shape % 1).any())
    coordinates = g.choice("half_pixel", "asymmetric", "pytorch_half_pixel")
    mode = g.choice("nearest", "linear")
    none = np.zeros(0, np.float32)
    wanted = (scales,) if g.chance(0.7) else (none if g.opset < 13 else None, (scales * x.shape).astype(np.int64))
    return g.op("Resize", x, none, *wanted, mode=mode, coordinate_transformation_mode=coordinates)


def blocks(g, x):
    require(x.ndim == 4)
    if g.chance(0.5):
        return g.op("SpaceToDepth", x, blocksize=2)
    return g.op("DepthToSpace", x, blocksize=2, mode=g.choice("DCR", "CRD"))


def padded_convolution(g, x):
    _require_image(x)
    border = [[g.near(0, 1) * g.choice(0, 1), 0, *(g.near(g.between(0, 2), -1) for _ in x.shape[2:])] for _ in range(2)]
    fill, mode = g.near(None, np.array(1, x.dtype), np.array(0, x.dtype)), g.near("constant", "edge")
    if g.chance(0.3):
        pads = [size for side in border for size in (side[0], *side[2:], side[1])]
        padded = g.op("Transpose", g.op("Pad", x, pads, fill, mode=mode), perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])
    else:
        padded = g.op("Pad", x, border[0] + border[1], fill, mode=mode)
    return g.near(convolution, pooling)(g, padded)


def scaled_convolution(g, x):
    y = convolution(g, x)
    for _ in range(g.between(1, 2)):
        ones = [1] * (y.ndim - 2)
        shape = g.near(g.choice([y.shape[1], *ones], [1, y.shape[1], *ones], []), y.shape[-1:], [2, 1, 1, *ones])
        y = g.either(g.choice("Mul", "Add", "Add", "Sub"), y, g.array(shape, y.dtype))
    return y


def residual(g, x):
    _require_image(x)
    size, rank = g.choice(1, 3), x.ndim - 2
    groups = g.choice(1, x.shape[1])
    weights = g.array([x.shape[1], x.shape[1] // groups, *[size] * rank], x.dtype) / 4
    y = g.op("Conv", x, weights, pads=[size // 2] * 2 * rank, group=groups)
    if g.chance(0.3):
        return g.either("Mul", y, g.op("Sigmoid", g.op("GlobalAveragePool", y)))
    return g.either("Add", x, y)


def shuffle(g, x):
    x = convolution(g, x)
    batch, channels, *pixels = x.shape
    groups = g.choice(*factors(channels), *factors(channels)[1:-1] * 4)
    parts = g.op("Reshape", x, [batch, groups, channels // groups, *pixels])
    order = g.choice([0, 2, 1, *range(3, parts.ndim)], [0, *(1 + g.rng.permutation(parts.ndim - 1))])
    turned = g.op("Transpose", parts, perm=order)
    return g.op("Reshape", turned, g.choice(list(x.shape), [batch, turned.shape[1], -1, turned.shape[-1]]))


def group_norm(g, x):
    x = convolution(g, x)
    groups = g.choice(*factors(x.shape[1]))
    grouped = g.op("Reshape", x, g.near([0, groups, -1], [1, groups, -1], [0, x.shape[-1], -1]))
    y = g.op("InstanceNormalization", grouped, *(g.array(grouped.shape[1:2], x.dtype) for _ in range(2)))
    return g.op("Reshape", y, g.near(list(x.shape), list(x.shape[::-1])))


STEPS = {
    convolution: 8, wide_convolution: 1.5, transposed_convolution: 2, pooling: 8, resize: 8, blocks: 8,
    padded_convolution: 3, scaled_convolution: 3, residual: 3, shuffle: 3, group_norm: 1.5,
}  # fmt: skip
