"""Steps that add one operator to a value, with random attributes and operands."""

import math

import numpy as np

from tests.differential.draft import code_of, require

_UNARY = """Abs Neg Relu Relu Relu Sigmoid Tanh Exp Log Sqrt Reciprocal Erf Floor Ceil Round Sign Sin Cos Softplus
    Softsign HardSwish Mish Identity IsNaN IsInf Not BitwiseNot Gelu Selu Atan"""
_BINARY = (
    "Add Add Add Sub Sub Mul Mul Mul Div Min Max Sum Mean PRelu Less Greater Equal LessOrEqual And Or Xor BitwiseAnd"
)
_REDUCTIONS = "Sum Sum Mean Mean Max Max Min Prod L1 L2 SumSquare LogSumExp"


def unary(g, x):
    return g.op(g.choice(*_UNARY.split()), x)


def activation(g, x):
    if g.chance(0.4):
        low, high = (g.choice(None, np.array(bound).astype(x.dtype)) for bound in (g.choice(0, -1, 3), g.choice(6, 1)))
        return g.op("Clip", x, min=low, max=high)
    name = g.choice("LeakyRelu", "Elu", "HardSigmoid", "ThresholdedRelu", "Celu")
    return g.op(name, x, alpha=g.choice(None, 0.25, 2.0))


def binary(g, x):
    name = g.choice(*_BINARY.split())
    if g.chance(0.2) and x.dtype.kind == "f":
        return g.either(name, x, g.number(g.choice(0, 1, -1, 2, 0.5, 3, np.inf), x))
    wider = [g.size(5) if size == 1 and g.chance(0.3) else size for size in g.choice(x.shape, x.shape, (1, *x.shape))]
    other = g.operand(g.broadcasting(wider), x.dtype)
    return g.op(name, x, other) if name == "PRelu" else g.either(name, x, other)


def power(g, x):
    require(x.dtype.kind == "f")
    return g.op("Pow", x, g.number(g.choice(2, 2, 3, 1, 0, 0.5, -1, 4), x))


def remainder(g, x):
    require(x.dtype.kind in "iu")
    divisor = g.given(np.array(g.choice(2, 3, -3, 7, 8, -1)).astype(x.dtype))
    return g.op("Div", x, divisor) if g.chance(0.5) else g.op("Mod", x, divisor)


def where(g, x):
    other = g.operand(g.broadcasting(x.shape), x.dtype)
    if x.dtype == bool:
        return g.op("Where", x, *(g.operand(g.broadcasting(x.shape), "float32") for _ in range(2)))
    return g.op("Where", g.operand(g.broadcasting(x.shape), "bool"), *g.choice((x, other), (other, x)))


def cast(g, x):
    if g.chance(0.1) and x.dtype.kind != "f":
        return g.op("CastLike", x, g.choice(*g.inputs))
    others = "float64", "float16", "int32", "int64", "int8", "uint8", "int16", "bool"
    return g.op("Cast", x, to=code_of(g.choice(*others) if x.dtype == np.float32 or g.chance(0.3) else "float32"))


def transpose(g, x):
    require(x.ndim > 1)
    to_last, to_first = [0, *range(2, x.ndim), 1], [0, x.ndim - 1, *range(1, x.ndim - 1)]
    return g.op("Transpose", x, perm=g.choice(to_last, to_first, None, *(g.rng.permutation(x.ndim) for _ in range(3))))


def reshape(g, x):
    shape, at = list(x.shape), g.between(0, max(x.ndim - 1, 0))
    require(x.ndim and x.size)
    part = g.choice(*(n for n in range(1, shape[at] + 1) if shape[at] % n == 0))
    merged, parted = [-1, *shape[at + 2 :]], [part, -1, *shape[at + 1 :]]
    shuffled = [int(size) for size in g.rng.permutation(shape)]
    target = g.choice([0] * at + merged, [0] * at + parted, shape[:at] + parted, shuffled)
    return g.op("Reshape", x, g.given(np.array(target, np.int64), 0.05))


