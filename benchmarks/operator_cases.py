"""The cases of operators.py. A family is a function from a `Draw` to its cases by name."""

import math
import re
from dataclasses import dataclass, field

import numpy as np
import onnx

FAMILIES = {}


@dataclass(frozen=True)
class Case:
    body: str  # In ONNX's text syntax. The output is y.
    inputs: dict[str, np.ndarray]
    weights: dict[str, object] = field(default_factory=dict)
    fixed_axes: tuple[int, ...] | None = None  # Those of the inputs that stay fixed when sizes are left open.

    def model(self, is_open=False):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> case () => (y) {{{self.body}}}')
        for name, array in self.inputs.items():
            is_open = is_open and self.fixed_axes is not None
            sizes = [f"n{at}" if is_open and at not in self.fixed_axes else n for at, n in enumerate(array.shape)]
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, sizes))
        used = {name: value for name, value in self.weights.items() if re.search(rf"\b{name}\b", self.body)}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in used.items())
        return model


class Draw:
    def __init__(self, rng, is_large):
        self.rng, self._is_large = rng, is_large

    def size(self, small, large, multiple=1):
        """Within a quarter of one of the two."""
        return max(round((large if self._is_large else small) * self.rng.uniform(0.75, 1.25) / multiple), 1) * multiple

    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def weights(self, *shape):
        return self.floats(*shape) / np.float32(math.sqrt(math.prod(shape[1:])))

    def integers(self, end, *shape, dtype="int64"):
        return self.rng.integers(end, size=shape).astype(dtype)

    def matrix(self):
        return self.floats(self.size(32, 1000), self.size(250, 1000))

    def image(self, channels=None):
        return self.floats(1, channels or self.size(16, 64, 4), self.size(16, 80, 2), self.size(16, 80, 2))


def family(function):
    FAMILIES[function.__name__] = function
    return function


def each(bodies, inputs, **options):
    """Cases on the same data, named after their operators unless they are given names."""
    named = bodies if isinstance(bodies, dict) else {re.match(r"\w+", body)[0]: body for body in bodies}
    bodies = {name: body if "y = " in body else f"y = {body}" for name, body in named.items()}
    return {
        name: Case(body, {key: x for key, x in inputs.items() if re.search(rf"\b{key}\b", body)}, **options)
        for name, body in bodies.items()
    }


@family
def call(draw):
    return each(["Neg(x)"], {"x": draw.floats(4)})


@family
def arithmetic(draw):
    x = draw.matrix()
    inputs = {"x": x, "z": np.abs(x[::-1]) + 1, "row": x[0].copy(), "column": x[:, :1].copy()}
    return each(["Add(x, z)", "Mul(x, row)", "Sub(x, column)", "Div(x, z)", "Max(x, z)", "Pow(z, x)"], inputs)


@family
def functions(draw):
    inputs = {"x": (x := draw.matrix()), "z": np.abs(x) + 1}
    return each(["Exp(x)", "Log(z)", "Sqrt(z)", "Sin(x)", "Atan(x)", "Sinh(x)", "Erf(x)", "Round(x)"], inputs)


@family
def activations(draw):
    names = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "Elu", "Softplus")
    return each([f"{name}(x)" for name in names], {"x": draw.matrix()})


@family
def logic(draw):
    inputs = {"x": (x := draw.matrix()), "z": x[::-1].copy(), "p": x > 0, "q": x[::-1] > 0}
    inputs |= {"i": draw.integers(1000, *x.shape), "j": draw.integers(9, *x.shape) + 1}
    return each(["Less(x, z)", "And(p, q)", "Where(p, x, z)", "Equal(i, j)", "Mod(i, j)"], inputs)


@family
def casts(draw):
    inputs = {"x": (x := draw.matrix()), "u": draw.integers(256, *x.shape, dtype="uint8")}
    bodies = {"to-half": "Cast<to=10>(x)", "to-int64": "Cast<to=7>(x)", "from-bytes": "Cast<to=1>(u)"}
    bodies |= {"quantize": "QuantizeLinear(x, s, z)", "dequantize": "DequantizeLinear(u, s, z)"}
    return each(bodies, inputs, weights={"s": np.float32(1 / 32), "z": np.uint8(128)})


