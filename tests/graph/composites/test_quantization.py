"""ONNX's quantization operators."""

import numpy as np
import pytest

from tests.quantized import bytes_of, with_int64
from tests.support import assert_close, assert_matches, build, check, floats, make_model, with_onnx_reference
from tvm_ops import Error
from tvm_ops.ops.gguf import FORMATS
from tvm_ops.targets.host import runnable


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_ties_go_to_even_and_the_range_saturates(dtype):
    x = np.float32([*np.arange(-40, 40) / 8, -np.inf, -1e30, -3e9, -7e4, 7e4, 3e9, 1e30, np.inf])
    model = make_model("y = QuantizeLinear(x, s, z)", {"x": x}, opset=21, s=np.float32(0.25), z=np.array(3, dtype))
    wanted = (np.rint(x.astype(np.float64) * 4) + 3).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_close(build(model)({"x": x})["y"], wanted.astype(dtype))


def test_nan_quantizes_to_the_lowest_value():
    inputs, lowest = {"x": np.full(19, np.nan, np.float32)}, [np.full(19, -128, np.int8)]
    check("y = QuantizeLinear(x, s, z)", inputs, reference=lambda *_: lowest, s=np.float32(0.5), z=np.int8(3))


@pytest.mark.parametrize(
    ("attributes", "shape"), [("axis=0", [5]), ("axis=-1", [7]), ("axis=1, block_size=4", [5, 3, 7])]
)
def test_axes_and_blocks(attributes, shape):
    rng = np.random.default_rng(0)
    inputs = {"x": floats(5, 10, 7), "s": np.abs(floats(*shape)) / 20 + 0.01, "z": bytes_of(rng, "int8", *shape)}
    body = f"q = QuantizeLinear<{attributes}>(x, s, z) y = DequantizeLinear<{attributes}>(q, s, z)"
    check(body, inputs, "q, y", opset=21, reference=with_onnx_reference, tolerance=0, shapes={"x": list("abc")})


def test_dynamic_quantization():
    model = make_model("y, s, z = DynamicQuantizeLinear(x)", {"x": floats(1, 1)}, "y, s, z", shapes={"x": ["a", "b"]})
    compiled = build(model)
    for x in (floats(33, 70), np.abs(floats(2, 5)), -np.abs(floats(2, 5)), np.zeros((3, 3), np.float32)):
        assert_matches(compiled, model, {"x": x}, with_onnx_reference, tolerance=0)


@pytest.mark.parametrize("target", runnable(), ids=lambda cpu: cpu.name)
def test_products_are_exact_on_every_target(target):
    rng = np.random.default_rng(1)
    inputs = {"a": bytes_of(rng, "uint8", 13, 260), "x": bytes_of(rng, "uint8", 1, 20, 9, 11)}
    inputs["a"][0], b = 255, bytes_of(rng, "int8", 260, 35)
    b[:, :2] = -128, 127
    weights = {"b": b, "w": bytes_of(rng, "int8", 19, 20, 3, 3), "d": bytes_of(rng, "int8", 20, 1, 3, 3)}
    body = """p = MatMulInteger(a, b, z) q = ConvInteger<pads=[1,1,1,1]>(x, w, z)
              r = ConvInteger<pads=[1,1,1,1], group=20>(x, d, z)"""
    check(body, inputs, "p, q, r", reference=with_int64, target=target, z=np.uint8(131), **weights)


@pytest.mark.parametrize(
    ("a", "a_zero", "b", "b_zero"),
    [
        ([6, 9], [6], [9, 6], [6]),
        ([2, 3, 9], [2, 3, 1], [2, 9, 5], [2, 1, 5]),
        ([9], [], [2, 9, 5], [5]),
        ([2, 3, 9], [3], [9], []),
        ([9], [], [9], []),
        ([3, 0], [], [0, 4], []),
    ],
)
def test_zero_points_of_rows_and_columns(a, a_zero, b, b_zero):
    rng = np.random.default_rng(2)
    inputs = {name: bytes_of(rng, "uint8", *shape) for name, shape in zip("abpq", (a, b, a_zero, b_zero))}
    check("y = MatMulInteger(a, b, p, q)", inputs, reference=with_int64)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear_convolution(dtype):
    rng = np.random.default_rng(3)
    x, w, bias = bytes_of(rng, dtype, 2, 6, 9, 9), bytes_of(rng, dtype, 8, 3, 3, 3), rng.integers(-9999, 9999, 8)
    zeros = {"xz": bytes_of(rng, dtype), "wz": bytes_of(rng, dtype, 8), "yz": np.array(77, dtype)}
    scales = {"xs": np.float32(0.02), "ws": np.float32(rng.uniform(0.01, 0.02, 8)), "ys": np.float32(0.3)}
    window = "<group=2, pads=[1,2,0,1], strides=[1,2]>"
    (sums,) = with_int64(make_model(f"y = ConvInteger{window}(x, w, xz, wz)", {"x": x}, w=w, **zeros), {"x": x})
    multiplier = scales["xs"] * scales["ws"] / scales["ys"]
    units = np.rint(np.float32(sums + bias[:, None, None]) * multiplier[:, None, None])
    wanted = (units + 77).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    body = f"y = QLinearConv{window}(x, xs, xz, w, ws, wz, ys, yz, b)"
    check(body, {"x": x}, reference=lambda *_: [wanted], w=w, b=np.int32(bias), **zeros, **scales)


def test_every_packed_format():
    rng = np.random.default_rng(4)
    inputs = {name[5:]: rng.integers(256, size=4 * layout.size, dtype=np.uint8) for name, layout in FORMATS.items()}
    body = "".join(
        f'y_{name[5:]} = DequantizePacked<format="{name}", shape=[2, {2 * layout.elements}]>({name[5:]})\n'
        for name, layout in FORMATS.items()
    )
    model = make_model(body, inputs, ", ".join(f"y_{name}" for name in inputs), opset=29)
    for (name, got), wanted in zip(build(model)(inputs).items(), with_onnx_reference(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y = DequantizeLinear<axis=0>(x, s)", "size of a scale"),
        ("y = DequantizeLinear<axis=2>(x, s)", "out of range"),
        ("y = DequantizeLinear<block_size=2>(x, s)", "rank"),
        ("y = MatMulInteger(x, x)", "columns of A"),
        ('y = DequantizePacked<format="gguf:q4_0", shape=[32]>(x)', "rank"),
        ('y = DequantizePacked<format="q9", shape=[32]>(x)', "format"),
    ],
)
def test_refusals(body, complaint):
    with pytest.raises(Error, match=complaint):
        build(make_model(body, {"x": np.zeros((2, 3), np.uint8)}, opset=29, s=floats(3)))
