import numpy as np

from tests.support import ints
from tvm_ops.schedules.cpu.attention import Attention
from tvm_ops.schedules.cpu.compact_winograd import CompactWinograd
from tvm_ops.schedules.cpu.convolution import DirectConvolution
from tvm_ops.schedules.cpu.elementwise import Elementwise
from tvm_ops.schedules.cpu.expanded import Apart, Bands
from tvm_ops.schedules.cpu.generic import Generic
from tvm_ops.schedules.cpu.matmul import MatMul
from tvm_ops.schedules.cpu.paired import PairedConvolution, PairedMatMul
from tvm_ops.schedules.cpu.reduction import Reduction
from tvm_ops.schedules.cpu.sliding import DepthwiseConvolution, Pooling
from tvm_ops.schedules.cpu.transpose import Transpose
from tvm_ops.schedules.cpu.winograd import Winograd

# Around the vector widths and tile heights, primes, and 1.
AWKWARD = [1, 2, 3, 5, 7, 8, 15, 16, 17, 24, 31, 33, 48, 49, 64, 67, 100, 130]


def size(rng, least=1, most=130):
    return int(rng.choice([n for n in AWKWARD if least <= n <= most]))


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def some(rng, choices, count):
    return [int(each) for each in rng.choice(choices, count)]


def window(rng, rank, padding_below_kernel=False):
    """Attributes as text, the kernel, and an image that it fits."""
    kernel, strides, dilations = (
        some(rng, [1, 2, 3, 3, 5], rank),
        some(rng, [1, 1, 2, 3], rank),
        some(rng, [1, 1, 2], rank),
    )
    pads = [int(rng.integers(k if padding_below_kernel else 3)) for k in kernel * 2]
    image = [(k - 1) * d + size(rng, most=[130, 33, 7][rank - 1]) for k, d in zip(kernel, dilations)]
    return f"kernel_shape={kernel}, strides={strides}, dilations={dilations}, pads={pads}", kernel, image


def open_image(x):
    return {"x": ["batch", x.shape[1], *["height", "width", "depth"][: x.ndim - 2]]}


def convolution_case(rng, attributes, x, filters, depth, kernel):
    body = f"c = Conv<{attributes}>(x, w, b) y = Relu(c)"
    weights = {"w": normal(rng, filters, depth, *kernel), "b": normal(rng, filters)}
    return {"body": body, "inputs": {"x": x}, "open_shapes": open_image(x), **weights}


def direct(rng):
    groups, depth, rank = int(rng.choice([1, 1, 2, 3])), size(rng, most=33), int(rng.choice([1, 2, 2, 2, 3]))
    attributes, kernel, image = window(rng, rank)
    x = normal(rng, size(rng, most=3), groups * depth, *image)
    return convolution_case(rng, f"{attributes}, group={groups}", x, groups * size(rng), depth, kernel)


def depthwise(rng):
    channels = size(rng, least=2)
    attributes, kernel, image = window(rng, int(rng.choice([1, 2, 2, 2, 3])))
    x = normal(rng, size(rng, most=2), channels, *image)
    return convolution_case(rng, f"{attributes}, group={channels}", x, channels, 1, kernel)


def expanded(rng):
    narrow, wide, kernel = size(rng, most=67), size(rng, least=2), some(rng, [2, 3, 3, 5], 2)
    x = normal(rng, size(rng, most=2), narrow, size(rng, 15, 49), size(rng, 5, 33))
    activation = rng.choice(["Relu(e)", "Clip(e, low, high)", "HardSwish(e)", "LeakyRelu<alpha=0.3>(e)", "Identity(e)"])
    attributes = f"group={wide}, strides={some(rng, [1, 1, 2, 3], 2)}, pads={some(rng, [0, 1, 1, 2, 3], 4)}"
    body = f"e = Conv(x, v, c) a = {activation} d = Conv<{attributes}>(a, w, b) y = Relu(d)"
    weights = {"v": normal(rng, wide, narrow, 1, 1), "w": normal(rng, wide, 1, *kernel)}
    others = {"b": normal(rng, wide), "c": normal(rng, wide), "low": np.float32(-1), "high": np.float32(6)}
    return {"body": body, "inputs": {"x": x}, "open_shapes": {"x": ["batch", *x.shape[1:]]}, **weights, **others}


def winograd(rng):
    channels, pads = size(rng, least=16), some(rng, [0, 1, 1, 2], 4)
    x = normal(rng, size(rng, most=2), channels, size(rng, 3, 33), size(rng, 3, 33))
    return convolution_case(rng, f"pads={pads}", x, size(rng, least=16), channels, [3, 3])


def any_winograd(rng):
    channels, rank = size(rng, 16, 49), int(rng.choice([1, 2, 2]))
    kernel, strides = [*some(rng, [1, 2, 3, 5], rank - 1), *some(rng, [3, 4, 5, 7], 1)], some(rng, [1, 1, 2], rank)
    x = normal(rng, size(rng, most=2), channels, *(size(rng, 7, 33) for _ in kernel))
    attributes = f"strides={strides}, pads={some(rng, [0, 1, 2, 3], 2 * rank)}"
    return convolution_case(rng, attributes, x, size(rng, 16, 67), channels, kernel)


