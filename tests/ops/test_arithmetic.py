import numpy as np
import pytest

import tvm_ops
from tests.support import build, check, ints, make_model, with_onnx_reference


def extremes(dtype):
    facts = np.iinfo(dtype)
    return np.array([facts.min, facts.min + 1, 0, 1, 3, facts.max // 2 + 1, facts.max - 1, facts.max] * 3, dtype)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_around_even_when_fused(dtype):
    body = """
        s = Add(a, b)  grew = Greater(s, a)
        d = Sub(a, b)  shrank = Less(d, a)
        p = Mul(a, two)  halved = Div(p, two)
        t = Add(a, two)  larger = Max(t, a)
    """
    inputs = {"a": extremes(dtype), "b": extremes(dtype)[:, None]}
    check(body, inputs, "grew, shrank, halved, larger", two=np.array(2, dtype), reference=with_onnx_reference)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_negating_the_lowest_integer_wraps(dtype):
    inputs = {"x": extremes(dtype), "d": np.full(24, -1, dtype)}
    results = build(make_model("n = Neg(x) q = Div(x, d) a = Abs(x) r = Mod(x, d)", inputs, "n, q, a, r"))(inputs)
    for got, wanted in zip(results.values(), (-inputs["x"], -inputs["x"], abs(inputs["x"]), 0), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_integer_powers_are_exact():
    base, exponent = ints(3, 7, -3, 2, 0, -1, -1, 1, 5, -1), ints(39, 22, 39, 62, 0, -3, -4, -9, -1, 2**40 + 1)
    inputs = {"x": base, "n": exponent}
    model = build(make_model("y = Pow(x, n)", inputs))
    assert model(inputs)["y"].tolist() == [3**39, 7**22, -(3**39), 2**62, 1, -1, 1, 1, 0, -1]
    with pytest.raises(tvm_ops.Error, match="too large"):
        model({"x": base * 2, "n": exponent})
    with pytest.raises(tvm_ops.Error, match="no negative power"):
        model({"x": base * 0, "n": exponent})


def test_a_default_attribute_is_a_float32_even_in_float64():
    x = np.array([-1.0, 2.0])
    got = build(make_model("y = LeakyRelu(x)", {"x": x}))({"x": x})["y"]
    assert got.tolist() == [-float(np.float32(0.01)), 2.0]
