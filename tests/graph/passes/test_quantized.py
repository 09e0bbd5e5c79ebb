"""QDQ graphs run in integers. Scales are powers of two, so the float graph is exact too, and is full of ties."""

import numpy as np
import pytest

from tests.quantized import bytes_of
from tests.support import check, floats, kernels, make_model, optimized, with_onnx_reference
from tvm_ops import targets
from tvm_ops.schedules.steps import step_of


class Network:
    """Collects the text and the weights of a QDQ graph."""

    def __init__(self, dtype):
        self.rng, self.dtype, self.lines, self.weights = np.random.default_rng(0), dtype, [], {}

    def constant(self, array):
        self.weights[name := f"c{len(self.weights)}"] = np.asarray(array)
        return name

    def node(self, operator, *inputs):
        self.lines.append(f"v{len(self.lines)} = {operator}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def requantized(self, x, scale, zero=121):
        mapping = self.constant(np.float32(scale)), self.constant(np.array(np.iinfo(self.dtype).min + zero, self.dtype))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *mapping), *mapping)

    def layer(self, operator, x, x_scale, *shape, bias=9999):
        """With weights and a bias whose scales differ along their first axis."""
        scales = np.float32(2.0 ** self.rng.integers(-9, -7, shape[0]))
        weights = bytes_of(self.rng, self.dtype, *shape), scales, bytes_of(self.rng, self.dtype, shape[0])
        biases = np.int32(self.rng.integers(bias - 19999, bias, shape[0])), scales * np.float32(x_scale)
        parameters = (self.node("DequantizeLinear<axis=0>", *map(self.constant, each)) for each in (weights, biases))
        return self.node(operator, x, *parameters)

    def check(self, x, y, **options):
        body = "\n".join(self.lines)
        return check(body, {"x": x}, y, reference=with_onnx_reference, tolerance=0, **options, **self.weights)


@pytest.mark.parametrize(("dtype", "shapes"), [("uint8", None), ("int8", {"x": ["n", 3, "h", "w"]})])
def test_a_network_runs_in_integers(dtype, shapes):
    net = Network(dtype)
    x = net.requantized("x", 1 / 32)
    x = net.requantized(net.node("Relu", net.layer("Conv<pads=[1,1,1,1]>", x, 1 / 32, 20, 3, 3, 3)), 1 / 16, 9)
    x = net.requantized(net.node("MaxPool<kernel_shape=[2,2], strides=[2,2]>", x), 1 / 16, 9)
    branch = net.layer("Conv<pads=[1,1,1,1], group=20>", x, 1 / 16, 20, 1, 3, 3)
    branch = net.node("Clip", branch, net.constant(np.float32(-1)), net.constant(np.float32(6)))
    x = net.requantized(net.node("Add", x, net.requantized(branch, 1 / 16)), 1 / 8)
    x = net.requantized(net.node("AveragePool<kernel_shape=[2,2], strides=[2,2]>", x), 1 / 8)
    x = net.requantized(net.node("Flatten", net.node("GlobalAveragePool", x)), 1 / 8)
    y = net.requantized(net.layer("Gemm<transB=1>", x, 1 / 8, 10, 20), 1 / 2)
    used = set(kernels(net.check(floats(2, 3, 8, 8), y, shapes=shapes)))
    assert used >= {"ByteConvolution", "BytePooling", "ByteMatMul"}
    assert used & {"StackedDepthwise", "ByteDepthwiseConvolution"}
    assert used.isdisjoint({"DirectConvolution", "DepthwiseConvolution", "Winograd", "MatMul"})


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_residuals_and_concatenation_need_no_kernel(dtype):
    net = Network(dtype)
    x = net.requantized("x", 1 / 32)

    def branch(scale, zero):
        w = net.constant(bytes_of(net.rng, "int8", 16, 16, 1, 1)), net.constant(np.float32(1 / 256))
        return net.requantized(net.node("Conv", x, net.node("DequantizeLinear", *w)), scale, zero)

    residual = net.requantized(net.node("Add", branch(1 / 16, 100), branch(1 / 8, 133)), 1 / 8)
    x = net.requantized(net.node("Concat<axis=1>", residual, branch(1 / 32, 77)), 1 / 8)
    w = net.constant(bytes_of(net.rng, "int8", 8, 32, 1, 1)), net.constant(np.float32(1 / 256))
    y = net.node("Conv", x, net.node("DequantizeLinear", *w))
    compiled = net.check(floats(1, 16, 5, 5), y)
    # Where the target multiplies 16-bit values, each convolution starts by widening its input.
    widens = step_of(targets.find(compiled.description["target"]["name"])).left_type != "uint8"
    used, wanted = kernels(compiled), ["ByteConvolution", *(["Elementwise"] * widens + ["ByteConvolution"]) * 3]
    assert used[used.index("ByteConvolution") :][: len(wanted)] == wanted


