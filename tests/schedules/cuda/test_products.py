"""The GPU's products at each precision, on a GPU or else on the emulator."""

import ml_dtypes
import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, assert_matches, build, floats, ints, kernels, make_model, with_onnx_reference
from tvm_ops import strategy
from tvm_ops.schedules.cuda.products.attention import GpuAttention
from tvm_ops.schedules.cuda.products.matmul import GpuMatMul

# tf32 and fp16 both round each factor to 11 bits.
TOLERANCE = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 2e-3}
each_precision = pytest.mark.parametrize("precision", TOLERANCE)
ATTENTION = "t = Transpose<perm=[0,2,1]>(k) p = MatMul(q, t) s = Mul(p, scale) a = Add(s, m) w = Softmax(a)"


def whole(*shape):
    """Every precision multiplies and adds these exactly."""
    return np.round(3 * floats(*shape))


def knobs(compiled):
    return " ".join(kernel["implementation"] for kernel in compiled.description["kernels"])


@each_precision
def test_every_tile_is_exact(precision, gpu, monkeypatch):
    """Eight products, each with the next tile, and with splits and depths in turn."""
    unforced, used = strategy.choose, []

    def choose(problem):
        if problem.operator != "MatMul":
            return unforced(problem)
        candidates = [*GpuMatMul.candidates(problem)]
        tile = sorted({(each.rows, each.columns) for each in candidates})[len(used)]
        fitting = [each for each in candidates if (each.rows, each.columns) == tile]
        used.append(fitting[len(used) % len(fitting)])
        return strategy.Choice(used[-1], "forced")

    monkeypatch.setattr(strategy, "choose", choose)
    inputs = {f"a{i}": whole(131 - i, 264 + i % 3) for i in range(8)}
    right = {f"b{i}": whole(264 + i % 3, 68 + i) for i in range(8)}
    inputs |= {name: right.pop(name) for name in ("b0", "b3", "b4", "b7")}
    body = " ".join(f"y{i} = MatMul(a{i}, b{i})" for i in range(8))
    model = make_model(body, inputs, ", ".join(f"y{i}" for i in range(8)), **right)
    assert_matches(build(model, target=gpu, precision=precision), model, inputs, tolerance=0)
    assert len(used) == 8
    assert {each.splits > 1 for each in used} == {False, True}


@each_precision
def test_views_and_open_sizes(precision, gpu):
    """The slice is misaligned, and one right-hand matrix is transposed."""
    body = "s = Slice(a, one, far, one) t = Transpose(b) y = MatMul(s, t) z = MatMul(t, y0)"
    shapes = {"a": ["m", "longer"], "b": ["n", "k"], "y0": ["n", "l"]}

    def inputs(m, k, n):
        return {"a": whole(m, k + 1), "b": whole(n, k), "y0": whole(n, 8)}

    model = make_model(body, inputs(1, 1, 1), "y, z", shapes=shapes, one=ints(1), far=ints(1 << 40))
    compiled = build(model, target=gpu, precision=precision)
    for sizes in [(70, 39, 35), (1, 200, 2), (3, 0, 4), (0, 8, 8)]:
        assert_matches(compiled, model, inputs(*sizes), with_onnx_reference, tolerance=0)


@each_precision
def test_convolutions(precision, gpu):
    body = """a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, first) r = Relu(a)
              b = Conv<pads=[2,1,2,1], dilations=[2,1], group=2>(r, second, bias) c = Conv(b, third) y = Add(c, r)"""
    weights = {"first": floats(32, 3, 3, 3), "second": floats(24, 16, 3, 3), "third": floats(32, 24, 1, 1)}
    model = make_model(body, inputs := {"x": floats(2, 3, 13, 11)}, bias=floats(24), **weights)
    compiled = build(model, target=gpu, precision=precision)
    assert_matches(compiled, model, inputs, tolerance=TOLERANCE[precision])
    assert kernels(compiled).count("GpuConvolution") >= 3


def test_a_deep_product_of_one_row_is_split(gpu):
    model = make_model("y = MatMul(x, w)", inputs := {"x": floats(1, 4096)}, w=floats(4096, 64))
    compiled = build(model, target=gpu)
    assert "splits=1)" not in knobs(compiled)
    assert_matches(compiled, model, inputs)


@each_precision
def test_the_factors_are_rounded_as_promised(precision, gpu):
    x = np.array([[1 + 2**-10], [1 + 3 * 2**-12], [99999], [np.nan]], np.float32)
    wanted = {"fp32": x[:, 0], "tf32": [x[0, 0], x[0, 0], 99968, np.nan], "fp16": [x[0, 0], x[0, 0], np.inf, np.nan]}
    model = make_model("y = MatMul(x, w)", {"x": x}, w=np.array([[1, -1]], np.float32))
    np.testing.assert_array_equal(build(model, target=gpu, precision=precision)({"x": x})["y"][:, 0], wanted[precision])