def along_each_axis(names, x):
    axes = {"rows": [1], "columns": [0], "all": [0, 1]}
    return each({f"{name}-{way}": f"{name}(x, {way})" for name in names for way in axes}, {"x": x}, weights=axes)


@family
def reductions(draw):
    short = {"x": draw.floats(draw.size(1000, 100_000), draw.size(5, 5))}
    return {
        **along_each_axis(["ReduceSum", "ReduceMax"], draw.matrix()),
        **each(["ReduceL2(x, last)", "ReduceLogSumExp(x, last)"], {"x": draw.matrix()}, weights={"last": [1]}),
        **each({"short-rows": "ReduceMean(x, last)"}, short, weights={"last": [1]}),
        **each(["GlobalAveragePool(x)"], {"x": draw.floats(1, draw.size(128, 2000), 7, 7)}),
    }


@family
def searches(draw):
    bodies = {"ArgMax-rows": "ArgMax<axis=1>(x)", "ArgMin-columns": "ArgMin<axis=0>(x)"}
    vocabulary = {"x": draw.floats(1, draw.size(1000, 50_000))}
    return {
        **each(bodies, {"x": draw.matrix()}),
        **each({"ArgMax-one-row": "ArgMax<axis=1>(x)"}, vocabulary),
        **each({"ArgMax-channels": "ArgMax<axis=1>(x)"}, {"x": draw.image()}),
    }


@family
def selection(draw):
    inputs, boxes = {"x": (x := draw.matrix()), "p": x > 1, "keep": x[:, 0] > 0}, draw.size(100, 3000)
    corners = draw.floats(1, boxes, 2) * 100
    detections = {"b": np.concatenate([corners, corners + 50], 2), "s": draw.floats(1, 4, boxes)}
    limits = {"k": [50], "overlap": np.float32([0.5]), "least": np.float32([0])}
    return {
        **each({"TopK-rows": "v, y = TopK(x, k)"}, inputs, weights={"k": [5]}),
        **each({"TopK-one-row": "v, y = TopK(x, k)"}, {"x": draw.floats(1, draw.size(1000, 50_000))}, weights=limits),
        **each(["NonZero(p)", "Compress<axis=0>(x, keep)"], inputs),
        **each(["Unique(i)"], {"i": draw.integers(500, draw.size(500, 50_000))}),
        **each(["NonMaxSuppression(b, s, k, overlap, least)"], detections, weights=limits),
    }


@family
def scans(draw):
    bodies = {"CumSum-rows": "CumSum(x, one)", "CumSum-columns": "CumSum(x, zero)"}
    return each(bodies, {"x": draw.matrix()}, weights={"zero": 0, "one": 1})


@family
def normalizations(draw):
    x, image = draw.matrix(), draw.image()
    rows = ["Softmax(x)", "LogSoftmax(x)", "LayerNormalization(x, g, g)", "LpNormalization(x)"]
    planes = ["InstanceNormalization(x, g, g)", "BatchNormalization(x, g, g, g, g)", "LRN<size=5>(x)"]
    planes += ["GroupNormalization<num_groups=4>(x, g, g)"]
    return {
        **each(rows, {"x": x}, weights={"g": draw.floats(x.shape[1])}),
        **each(planes, {"x": image}, weights={"g": np.abs(draw.floats(image.shape[1])) + 1}),
        **each({"Softmax-channels": "Softmax<axis=1>(x)"}, {"x": image}),
    }


