import numpy as np

from tests.quantized import bytes_of, with_int64
from tests.strategy.cases.floats import open_image, size, some, window
from tvm_ops.schedules.cpu.byte_depthwise import StackedDepthwise
from tvm_ops.schedules.cpu.byte_winograd import ByteWinograd
from tvm_ops.schedules.cpu.integer import ByteConvolution, ByteDepthwiseConvolution, ByteMatMul, BytePooling


def either_type(rng, *shape):
    return bytes_of(rng, rng.choice(["uint8", "int8"]), *shape)


def convolution_case(rng, groups, depth, filters, geometry=None):
    attributes, kernel, image = geometry or window(rng, int(rng.choice([1, 2, 2, 2, 3])))
    x, w = either_type(rng, size(rng, most=2), groups * depth, *image), either_type(rng, filters, depth, *kernel)
    return {
        "body": f"y = ConvInteger<{attributes}, group={groups}>(x, w, x_zero, w_zero)",
        "inputs": {"x": x, "x_zero": bytes_of(rng, x.dtype)},
        "open_shapes": open_image(x),
        "reference": with_int64,
        "w": w,
        "w_zero": bytes_of(rng, w.dtype, *[filters][: rng.integers(2)]),
    }


def direct(rng):
    groups = int(rng.choice([1, 1, 2, 3]))
    return convolution_case(rng, groups, size(rng, most=rng.choice([3, 33])), groups * size(rng))


def depthwise(rng):
    channels = size(rng, least=2)
    return convolution_case(rng, channels, 1, channels)


def stacked_depthwise(rng):
    while "dilations=[1" not in (geometry := window(rng, 2))[0]:
        pass
    channels = size(rng, least=2)
    case = convolution_case(rng, channels, 1, channels, geometry)
    # Channels-last in memory, as a layer before would leave it.
    case["body"] = f"x = Transpose<perm=[0,3,1,2]>(image) {case['body']}"
    case["inputs"]["image"] = np.ascontiguousarray(case["inputs"].pop("x").transpose(0, 2, 3, 1))
    return case | {"open_shapes": {"image": ["batch", "height", "width", channels]}}


def winograd(rng):
    geometry = f"pads={some(rng, [0, 1, 1, 2], 4)}", [3, 3], [size(rng, 3, 33), size(rng, 3, 33)]
    return convolution_case(rng, 1, size(rng, least=16), size(rng, least=16), geometry)


def matmul(rng):
    rows, depth, columns = size(rng, least=2), size(rng), size(rng, least=2)
    left, right = [([], []), ([3], []), ([2, 1], [3]), ([], [2])][rng.integers(4)]
    a, b = either_type(rng, *left, rows, depth), either_type(rng, *right, depth, columns)
    case = {"body": "y = MatMulInteger(a, b, a_zero, b_zero)", "reference": with_int64}
    case |= {"a_zero": bytes_of(rng, a.dtype), "b_zero": bytes_of(rng, b.dtype, columns)}
    if rng.integers(2):
        return case | {"inputs": {"a": a}, "b": b, "open_shapes": {"a": [*left, "rows", depth]}}
    shapes = {"a": [*left, "rows", "depth"], "b": [*right, "depth", columns]}
    return case | {"inputs": {"a": a, "b": b}, "open_shapes": shapes}


def pooling(rng):
    attributes, _, image = window(rng, int(rng.choice([1, 2, 2, 3])), padding_below_kernel=True)
    x = either_type(rng, size(rng, most=2), size(rng), *image)
    body = f"f = DequantizeLinear(x, s, z) y = AveragePool<count_include_pad={rng.integers(2)}, {attributes}>(f)"
    weights = {"s": np.float32(0.3), "z": bytes_of(rng, x.dtype)}
    return {"body": body, "inputs": {"x": x}, "open_shapes": open_image(x), **weights}


CASES = {
    ByteConvolution: direct,
    ByteDepthwiseConvolution: depthwise,
    ByteMatMul: matmul,
    ByteWinograd: winograd,
    BytePooling: pooling,
    StackedDepthwise: stacked_depthwise,
}