@each_precision
def test_attention_with_masked_keys(precision, gpu):
    """One query sees only late keys, one sees none, and one meets NaN."""
    mask = np.zeros((2, 37, 150), np.float32)
    mask[:, 0, :130], mask[:, 1], mask[:, 2, 70] = -np.inf, -np.inf, np.nan
    inputs = {"q": floats(2, 37, 24), "k": floats(2, 150, 24), "v": floats(2, 150, 40), "m": mask}
    guarded = "n = IsNaN(w2) u = Where(n, zero, w2) z = MatMul(u, v)"
    second = "t2 = Transpose<perm=[0,2,1]>(k) p2 = MatMul(q, t2) a2 = Add(p2, m) w2 = Softmax(a2)"
    body = f"{ATTENTION} y = MatMul(w, v) {second} {guarded}"
    inputs["q"] /= 4
    model = make_model(body, inputs, "y, z", scale=np.float32(0.8), zero=np.float32(0))
    compiled = build(model, target=gpu, precision=precision)
    assert kernels(compiled) == ["GpuAttention"] * 2
    assert_matches(compiled, model, inputs, with_onnx_reference, TOLERANCE[precision])


@each_precision
@pytest.mark.parametrize(("queries", "keys", "head"), [(32, 32, 128), (32, 64, 7), (64, 32, 72), (64, 64, 32)])
def test_every_block_of_attention(queries, keys, head, precision, gpu, monkeypatch):
    """Here the keys lie with a column for each, and all heads share them."""
    forced = GpuAttention(precision, queries, keys)
    monkeypatch.setattr(GpuAttention, "candidates", lambda _: [forced])
    inputs = {"q": floats(2, 70, head) / head**0.5, "k": floats(1, head, 100), "v": floats(1, 100, head)}
    model = make_model("p = MatMul(q, k) w = Softmax(p) y = MatMul(w, v)", inputs)
    compiled = build(model, target=gpu, precision=precision)
    assert knobs(compiled) == repr(forced)
    assert_matches(compiled, model, inputs, tolerance=TOLERANCE[precision])


def transformer(dtype):
    body = """
        n = LayerNormalization(x, gain) q0 = MatMul(n, wq) k0 = MatMul(n, wk) v0 = MatMul(n, wv)
        q1 = Reshape(q0, heads) k1 = Reshape(k0, heads) v1 = Reshape(v0, heads)
        q = Transpose<perm=[0,2,1,3]>(q1) k = Transpose<perm=[0,2,3,1]>(k1) v = Transpose<perm=[0,2,1,3]>(v1)
        p = MatMul(q, k) s = Mul(p, scale) w = Softmax(s) o = MatMul(w, v)
        o1 = Transpose<perm=[0,2,1,3]>(o) o2 = Reshape(o1, flat) o3 = MatMul(o2, wo) r = Add(o3, x)
        h = MatMul(r, up) b = Add(h, bias) g = Gelu(b) d = MatMul(g, down) y = Add(d, r)"""
    weights = {name: floats(48, 48, seed=seed) / 7 for seed, name in enumerate(["wq", "wk", "wv", "wo"])}
    weights |= {"up": floats(48, 80) / 7, "down": floats(80, 48) / 9, "bias": floats(80), "gain": 1 + floats(48) / 9}
    weights = {name: each.astype(np.float16).astype(dtype) for name, each in weights.items()}
    inputs, shapes = {"x": np.zeros((1, 1, 48), dtype)}, {"x": ["batch", "length", 48]}
    sizes = {"heads": ints(0, 0, 3, 16), "flat": ints(0, 0, 48)}
    return make_model(body, inputs, shapes=shapes, scale=dtype(0.25), **sizes, **weights)


@each_precision
def test_transformer(precision, gpu):
    compiled = build(model := transformer(np.float32), target=gpu, precision=precision)
    assert {"GpuAttention", "GpuMatMul"} <= set(kernels(compiled))
    for shape in [(2, 70, 48), (1, 1, 48)]:
        assert_matches(compiled, model, {"x": floats(*shape)}, tolerance=TOLERANCE[precision])


def test_a_float16_model_runs_on_tensor_cores(gpu):
    compiled, x = build(transformer(np.float16), target=gpu), floats(2, 21, 48).astype(np.float16)
    assert knobs(compiled).count("precision=") == knobs(compiled).count("precision='fp16'") >= 7
    (wanted,) = with_onnx_reference(transformer(np.float32), {"x": x.astype(np.float32)})
    assert_close(compiled({"x": x})["y"].astype(np.float32), wanted, 3e-3)


@pytest.mark.parametrize(("dtype", "precision"), [(np.float16, "fp16"), (ml_dtypes.bfloat16, "tf32")])
def test_narrow_factors_lose_nothing(dtype, precision, gpu):
    x, w, bias = whole(33, 72), whole(40, 72), whole(40)
    inputs, weights = {"x": x.astype(dtype)}, {"w": w.astype(dtype), "b": bias.astype(dtype)}
    compiled = build(make_model("y = Gemm<transB=1>(x, w, b)", inputs, **weights), target=gpu)
    assert f"precision='{precision}'" in knobs(compiled)
    assert_close(compiled(inputs)["y"], (x @ w.T + bias).astype(dtype), tolerance=0)


@pytest.mark.parametrize(
    ("target", "precision", "reason"), [("host", "tf32", "is for GPUs"), ("cuda-sm80", "int4", "unknown precision")]
)
def test_a_precision_is_refused_with_a_reason(target, precision, reason):
    with pytest.raises(tvm_ops.Error, match=reason):
        build(make_model("y = Relu(x)", {"x": floats(2)}), target=target, precision=precision)
