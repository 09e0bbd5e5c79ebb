import numpy as np
import pytest

from tests.support import assert_close, assert_matches, build, check, floats, kernels, make_model, with_onnx_reference

AXES = {"first": np.int64(0), "middle": np.int32(1), "last": np.int64(-1)}


def test_each_axis_and_direction_at_any_size():
    body = """
        a = CumSum(x, first)
        b = CumSum<reverse=1>(x, middle)
        c = CumSum<exclusive=1>(x, last)
        d = CumSum<exclusive=1, reverse=1>(x, last)
    """
    model = make_model(body, {"x": floats(1, 1, 1)}, "a, b, c, d", shapes={"x": ["i", "j", "k"]}, **AXES)
    compiled = build(model)
    for shape in [(1, 1, 1), (3, 5, 7), (40, 3, 300), (0, 2, 3), (2, 0, 3), (2, 3, 0)]:
        assert_matches(compiled, model, {"x": floats(*shape)})


def test_integer_products_wrap():
    x = np.random.default_rng(0).integers(-99, 99, (3, 40), np.int32) | 1
    check("y = CumProd(x, last)", {"x": x}, opset=26, reference=lambda *_: [np.cumprod(x, -1, np.int32)], **AXES)


def test_float16_accumulates_in_float32():
    x = np.ones(5000, np.float16)
    wanted = np.arange(1, 5001).astype(np.float16)
    check("y = CumSum(x, last)", {"x": x}, reference=lambda *_: [wanted], tolerance=0, **AXES)


def test_views_are_read_and_written_in_place():
    body = "p, q = Split<axis=1, num_outputs=2>(x) a = CumSum(p, last) b = CumSum(q, first) y = Concat<axis=1>(b, a)"
    assert kernels(check(body, {"x": floats(5, 12)}, **AXES)) == ["sequential"] * 2


def test_a_tail_and_constant_operands():
    body = "a = CumSum(x, last) b = CumSum(w, first) y = Mul(a, b)"
    check(body, {"x": floats(30, 9)}, w=floats(30, 9, seed=1), reference=with_onnx_reference, **AXES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_cum_sum_exp_is_stable(dtype):
    compiled = build(make_model("y = LogCumSumExp(x)", {"x": np.zeros(1, dtype)}, opset=29, shapes={"x": ["n"]}))
    specials = [[-np.inf, -np.inf, 1, np.inf, np.inf, 2, np.nan, np.inf], [np.nan, 1], [1, -np.inf, 2]]
    for x in [*specials, np.zeros(200_000), floats(500) * 300]:
        with np.errstate(invalid="ignore"):
            wanted = np.logaddexp.accumulate(np.array(x, np.float64)).astype(dtype)
        assert_close(compiled({"x": np.array(x, dtype)})["y"], wanted, 1e-6)
