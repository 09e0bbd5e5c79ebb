"""Activations, norms and attention as exporters spell them, each with near misses that must not be rewritten."""

import math

import numpy as np

from tests.differential.draft import require
from tests.differential.operators import factors


def _times(g, x, number):
    if g.chance(0.3):
        return g.op("Div", x, g.number(1 / number, x))
    return g.either("Mul", x, g.number(number, x))


def _plus(g, x, number):
    return g.either("Add", x, g.number(number, x))


def _same(g, x):
    return g.operand(x.shape, x.dtype) if g.chance(0.07) else x


def _gated(g, x, gate, coefficient):
    """`coefficient * x * gate`, bracketed in any way."""
    x = _same(g, x)
    match g.between(0, 2) if coefficient != 1 else None:
        case 0:
            return g.either("Mul", _times(g, x, coefficient), gate)
        case 1:
            return g.either("Mul", x, _times(g, gate, coefficient))
        case 2:
            return _times(g, g.either("Mul", x, gate), coefficient)
    return g.either("Mul", x, gate)


def _power(g, x, exponent):
    if g.chance(0.5):
        return g.op("Pow", x, g.number(exponent, x))
    return g.either("Mul", x if exponent == 2 else _power(g, x, exponent - 1), _same(g, x))


def gelu(g, x):
    require(x.dtype.kind == "f")
    if g.chance(0.6):
        curve = g.op(g.near("Erf", "Tanh"), _times(g, x, g.near(math.sqrt(0.5), 0.707, -math.sqrt(0.5))))
    else:
        cubic = g.either("Add", x, _times(g, _power(g, x, g.near(3, 2)), g.near(0.044715, 0.0447)))
        curve = g.op("Tanh", _times(g, cubic, g.near(math.sqrt(2 / math.pi), 0.8)))
    return _gated(g, x, _plus(g, curve, g.near(1, 1.001, -1)), g.near(0.5, 0.501, 1))


def swish(g, x):
    require(x.dtype.kind == "f")
    match g.between(0, 2):
        case 0:
            return _gated(
                g, x, g.op("Sigmoid", g.choice(x, x, None) or _times(g, x, g.choice(1.702, -1))), g.near(1, 2)
            )
        case 1:
            return _gated(g, x, g.op("HardSigmoid", x, alpha=g.near(1 / 6, 0.2), beta=g.near(0.5, 0.6)), g.near(1, 2))
    low, high = np.array([g.near(0, -1), g.near(6, 5)], x.dtype)
    return _gated(g, x, g.op("Clip", _plus(g, x, g.near(3, 2.99)), low, high), g.near(1 / 6, 0.1666))


def norm(g, x):
    require(x.dtype.kind == "f" and x.ndim and x.size)
    axes = g.choice([-1], [-1], g.axes(x))

    def mean(value):
        right = "ReduceMean", axes, 1
        name, along, keeps = g.near(right, ("ReduceSum", axes, 1), (right[0], g.axes(value), 1), (*right[:2], 0))
        return g.op(name, value, axes=along, keepdims=keeps)

    if g.chance(0.6):
        x = g.op("Sub", *g.near((x, average := mean(x)), (average, x)))
    root = g.op("Sqrt", _plus(g, mean(_power(g, x, 2)), g.choice(1e-5, 1e-5, 0.5, 1e-12)))
    match g.between(0, 3):
        case 0:
            return g.either("Mul", x, g.op("Reciprocal", root))
        case 1:
            return g.either("Mul", x, g.op("Div", g.number(g.near(1, 2), x), root))
    return g.op("Div", *g.near((_same(g, x), root), (root, x)))


def _shared_heads(g, batch, length, width, dtype):
    """Keys or values of which each head is repeated for a group of queries."""
    groups = factors(batch[1])[-2] if g.chance(0.8) else 1
    shape = [batch[0], groups, batch[1] // groups, length, width]
    repeated = g.near(2, 1)
    rows = g.operand([1 if axis == repeated else size for axis, size in enumerate(shape)], dtype)
    return g.op("Reshape", g.op("Expand", rows, shape), [*batch, length, width])


def attention(g, queries):
    require(queries.dtype.kind == "f" and 2 <= queries.ndim <= 5 and all(queries.shape[:-2]))
    *batch, _, depth = queries.shape
    length, dtype, rank = g.size(), queries.dtype, queries.ndim

    def heads():
        return g.choice(batch, batch, batch, g.broadcasting(batch))

    shares = rank == 4 and g.chance(0.4)

    def rows(outer, width):
        return _shared_heads(g, batch, length, width, dtype) if shares else g.operand([*outer, length, width], dtype)

    if g.chance(0.5) and not shares:
        keys = g.operand([*heads(), depth, length], dtype)
    else:
        keys = g.op("Transpose", rows(batch, depth), perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.op("MatMul", _times(g, queries, 0.5) if g.chance(0.2) else queries, keys)
    if g.chance(0.6):
        scores = _times(g, scores, g.near(0.25, -0.25, 1e-5))
    if g.chance(0.3):
        keep, fill = g.operand(g.broadcasting(scores.shape), "bool"), g.number(g.choice(-np.inf, -1e4, 0), scores)
        scores = g.op("Where", keep, *g.choice((scores, fill), (fill, scores)))
    if g.chance(0.5):
        mask = g.array(g.broadcasting(g.near(scores.shape, (2, *scores.shape))), dtype)
        mask = np.where(mask < -0.5, g.choice(-np.inf, -1e4, np.finfo(dtype).min), g.choice(0, mask)).astype(dtype)
        scores = g.either("Add", scores, g.given(mask, 0.6))
    weights = g.op(g.near("Softmax", "LogSoftmax"), scores, axis=g.near(-1, -2))
    if g.chance(0.2):
        weights = g.op("Where", g.op("IsNaN", weights), g.number(g.near(0, 1), weights), weights)
    return g.op("MatMul", weights, rows(heads(), g.size()))


STEPS = {gelu: 2, swish: 3, norm: 4, attention: 4}
