"""Quantized regions: operators between DequantizeLinear and QuantizeLinear, and the integer operators."""

import numpy as np

from tests.differential import images, operators
from tests.differential.draft import code_of, require


def _scale_for(g, array):
    largest = np.abs(array[np.isfinite(array)]).max(initial=0.01)
    scale = largest / g.choice(40, 127, 127, 400)
    # A power of two makes exact ties.
    return np.array(2 ** np.round(np.log2(scale)) if g.chance(0.3) else scale, np.float32)


def _mapping(g, x):
    dtype = g.choice("uint8", "uint8", "int8")
    zero = g.choice(g.array([], dtype), np.array(0, dtype), np.array(128 if dtype == "uint8" else -128, dtype))
    return g.given(_scale_for(g, x.array), 0.05), g.given(zero, 0.05)


def _quantized(g, x):
    """Bytes that stand for `x`, with their scale and zero point."""
    require(x.dtype == np.float32)
    maker = next((node for node in g.nodes if x.name in node.output), None)
    named = {each.name: each for each in (*g.inputs, *g.constants, *g.results)}
    if maker and maker.op_type == "DequantizeLinear" and all(maker.input) and len(maker.input) == 3:
        return [named[name] for name in maker.input]
    mapping = _mapping(g, x)
    return g.op("QuantizeLinear", x, *mapping), *mapping


def to_bytes(g, x):
    return _quantized(g, x)[0]


def snapped(g, x):
    """`x` on a grid, as the result of a DequantizeLinear."""
    count = len(g.nodes)
    parts = _quantized(g, x)
    return x if len(g.nodes) == count else g.op("DequantizeLinear", *parts)


def _weights(g, shape, axis):
    """Without VNNI onnxruntime saturates pairs of uint8 x int8 products, which 7 bits rule out."""
    dtype, channels = g.choice("int8", "int8", "uint8"), g.choice([], [shape[axis]])
    weights = g.array(shape, dtype) // (2 if dtype == "int8" else 1)
    scale = np.array(g.rng.uniform(0.002, 0.01, channels), np.float32)
    zero = np.full(channels, g.choice(0, 0, 3) if dtype == "int8" else g.choice(128, 100), dtype)
    return weights, scale, zero


def _dequantized(g, weights, scale, zero, axis):
    return g.op("DequantizeLinear", weights, scale, zero, axis=axis if scale.ndim else None)


def _bias(g, x, scale, count):
    counts = g.rng.integers(-3000, 3000, count).astype(np.int32)
    units = np.array(_quantized(g, x)[1].array * scale * g.near(1, 1.01, 2), np.float32)
    return (
        g.choice(g.array([count], "float32"), None, None) if g.chance(0.4) else _dequantized(g, counts, units, None, 0)
    )


def _finished(g, y):
    if g.chance(0.3):
        y = (
            g.op("Relu", y)
            if g.chance(0.5)
            else g.op("Clip", y, np.float32(g.choice(0, -1)), np.float32(g.choice(6, 1)))
        )
    return snapped(g, y) if g.chance(0.7) else y


def convolution(g, x):
    x, (shape, attributes) = snapped(g, x), images.filters_for(g, x)
    axis = g.near(0, 1)
    weights = _weights(g, shape, axis)
    bias = _bias(g, x, weights[1], shape[0])
    return _finished(g, g.op("Conv", x, _dequantized(g, *weights, axis), bias, **attributes))


def matmul(g, x):
    require(x.ndim)
    x, shape, axis = snapped(g, x), [x.shape[-1], g.size()], g.near(1, 0)
    if g.chance(0.2):
        return _finished(g, g.op("MatMul", x, snapped(g, g.operand(shape, "float32"))))
    if x.ndim == 2 and g.chance(0.5):
        weights = _weights(g, shape[::-1], 1 - axis)
        operands = _dequantized(g, *weights, 1 - axis), _bias(g, x, weights[1], shape[1])
        return _finished(g, g.op("Gemm", x, *operands, transB=1, alpha=g.near(None, 0.5), beta=g.near(None, 2.0)))
    weights = _weights(g, shape, axis)
    y, bias = g.op("MatMul", x, _dequantized(g, *weights, axis)), _bias(g, x, weights[1], shape[1])
    return _finished(g, y if bias is None else g.either("Add", y, bias))


def between_grids(g, x):
    x = snapped(g, x)
    if g.chance(0.4):
        other, name = snapped(g, g.operand(x.shape, "float32")), g.choice("Add", "Add", "Mul", "Concat")
        return _finished(g, g.op(name, x, other, axis=g.axis(x) if name == "Concat" else None))
    moves = operators.transpose, operators.reshape, operators.slice_, operators.split, operators.pad, operators.repeat
    y = g.choice(*moves, images.pooling, images.pooling, images.pooling, operators.unary, operators.reduce)(g, x)
    if g.chance(0.5):
        return g.op("QuantizeLinear", y, *_quantized(g, x)[1:])
    return _finished(g, y)


def integer_operator(g, x):
    require(x.ndim > 1 and x.size and x.dtype == np.float32)
    is_dynamic = g.chance(0.4)
    q, scale, zero = g.op("DynamicQuantizeLinear", x, outputs=3) if is_dynamic else _quantized(g, x)
    is_image = x.ndim > 2 and g.chance(0.5)
    shape, attributes = images.filters_for(g, x) if is_image else ([x.shape[-1], g.size()], {})
    weights, steps, zeros = _weights(g, shape, 0 if is_image else 1)
    if is_dynamic or g.chance(0.3):
        sums = g.op("ConvInteger" if is_image else "MatMulInteger", q, weights, zero, zeros, **attributes)
        return g.op("Mul", g.op("Cast", sums, to=code_of("float32")), scale)
    mapping = np.array(scale.array * g.choice(1, 4), np.float32), g.array([], q.dtype)
    y = g.op(
        "QLinearConv" if is_image else "QLinearMatMul", q, scale, zero, weights, steps, zeros, *mapping, **attributes
    )
    return g.op("DequantizeLinear", y, *mapping)


def dequantize(g, x):
    require(x.dtype.itemsize == 1 and x.dtype != bool)
    return g.op("DequantizeLinear", x, np.float32(g.choice(1 / 32, 0.03)), g.array([], x.dtype))


STEPS = {convolution: 3, matmul: 2, between_grids: 3, integer_operator: 1.5, dequantize: 12}