def test_a_long_chain_is_one_kernel():
    net = Network("uint8")
    x = net.requantized("x", 1 / 32)
    for step in range(7):
        x = net.requantized(net.node("Neg", x), 2.0 ** (step % 3 - 5), 100 + step)
    assert len(kernels(net.check(floats(3, 40), x))) == 1


def test_a_bias_that_could_overflow_stays_a_float():
    net = Network("uint8")
    y = net.layer("Conv", net.requantized("x", 1 / 32), 1 / 32, 16, 16, 1, 1, bias=2**31)
    body, inputs = "\n".join(net.lines), {"x": floats(1, 16, 4, 4)}
    assert "ByteConvolution" in kernels(check(body, inputs, y, reference=with_onnx_reference, **net.weights))


@pytest.mark.parametrize(("depth", "attributes", "scales"), [(8, "<axis=0>", [8]), (70000, "", [])])
def test_what_integers_cannot_compute_stays_in_floats(depth, attributes, scales):
    """A scale that varies along the reduced axis, and a sum that could overflow."""
    body = f"f = DequantizeLinear(x, s) k = DequantizeLinear{attributes}(w, t) y = MatMul(f, k)"
    weights = {"s": np.float32(0.5), "w": np.ones((depth, 2), np.int8), "t": floats(*scales)}
    assert "MatMul" in optimized(make_model(body, {"x": np.ones((2, depth), np.uint8)}, **weights))


@pytest.mark.parametrize("target", ["host", "x86-sse2" if targets.host().architecture == "x86_64" else "arm-neon"])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_function_of_one_byte_is_a_table(dtype, target):
    """After a product and alone, on every byte. A second tensor, or a constant for each channel, rules a table out."""
    net = Network(dtype)
    x = net.requantized("x", 1 / 32)

    def swish(x, scale):
        gate = net.requantized(net.node("Sigmoid", x), 1 / 256, 0)
        return net.requantized(net.node("Mul", x, gate), scale, 9)

    alone = swish(x, 1 / 64)
    fused = swish(net.requantized(net.layer("Conv", x, 1 / 32, 40, 16, 1, 1), 1 / 16), 1 / 32)
    scaled = net.node("Mul", x, net.constant(np.float32(2.0 ** np.arange(-8, 8)).reshape(16, 1, 1)))
    others = [net.requantized(net.node("Floor", each), 1 / 2) for each in (scaled, net.node("Add", x, alone))]
    outputs, image = (
        ", ".join([alone, fused, *others]),
        np.float32(np.arange(16 * 35).reshape(1, 16, 5, 7) % 256 - 121) / 32,
    )
    net.check(image, outputs, target=target)
    left = optimized(make_model("\n".join(net.lines), {"x": image}, outputs, **net.weights))
    assert (left.count("tvm_ops.LookUp"), left.count("Sigmoid"), left.count("Floor")) == (2, 0, 2)


def test_a_table_takes_in_a_clip_whose_bounds_are_attributes():
    body = """
        real = DequantizeLinear(x, step, zero)
        clipped = Clip<min = -1.0, max = 2.0>(real)
        curve = Tanh(clipped)
        y = QuantizeLinear(curve, step, zero)
    """
    check(body, {"x": np.arange(256, dtype=np.uint8)}, opset=10, step=np.float32(1 / 32), zero=np.uint8(128))