@family
def copies(draw):
    inputs = {"x": (x := draw.matrix()), "z": x[::-1].copy(), "row": x[0].copy(), "image": draw.image()}
    weights = {"shape": x.shape, "twice": [2, 2], "pads": [0, 0, 2, 2] * 2, "one": [1], "two": [2], "end": [1 << 40]}
    bodies = {
        "Concat-0": "Concat<axis=0>(x, z)",
        "Concat-1": "Concat<axis=1>(x, z)",
        "Slice": "Slice(x, one, end, one)",
        "Slice-step-2": "Slice(x, one, end, one, two)",
        "Pad": "Pad(image, pads)",
        "Pad-reflect": 'Pad<mode="reflect">(image, pads)',
    }
    others = ["Expand(row, shape)", "Tile(x, twice)", "Trilu(x)"]
    return each(bodies, inputs, weights=weights) | each(others, inputs, weights=weights)


@family
def transposes(draw):
    inputs = {"x": draw.matrix(), "image": draw.image(), "heads": draw.floats(1, draw.size(16, 500), 12, 64)}
    inputs["pixels"] = draw.floats(1, draw.size(32, 480), draw.size(32, 640), 3)
    bodies = {
        "matrix": "Transpose(x)",
        "channels-last": "Transpose<perm=[0,2,3,1]>(image)",
        "from-pixels": "Transpose<perm=[0,3,1,2]>(pixels)",
        "heads": "Transpose<perm=[0,2,1,3]>(heads)",
    }
    return each(bodies, inputs) | each(["DepthToSpace<blocksize=2>(image)", "SpaceToDepth<blocksize=2>(image)"], inputs)


