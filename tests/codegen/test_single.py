import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, floats, guarded, kernels
from tvm_ops import Quantization, TensorInfo
from tvm_ops.codegen.kernels import KernelBuilder


def full_range(dtype, *shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def dequantized(q, quantization):
    return (q.astype("float32") - quantization.zero_point) * np.float32(quantization.scale)


def quantized(real, info):
    rounded = np.rint(real / np.float32(info.quantization.scale)) + info.quantization.zero_point
    return np.clip(rounded, np.iinfo(info.dtype).min, np.iinfo(info.dtype).max).astype(info.dtype)


def test_call_and_save(tmp_path):
    argmax, x = tvm_ops.kernel("ArgMax", TensorInfo((64, 1000), "float32"), axis=1), floats(64, 1000)
    assert_close(argmax(x), np.argmax(x, 1, keepdims=True))
    assert_close(tvm_ops.load(argmax.save(tmp_path / "argmax.so"))({"input_0": x})["output_0"], argmax(x))
    with pytest.raises(tvm_ops.Error, match="takes 1 arrays"):
        argmax(x, x)


def test_constants_and_several_outputs():
    x = floats(5, 40)
    top = tvm_ops.kernel("TopK", TensorInfo(("rows", 40), "float32"), K=[3], output=[None, None])
    assert_close(top(x)[1], np.argsort(-x)[:, :3])
    assert_close(tvm_ops.kernel("Clip", TensorInfo(x.shape, "float32"), max=0.5)(x), np.minimum(x, 0.5))


@pytest.mark.parametrize("rows", [10, "rows"])
def test_padding_is_neither_read_nor_copied(rows):
    info = TensorInfo((rows, 10, 10), "float32", padding=[(1, 0), (4, 4), (4, 36)])
    output = TensorInfo((rows, 10), "float32", padding=[(0, 2), (3, 1)])
    total = tvm_ops.kernel("ReduceSum", info, axes=[1], keepdims=0, output=output)
    x, buffer = floats(10, 10, 10), np.full((11, 18, 50), np.nan, "float32")
    info.interior(buffer)[...] = x
    assert_close(total(guarded(buffer)), np.pad(x.sum(1), output.padding))
    assert kernels(total.model) == ["Reduction", *["Elementwise"] * 3]  # The three borders.


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("operator", "reference", "scale"),
    [
        ("ReduceSum", np.sum, 4),
        ("ReduceMean", np.mean, 2**-4),
        ("ReduceMax", np.max, 0.25),
        ("ReduceSumSquare", lambda x, axis: np.sum(x * x, axis), 128),
    ],
)
def test_quantized_reductions_are_one_kernel(dtype, operator, reference, scale):
    """Scales that are powers of two keep every step exact."""
    x = full_range(dtype, 32, 70)
    info = TensorInfo(x.shape, dtype, quantization=Quantization(0.125, 100 if dtype == "uint8" else -7))
    output = TensorInfo((70,), dtype, quantization=Quantization(scale, 5))
    compiled = tvm_ops.kernel(operator, info, axes=[0], keepdims=0, output=output)
    assert_close(compiled(x), quantized(reference(dequantized(x, info.quantization), 0), output))
    assert kernels(compiled.model) == ["Reduction"]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_concat_requantizes_on_the_way(dtype):
    parts = [full_range(dtype, 9, 33), full_range(dtype, 9, 70)]
    infos = [TensorInfo(x.shape, dtype, quantization=Quantization(s, 3)) for x, s in zip(parts, (0.5, 0.125))]
    output = TensorInfo((9, 103), dtype, padding=[(1, 1), (0, 0)], quantization=Quantization(0.25, 11))
    real = np.concatenate([dequantized(x, info.quantization) for x, info in zip(parts, infos)], 1)
    compiled = tvm_ops.kernel("Concat", *infos, axis=1, output=output)
    assert_close(compiled(*parts), np.pad(quantized(real, output), output.padding, constant_values=11))
    assert len(kernels(compiled.model)) == 4  # One for each part and each border.


def test_a_border_holds_each_channels_zero_point():
    output = TensorInfo((2, 3), "int8", padding=[(1, 0), (0, 1)], quantization=Quantization([1, 2], [5, -5], 0))
    got = tvm_ops.kernel("Identity", TensorInfo((2, 3), "float32"), output=output)(np.full((2, 3), 4, "float32"))
    assert got.tolist() == [[0, 0, 0, 0], [9, 9, 9, 5], [-3, -3, -3, -5]]


MATRIX = TensorInfo((4, 6), "float32")


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        (["ArgMax", MATRIX], {"axis": 2}, "axis 2 is out of range"),
        (["ArgMax", MATRIX], {"axes": 1}, "attribute 'axes'"),
        (["ArgMax", MATRIX], {"axis": object()}, "an attribute of ArgMax"),
        (["ArgMax", MATRIX], {"output": MATRIX}, r"gives int64\[1, 6\]"),
        (["ArgMax", MATRIX.replace(dtype="bool")], {}, "does not take"),
        (["ArgMax", MATRIX.replace(dtype="text")], {}, "element type 'text'"),
        (["ArgMax", MATRIX.replace(shape=(-1, 6))], {}, "negative size"),
        (["ArgMax", MATRIX.replace(dtype="uint8", quantization=Quantization(1, 256))], {}, "range of uint8"),
        (["MatMul", MATRIX, MATRIX], {}, "differ"),
        (["Largest", MATRIX], {}, "Largest"),
        ([MATRIX], {}, "must be a name"),
        (["ArgMax", MATRIX.replace(dtype="int8", quantization=Quantization([1, 2], axis=2))], {}, "along axis 2"),
    ],
)
def test_validation_agrees_with_building(arguments, options, complaint, monkeypatch):
    monkeypatch.delattr(KernelBuilder, "start")
    assert tvm_ops.validate_kernel("ArgMax", MATRIX, axis=1) == []
    (refusal,) = tvm_ops.validate_kernel(*arguments, **options)
    with pytest.raises(tvm_ops.Error, match=complaint) as raised:
        tvm_ops.kernel(*arguments, **options)
    assert refusal.reason in str(raised.value)