def pooling(rng):
    attributes, _, image = window(rng, int(rng.choice([1, 2, 2, 3])), padding_below_kernel=True)
    name = rng.choice(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
    x = normal(rng, size(rng, most=2), size(rng), *image)
    return {"body": f"y = {name}{attributes}>(x)", "inputs": {"x": x}, "open_shapes": open_image(x)}


def matmul(rng):
    rows, depth, columns = size(rng, least=2), size(rng), size(rng, least=2)
    left, right = [([], []), ([3], []), ([2, 1], [3]), ([2, 3], [2, 1]), ([], [2])][rng.integers(5)]
    a, b = normal(rng, *left, rows, depth), normal(rng, *right, depth, columns)
    case = {"body": "p = MatMul(a, b) y = Add(p, c)", "c": normal(rng, columns)}
    case["open_shapes"] = {"a": [*left, "rows", depth]}
    return case | ({"inputs": {"a": a}, "b": b} if rng.integers(2) else {"inputs": {"a": a, "b": b}})


def paired_matmul(rng):
    depth, columns = int(rng.choice([48, 49, 64, 67, 100, 130, 391])), size(rng, least=24)
    a = normal(rng, *some(rng, [1, 2, 3], rng.integers(2)), size(rng), depth)
    case = {"body": "p = MatMul(a, b) y = Add(p, c)", "b": normal(rng, depth, columns), "c": normal(rng, columns)}
    return case | {"inputs": {"a": a}, "open_shapes": {"a": [*a.shape[:-2], "rows", depth]}}


def paired_convolution(rng):
    attributes, kernel, image = window(rng, int(rng.choice([1, 2, 2])))
    depth = int(rng.choice([48, 64, 80]))
    x = normal(rng, size(rng, most=2), depth, *image)
    return convolution_case(rng, attributes, x, size(rng, least=24), depth, kernel)


def attention(rng):
    batch, heads, queries, keys = size(rng, most=2), size(rng, most=3), size(rng), size(rng)
    depth, width = size(rng, most=67), size(rng, most=67)
    inputs = {
        "q": normal(rng, batch, heads, queries, depth),
        "k": normal(rng, batch, heads, keys, depth),
        "v": normal(rng, batch, heads, keys, width),
        "m": normal(rng, batch, 1, int(rng.choice([1, queries])), keys),
    }
    body = """t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, t) s = Mul(p, scale) a = Add(s, m)
              w = Softmax(a) y = MatMul(w, v)"""
    lengths = {"q": "queries", "k": "keys", "v": "keys"}
    shapes = {name: ["batch", heads, length, inputs[name].shape[-1]] for name, length in lengths.items()}
    shapes["m"] = ["batch", 1, "mask_rows", "keys"]
    return {"body": body, "inputs": inputs, "open_shapes": shapes, "scale": np.float32(0.2)}


def transpose(rng):
    x = normal(rng, size(rng, most=3), size(rng, least=5), size(rng, most=3), size(rng, least=5))
    perm = [[0, 3, 2, 1], [3, 2, 0, 1], [2, 0, 3, 1]][rng.integers(3)]
    x = (x * 50).astype(rng.choice(["float32", "float32", "int8", "int64"]))
    return {"body": f"y = Transpose<perm={perm}>(x)", "inputs": {"x": x}, "open_shapes": {"x": list("abcd")}}


def elementwise(rng):
    shape = [size(rng, most=17) for _ in range(rng.integers(3))] + [size(rng)]
    inputs = {"x": normal(rng, *shape), "z": normal(rng, *[n if rng.integers(2) else 1 for n in shape])}
    body = "a = Mul(x, z) b = Tanh(a) c = Sub(b, x) d = Greater(c, a) y = Where(d, b, c)"
    return {"body": body, "inputs": inputs, "open_shapes": {"x": list("abc")[: len(shape)], "z": [None] * len(shape)}}


def reduction(rng):
    x = normal(rng, *rng.permutation([size(rng, most=8), size(rng), size(rng)]))
    axis = int(rng.integers(3))
    bodies = [
        f"y = Softmax<axis={axis}>(x)",
        f"y = LogSoftmax<axis={axis}>(x)",
        f"y = LayerNormalization<axis={axis}>(x, scale)",
        "r = ReduceMean(x, axes) y = Relu(r)",
        "y = ReduceMax<keepdims=0>(x, axes)",
        "y = ReduceL2(x, axes)",
    ]
    weights = {"axes": ints(*rng.permutation(3)[: rng.integers(1, 4)]), "scale": normal(rng, *x.shape[axis:])}
    shapes = {"x": ["a", "b", "c"]}
    return {"body": bodies[rng.integers(len(bodies))], "inputs": {"x": x}, "open_shapes": shapes, **weights}


def generic(rng):
    return rng.choice([direct, pooling, matmul, attention, reduction])(rng)


CASES = {
    Apart: expanded,
    Attention: attention,
    Bands: expanded,
    CompactWinograd: winograd,
    DepthwiseConvolution: depthwise,
    DirectConvolution: direct,
    Elementwise: elementwise,
    Generic: generic,
    MatMul: matmul,
    PairedConvolution: paired_convolution,
    PairedMatMul: paired_matmul,
    Pooling: pooling,
    Reduction: reduction,
    Transpose: transpose,
    Winograd: lambda rng: rng.choice([winograd, any_winograd, any_winograd])(rng),
}