def change_rank(g, x):
    if ones := [axis for axis, size in enumerate(x.shape) if size == 1 and g.chance(0.5)]:
        return g.op("Squeeze", x, axes=ones)
    if g.chance(0.3):
        return g.op("Flatten", x, axis=g.between(0, x.ndim))
    return g.op("Unsqueeze", x, axes=[g.between(-x.ndim - 1, x.ndim)])


def slice_(g, x):
    axes, starts, ends, steps = g.axes(x), [], [], []
    for axis in axes:
        size, step = x.shape[axis], g.choice(1, 1, 1, 2, 3, -1, -2)
        low, high = g.choice(0, 0, 1, size // 2, -2), g.choice(size, -1, size // 2 + 1, 2**63 - 1)
        start, end = (low, high) if step > 0 else (g.choice(-1, size, size // 2), g.choice(0, -(2**63), -size - 1))
        starts.append(start), ends.append(end), steps.append(step)
    return g.op("Slice", x, g.given(np.array(starts), 0.25), ends, axes, steps)


def concat(g, x):
    axis, parts = g.axis(x), [x]
    for _ in range(g.between(1, 2)):
        shape = list(x.shape)
        shape[axis] = g.choice(shape[axis], shape[axis], g.size(), g.near(1, 0))
        parts.insert(g.between(0, len(parts)), g.operand(shape, x.dtype))
    return g.op("Concat", *parts, axis=axis)


def split(g, x):
    axis = g.axis(x)
    first = g.between(0, x.shape[axis])
    if g.chance(0.4):
        count = g.between(2, 3)
        return g.choice(*g.op("Split", x, axis=axis, outputs=count, num_outputs=count if g.opset >= 18 else None))
    return g.choice(*g.op("Split", x, axis=axis, outputs=2, split=[first, x.shape[axis] - first]))


def repeat(g, x):
    if g.chance(0.5):
        return g.op("Tile", x, [g.choice(1, 1, 2, 3) for _ in x.shape])
    return g.op(
        "Expand", x, [g.size(9) if size == 1 else g.choice(1, size) for size in g.choice(x.shape, (1, *x.shape))]
    )


def pad(g, x):
    require(x.ndim and x.size)
    mode = g.choice("constant", "constant", "edge", "reflect", "wrap" if g.opset >= 19 else "edge")
    amounts = (0, 0, 0, 1, 2, -1) if mode == "constant" else (0, 0, 1, 2)
    pads = [int(np.clip(g.choice(*amounts), -(size // 2), size - 1)) for size in x.shape * 2]
    return g.op("Pad", x, pads, g.choice(None, g.array([], x.dtype)), mode=mode)


def _indices(g, size, shape):
    require(size)
    return g.given(g.rng.integers(-size, size, shape).astype(g.choice("int64", "int64", "int32")), 0.5)


def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.7):
        shape = [g.size(9) for _ in range(g.between(0, 2))]
        return g.op("Gather", x, _indices(g, x.shape[axis], shape), axis=axis)
    shape = list(x.shape)
    shape[axis] = g.size()
    return g.op("GatherElements", x, _indices(g, x.shape[axis], shape), axis=axis)


def scatter(g, x):
    axis = g.axis(x)
    order = g.rng.random(x.shape).argsort(axis).take(range(g.between(0, x.shape[axis])), axis)
    updates = g.operand(order.shape, x.dtype)
    return g.op("ScatterElements", x, g.given(order, 0.5), updates, axis=axis, reduction=g.choice(None, "add", "mul"))


def reduce(g, x):
    axes = None if g.chance(0.1) else g.axes(x)
    return g.op("Reduce" + g.choice(*_REDUCTIONS.split()), x, axes=axes, keepdims=g.choice(0, 1, 1))


def select(g, x):
    axis = g.axis(x)
    require(x.size)
    if g.chance(0.3):
        return g.choice(*g.op("TopK", x, [g.between(1, x.shape[axis])], axis=axis, largest=g.choice(0, 1), outputs=2))
    name = g.choice("ArgMax", "ArgMin")
    return g.op(name, x, axis=axis, keepdims=g.choice(0, 1), select_last_index=g.choice(None, 1))


def along_an_axis(g, x):
    name = g.choice("Softmax", "Softmax", "Softmax", "LogSoftmax", "CumSum", "Trilu")
    if name == "CumSum":
        return g.op(name, x, np.array(g.axis(x)), exclusive=g.choice(0, 1), reverse=g.choice(0, 1))
    if name == "Trilu":
        return g.op(name, x, np.array(g.between(-2, 2)), upper=g.choice(0, 1))
    return g.op(name, x, axis=g.axis(x))


def normalize(g, x):
    require(x.ndim > 1 and x.dtype.kind == "f")
    name, axis = g.choice("Layer", "Layer", "Batch", "Instance"), g.choice(-1, g.axis(x))
    if name == "Layer":
        scale, bias = (g.operand(x.shape[axis:], x.dtype) for _ in range(2))
        return g.op("LayerNormalization", x, scale, g.choice(bias, None), axis=axis)
    scale, bias, mean, variance = (g.array(x.shape[1:2], x.dtype) for _ in range(4))
    statistics = (mean, np.abs(variance)) if name == "Batch" else ()
    return g.op(f"{name}Normalization", x, g.given(scale, 0.1), bias, *statistics, epsilon=g.choice(None, 0.01))


def matmul(g, x):
    require(x.ndim)
    batch = g.choice([], [], g.broadcasting(x.shape[:-2]))
    if g.chance(0.25):
        return g.op("MatMul", g.operand([*batch, g.size(), x.shape[-min(2, x.ndim)]], x.dtype), x)
    shape = [x.shape[-1]] if g.chance(0.1) else [*batch, x.shape[-1], g.size()]
    return g.op("MatMul", x, g.operand(shape, x.dtype))


def gemm(g, x):
    require(x.ndim == 2)
    turn_a, turn_b, columns = g.choice(0, 0, 1), g.choice(0, 1), g.size()
    rows, depth = x.shape[::-1] if turn_a else x.shape
    b = g.operand([columns, depth] if turn_b else [depth, columns], x.dtype)
    c = g.choice(None, g.operand(g.broadcasting([rows, columns]), x.dtype))
    return g.op("Gemm", x, b, c, transA=turn_a, transB=turn_b, alpha=g.choice(None, 0.5), beta=g.choice(None, -2.0))


def einsum(g, x):
    require(2 <= x.ndim <= 4 and x.size)  # onnxruntime crashes on an empty operand.
    left = "abcd"[: x.ndim]
    sizes = dict(zip(left, x.shape)) | {"e": g.size()}
    right = "".join(g.rng.permutation(list(sizes))[: g.between(1, 3)])
    kept = "".join(letter for letter in g.rng.permutation(sorted({*left, *right})) if g.chance(0.7))
    return g.op("Einsum", x, g.operand([sizes[each] for each in right], x.dtype), equation=f"{left},{right}->{kept}")


def computed_shape(g, x):
    """Shape arithmetic as exporters write it."""
    size = g.op("Gather", g.op("Shape", x), [g.axis(x)])
    match g.between(0, 3):
        case 0:
            return g.op("Reshape", x, g.op("Concat", *g.choice(([-1], size), (size, [-1])), axis=0))
        case 1:
            return g.op("Slice", x, [0], g.op("Div", g.op("Add", size, [1]), [2]), [g.axis(x)])
        case 2:
            return g.op("Div", x, g.op("Cast", size, to=code_of(x.dtype)))
    return g.op("Expand", g.op("Unsqueeze", x, axes=[-1]), size)


def data_dependent(g, x):
    axis = g.axis(x)
    return g.op("Compress", x, g.input(g.array([x.shape[axis]], "bool")), axis=axis)


def factors(number):
    return [n for n in range(1, math.isqrt(number) + 1) if number % n == 0] + [number]


STEPS = {
    unary: 10, activation: 4, binary: 16, power: 2, remainder: 3, where: 3, cast: 3, transpose: 7, reshape: 5,
    change_rank: 3, slice_: 5, concat: 5, split: 3, repeat: 3, pad: 3, gather: 3, scatter: 1, reduce: 6, select: 2,
    along_an_axis: 4, normalize: 3, matmul: 6, gemm: 8, einsum: 1, computed_shape: 2, data_dependent: 0.5,
}  # fmt: skip
