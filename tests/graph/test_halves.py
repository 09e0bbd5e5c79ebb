"""float16 and bfloat16 models, against the float32 results of the same rounded weights."""

import ml_dtypes
import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, build, floats, kernels, make_model, optimized, with_onnxruntime

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def check(folder, dtype, body, inputs, roundings, **weights):
    """Return the artifact's path and the model."""

    def converted(arrays, *types):
        for each in types:
            arrays = {name: v if v.dtype == "int64" else np.asarray(v).astype(each) for name, v in arrays.items()}
        return arrays

    wide_inputs = converted(inputs, dtype, "float32")
    wide = make_model(body, wide_inputs, opset=23, **converted(weights, dtype, "float32"))
    model = make_model(body, converted(inputs, dtype), opset=23, **converted(weights, dtype))
    path = tvm_ops.compile(model, folder / "model.so")
    got = tvm_ops.load(path)(converted(inputs, dtype))["y"]
    assert got.dtype == dtype
    tolerance = roundings * float(ml_dtypes.finfo(dtype).eps) / 2
    assert_close(got.astype("float32"), with_onnxruntime(wide, wide_inputs)[0], tolerance)
    return path, model


@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("y = MatMul(x, w)", (9, 1024), (1024, 512)),
        ("y = Gemm<transB=1, alpha=0.5>(x, w, b)", (9, 1024), (512, 1024)),
        ("y = Conv(x, w, b)", (1, 1024, 3, 3), (512, 1024, 1, 1)),
        ("y = ConvTranspose<strides=[2,2]>(x, w, b)", (1, 256, 3, 3), (256, 512, 2, 2)),
    ],
)
def test_weights_stay_narrow_and_sums_are_rounded_once(tmp_path, dtype, body, x, w):
    path, _ = check(tmp_path, dtype, body, {"x": floats(*x)}, 1.01, w=floats(*w), b=floats(512))
    assert path.stat().st_size < 2.3 * np.prod(w)


def test_a_convolutional_block_keeps_its_kernels(tmp_path, dtype):
    body = """c = Conv(x, w) n = BatchNormalization(c, s, s, s, s) r = Relu(n)
              d = Conv<group=32, pads=[1,1,1,1]>(r, k) e = Conv(d, v) y = GlobalAveragePool(e)"""
    weights = {"w": floats(32, 3, 3, 3), "s": floats(32) ** 2 + 1, "k": floats(32, 1, 3, 3), "v": floats(20, 32, 1, 1)}
    path, _ = check(tmp_path, dtype, body, {"x": floats(1, 3, 10, 10)}, 3, **weights)
    wanted = ["DirectConvolution", "DepthwiseConvolution", "DirectConvolution", "Reduction"]
    assert [name for name in kernels(tvm_ops.load(path)) if name != "Elementwise"] == wanted


def test_the_standard_attention_is_fused(tmp_path, dtype):
    inputs = {"x": floats(1, 2, 9, 16), "m": floats(9, 9)}
    body = "y = Attention<is_causal=1>(x, x, x, m)"
    assert "Attention" in kernels(tvm_ops.load(check(tmp_path, dtype, body, inputs, 1.01)[0]))


def test_a_transformer_is_recognised(tmp_path, dtype):
    body = """m = ReduceMean(x, last) c = Sub(x, m) q = Mul(c, c) v = ReduceMean(q, last) e = Add(v, epsilon)
              d = Sqrt(e) n = Div(c, d) t = Transpose<perm=[0,2,1]>(n) p = MatMul(n, t) s = Mul(p, scale)
              w = Softmax(s) a = MatMul(w, x) h = Div(a, root) f = Erf(h) g = Add(f, one) i = Mul(a, g)
              y = Mul(i, half)"""
    numbers = {"epsilon": 1e-3, "scale": 0.1, "root": 2**0.5, "one": 1, "half": 0.5}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    _, model = check(tmp_path, dtype, body, {"x": floats(2, 20, 32)}, 4, last=np.array([-1]), **weights)
    assert {"tvm_ops.Standardize", "tvm_ops.Attention", "Gelu"} <= set(optimized(model))


def test_gemm_leaves_out_c_if_beta_is_0(dtype):
    inputs = {"a": np.ones((2, 3), dtype), "c": np.array([np.nan, np.inf], dtype)}
    model = make_model("y = Gemm<beta = 0.0>(a, b, c)", inputs, b=np.ones((3, 2), dtype))
    np.testing.assert_array_equal(build(model)(inputs)["y"], np.full((2, 2), 3))


def test_gemm_transposes_each_matrix_of_a_batch(dtype):
    a = np.arange(8, dtype=dtype).reshape(2, 2, 2)
    model = make_model("y = Gemm<transA = 1>(a, b)", {"a": a}, b=np.eye(2, dtype=dtype))
    np.testing.assert_array_equal(build(model)({"a": a})["y"], a.swapaxes(1, 2))


def test_batch_normalization_with_statistics_for_each_element(dtype):
    if dtype == "bfloat16":
        pytest.skip("the opsets that have `spatial` do not have bfloat16")
    x = np.arange(12, dtype=dtype).reshape(2, 2, 3)
    body = "y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, ones, ones, mean, ones)"
    model = make_model(body, {"x": x}, opset=7, ones=np.ones_like(x[0]), mean=x[1])
    np.testing.assert_array_equal(build(model)({"x": x})["y"], x - x[1] + 1)