@family
def indexing(draw):
    rows, columns = (x := draw.matrix()).shape
    some = draw.rng.permutation(rows)[: rows // 2]
    inputs = {"x": x, "i": some, "j": draw.integers(columns, columns // 2), "e": draw.integers(columns, *x.shape)}
    inputs |= {"n": some[:, None], "u": draw.floats(len(some), columns)}
    others = ["GatherElements<axis=1>(x, e)", "GatherND(x, n)", "ScatterND(x, n, u)", "OneHot(j, depth, values)"]
    others += ['ScatterElements<axis=1, reduction="add">(x, e, x)']
    return {
        **each({"Gather-rows": "Gather(x, i)", "Gather-columns": "Gather<axis=1>(x, j)"}, inputs),
        **each(others, inputs, weights={"depth": columns, "values": np.float32([0, 1])}),
    }


@family
def products(draw):
    rows, depth, columns = draw.size(16, 256), draw.size(64, 768), draw.size(64, 768)
    inputs = {"x": draw.floats(rows, depth), "z": draw.floats(depth, columns), "v": draw.floats(1, depth)}
    inputs |= {name: draw.floats(12, rows, 64) for name in "qk"}
    bodies = {
        "weights": "MatMul(x, w)",
        "two-inputs": "MatMul(x, z)",
        "vector": "MatMul(v, w)",
        "Gemm": "Gemm<transA=1>(z, w, c)",
        "Einsum": 'Einsum<equation="hid,hjd->hij">(q, k)',
        "attention": "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, k)",
    }
    return each(bodies, inputs, weights={"w": draw.weights(depth, columns), "c": draw.floats(columns)})


def layer(body, x, w):
    return Case(f"y = {body}(x, w)", {"x": x}, {"w": w}, fixed_axes=(1,))


@family
def convolutions(draw):
    n, same = draw.size(16, 96, 8), "pads=[1,1,1,1]"
    x, signal = draw.image(n), draw.floats(1, n, draw.size(200, 3000))
    volume = draw.floats(1, 24, *(draw.size(6, 20) for _ in range(3)))
    return {
        "pointwise": layer("Conv", x, draw.weights(2 * n, n, 1, 1)),
        "3x3": layer(f"Conv<{same}>", x, draw.weights(n, n, 3, 3)),
        "strided": layer(f"Conv<{same}, strides=[2,2]>", x, draw.weights(n, n, 3, 3)),
        "first": layer(f"Conv<{same}>", draw.image(3), draw.weights(32, 3, 3, 3)),
        "grouped": layer(f"Conv<{same}, group={n // 8}>", x, draw.weights(n, 8, 3, 3)),
        "depthwise": layer(f"Conv<{same}, group={n}>", x, draw.weights(n, 1, 3, 3)),
        "depthwise-times-2": layer(f"Conv<{same}, group={n}>", x, draw.weights(2 * n, 1, 3, 3)),
        "1d": layer("Conv<dilations=[3], pads=[9,9]>", signal, draw.weights(n, n, 7)),
        "1d-to-one": layer("Conv<pads=[3,3]>", signal, draw.weights(1, n, 7)),
        "3d": layer("Conv<pads=[1,1,1,1,1,1]>", volume, draw.weights(24, 24, 3, 3, 3)),
    }


@family
def transposed_convolutions(draw):
    n = draw.size(32, 128, 16)
    x, volume = draw.floats(1, n, *[draw.size(8, 32)] * 2), draw.floats(1, n // 2, *[draw.size(4, 16)] * 3)
    signal = draw.floats(1, n, draw.size(50, 400))
    return {
        "1d": layer("ConvTranspose<strides=[8], pads=[4,4]>", signal, draw.weights(n, n // 2, 16)),
        "2x2": layer("ConvTranspose<strides=[2,2]>", x, draw.weights(n, n // 2, 2, 2)),
        "4x4": layer("ConvTranspose<strides=[2,2], pads=[1,1,1,1]>", x, draw.weights(n, n // 2, 4, 4)),
        "3d": layer("ConvTranspose<strides=[2,2,2]>", volume, draw.weights(n // 2, n // 4, 2, 2, 2)),
    }


@family
def pooling(draw):
    bodies = {
        "max-2x2": "MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)",
        "max-3x3": "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
        "max-indices": "v, y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)",
        "average-3x3": "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
    }
    return each(bodies, {"x": draw.image()}, fixed_axes=(1,))


@family
def sampling(draw):
    x, modes = draw.image(), ("nearest", "linear", "cubic")
    height, width = x.shape[2:]
    corners = draw.rng.uniform(0, min(height, width) / 2, (count := draw.size(4, 50), 2)).astype(np.float32)
    inputs = {"x": x, "grid": np.tanh(draw.floats(1, height, width, 2)), "batch": np.zeros(count, np.int64)}
    inputs["boxes"] = np.concatenate([corners, 2 * corners + 1], 1)
    resizes = {f"Resize-{mode}": f'Resize<mode="{mode}">(x, "", s)' for mode in modes}
    photograph = {"x": draw.floats(1, 3, draw.size(32, 240), draw.size(32, 320))}
    options = {"weights": {"s": np.float32([1, 1, 2, 2])}, "fixed_axes": (1,)}
    return {
        **each(resizes, inputs, **options),
        **each({"Resize-photograph": resizes["Resize-linear"]}, photograph, **options),
        **each(["GridSample(x, grid)", "RoiAlign<output_height=7, output_width=7>(x, boxes, batch)"], inputs),
    }


@family
def recurrent(draw):
    steps, units = draw.size(10, 80), draw.size(32, 224, 16)

    def cells(name, gates, batch, ways=1, more=""):
        direction, rows = ["forward", "bidirectional"][ways - 1], gates * units
        weights = {"w": draw.weights(ways * rows, units).reshape(ways, rows, units), "b": draw.weights(ways, 2 * rows)}
        body = f'y = {name}<hidden_size={units}, direction="{direction}"{more}>(x, w, w, b)'
        return Case(body, {"x": draw.floats(steps, batch, units)}, weights, fixed_axes=(2,))

    return {
        "LSTM": cells("LSTM", 4, 1),
        "LSTM-both-ways": cells("LSTM", 4, 1, ways=2),
        "LSTM-batch-16": cells("LSTM", 4, 16),
        "GRU": cells("GRU", 3, 1, more=", linear_before_reset=1"),
    }


@family
def signals(draw):
    inputs = {"x": draw.floats(draw.size(4, 200), 512, 1), "wave": draw.floats(1, draw.size(2000, 32_000), 1)}
    weights = {"hop": 160, "window": np.hanning(400).astype(np.float32)}
    return each(["DFT(x)", "STFT(wave, hop, window)"], inputs, weights=weights)
