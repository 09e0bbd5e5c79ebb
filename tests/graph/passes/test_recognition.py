"""Each pattern in the forms that exporters write, and in near misses that must be left alone."""

import numpy as np
import pytest

from tests.support import assert_matches, build, check, floats, make_model, optimized

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "six": 6,
    "zero": 0,
    "sixth": 1 / 6,
    "eps": 1e-5,
    "low": -np.inf,
    "root2": 2**0.5,
    "inverse_root2": 0.5**0.5,
    "almost": 1.414,
    "cubic": 0.044715,
    "outer": 0.7978845608,
}


def rewritten(body, inputs, outputs="y", opset=13, **weights):
    """The operators that remain, once the results have been checked."""
    constants = {name: np.float32(value) for name, value in NUMBERS.items() if name in body}
    model = make_model(body, inputs, outputs, opset=opset, **constants, **weights)
    assert_matches(build(model), model, inputs)
    return [name.removeprefix("tvm_ops.") for name in optimized(model)]


X = {"x": 3 * floats(2, 5, 24)}
ERF = "d = Div(x, root2) e = Erf(d) g = Add(e, one)"
TANH = "s = Mul(u, outer) t = Tanh(s) g = Add(one, t) h = Mul(half, x) y = Mul(h, g)"


@pytest.mark.parametrize(
    ("body", "activation"),
    [
        (f"{ERF} p = Mul(x, g) y = Mul(p, half)", "Gelu"),
        (f"{ERF} h = Mul(g, half) y = Mul(x, h)", "Gelu"),
        ("d = Mul(inverse_root2, x) e = Erf(d) g = Add(one, e) h = Mul(x, half) y = Mul(h, g)", "Gelu"),
        (f"p = Pow(x, three) c = Mul(p, cubic) u = Add(x, c) {TANH}", "Gelu"),
        (f"p = Mul(x, cubic) c = Mul(p, x) a = Add(c, one) u = Mul(x, a) {TANH}", "Gelu"),
        ("s = Sigmoid(x) y = Mul(s, x)", "Swish"),
        ("m = Mul(x, root2) s = Sigmoid(m) y = Mul(x, s)", "Swish"),
        ("h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)", "HardSwish"),
        ("a = Add(x, three) c = Clip(a, zero, six) d = Div(c, six) y = Mul(x, d)", "HardSwish"),
        ("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Mul(m, sixth)", "HardSwish"),
    ],
)
def test_activations(body, activation):
    assert rewritten(body, X) == [activation]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("d = Div(x, almost) e = Erf(d) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)", "y"),
        (f"{ERF} p = Mul(x, g) y = Mul(p, half)", "y, e"),
        ("s = Sigmoid(x) y = Mul(s, x) z = Neg(s)", "y, z"),
        ("n = Neg(x) s = Sigmoid(n) y = Mul(s, x)", "y"),
        ("h = HardSigmoid(x) y = Mul(x, h)", "y"),
        ("m = Mul(x, wide) s = Sigmoid(m) y = Mul(x, s)", "y"),
    ],
)
def test_near_misses_of_activations(body, outputs):
    assert not {"Gelu", "Swish", "HardSwish"} & set(rewritten(body, X, outputs, wide=np.ones((1, 1, 1, 1), "f")))


CENTERED = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)"
DEVIATION = "v = ReduceMean<axes=[2]>(q) e = Add(v, eps) r = Sqrt(e)"


@pytest.mark.parametrize(
    "body",
    [
        f"{CENTERED} q = Pow(d, two) {DEVIATION} y = Div(d, r)",
        f"{CENTERED} q = Mul(d, d) {DEVIATION} again = Sub(x, m) y = Div(again, r)",
        f"{CENTERED} q = Mul(d, d) {DEVIATION} i = Reciprocal(r) y = Mul(i, d)",
    ],
)
def test_layer_norm(body):
    assert rewritten(body, X, opset=11) == ["Standardize"]


def test_layer_norm_over_two_different_axes_is_not_one():
    body = f"m = ReduceMean<axes=[1]>(x) d = Sub(x, m) q = Mul(d, d) {DEVIATION} y = Div(d, r)"
    assert "Standardize" not in rewritten(body, X)


KEEP = np.tril(np.ones((7, 9), bool), -1)  # The first query sees no key.
QKV = {name: floats(2, 3, rows, 8, seed=seed) for seed, (name, rows) in enumerate((("q", 7), ("k", 9), ("v", 9)))}
KEYS = "t = Transpose<perm=[0,1,3,2]>(k)"
GUARD = "n = IsNaN(w) g = Where(n, zero, w) y = MatMul(g, v)"


@pytest.mark.parametrize(
    "body",
    [
        f"{KEYS} p = MatMul(q, t) s = Div(p, three) a = Add(s, mask) w = Softmax(a) y = MatMul(w, v)",
        f"{KEYS} a = Mul(q, half) b = Mul(t, half) p = MatMul(a, b) s = Add(mask, p) w = Softmax(s) {GUARD}",
        f"{KEYS} p = MatMul(q, t) s = Where(keep, p, low) w = Softmax(s) {GUARD}",
        f"{KEYS} p = MatMul(q, t) s = Where(keep, p, low) w = Softmax(s) y = MatMul(w, v)",
        f"{KEYS} p = MatMul(q, t) s = Where(keep, two, p) a = Add(s, mask) w = Softmax<axis=3>(a) y = MatMul(w, v)",
    ],
)
def test_attention(body):
    assert rewritten(body, QKV, mask=floats(2, 1, 1, 9), keep=KEEP) == ["Transpose", "Attention"]


@pytest.mark.parametrize(
    ("body", "outputs", "opset"),
    [
        (f"{KEYS} p = MatMul(q, t) w = Softmax<axis=2>(p) y = MatMul(w, v)", "y", 13),
        (f"{KEYS} p = MatMul(q, t) w = Softmax(p) y = MatMul(w, v)", "y", 11),
        (f"{KEYS} p = MatMul(q, t) w = Softmax(p) y = MatMul(w, v)", "y, w", 13),
        (f"{KEYS} p = MatMul(q, t) a = Add(p, mask) w = Softmax(a) y = MatMul(w, v)", "y", 13),
    ],
)
def test_near_misses_of_attention(body, outputs, opset):
    assert "Attention" not in rewritten(body, QKV, outputs, opset, mask=floats(4, 1, 1, 1, 9))


IMAGE = {"x": floats(1, 4, 6, 6)}
CONV = {"w": floats(6, 4, 1, 1), "scale": floats(6), "shift": floats(6, seed=1), "var": 1 + floats(6, seed=2) ** 2}


def test_batch_norm_and_scales_fold_into_a_convolution():
    body = "c = Conv(x, w) b = BatchNormalization(c, scale, shift, scale, var) m = Mul(b, half) y = Add(each, m)"
    assert rewritten(body, IMAGE, **CONV, each=floats(6, 1, 1)) == ["Transpose", "Conv", "Transpose"]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("c = Conv(x, w) y = Mul(c, scale)", "y"),
        ("c = Conv(x, w) y = Mul(c, half)", "y, c"),
        ("c = Conv(x, w) y = Mul(c, low)", "y"),
    ],
)
def test_a_factor_along_the_width_shared_or_infinite_stays(body, outputs):
    assert "Mul" in rewritten(body, IMAGE, outputs, **CONV)


def test_channels_stay_last_between_convolutions():
    body = """a = Conv(x, w) r = PRelu(a, each) p = MaxPool<kernel_shape=[1,1]>(r) s = GlobalAveragePool(p)
              m = Mul(p, s) c = Concat<axis=1>(m, a) u, v, z = Split<axis=1>(c) n = Softmax<axis=1>(v) y = Conv(n, w)"""
    assert rewritten(body, IMAGE, **CONV, each=floats(6, 1, 1)).count("Transpose") == 2


def test_a_fixed_mask_may_broadcast_an_open_count_of_queries():
    constants = {"k": floats(9, 3), "mask": floats(2, 3), "v": floats(3, 12)}
    body = "p = MatMul(x, k) s = Add(mask, p) w = Softmax(s) y = MatMul(w, v)"
    check(body, {"x": floats(1, 9)}, shapes={"x": ["rows", 9]}, **constants)
