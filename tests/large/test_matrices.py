import numpy as np
import pytest

from tests.large import check_large
from tests.support import floats, ints, with_onnx_reference

X, W = floats(203, 131), floats(131, 157)
ZERO, LOWEST = np.float32(0), np.float32(-np.inf)


def whole(low, high, *shape, dtype="int64"):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def test_gemm_scales_its_product_and_its_column_apart():
    body = "y = Gemm<alpha=-0.25, beta=1.5, transA=1, transB=1>(x, w, column)"
    check_large("MatMul", body, {"x": X}, w=floats(157, 203), column=floats(131, 1))


def test_a_transpose_that_moves_nothing_before_a_square_product():
    check_large("MatMul", "t = Transpose<perm=[0,1]>(x) y = MatMul(t, w)", {"x": floats(131, 131)}, w=W)


@pytest.mark.parametrize("activation", ["Softplus", "Sigmoid", "Tanh", "Elu"])
def test_an_activation_of_large_products_stays_finite(activation):
    """The products are whole numbers, and so exact."""
    x, w = whole(-9, 10, 203, 131, dtype="float32"), whole(-9, 10, 131, 157, dtype="float32")
    check_large("MatMul", f"p = MatMul(x, w) y = {activation}(p)", {"x": x}, w=w)


def test_nan_passes_through_what_follows_a_product():
    x, z = X.copy(), floats(203, 157)
    x[202, 130] = z[7, 156] = z[100, 0] = np.nan
    body = "p = MatMul(x, w) r = Relu(p) a = Min(z, r) y = Max(a, p)"
    check_large("MatMul", body, {"x": x, "z": z}, w=W)


def test_a_long_product_in_float16_sums_in_float32():
    x, w = np.ones((37, 4100), np.float16), np.resize(np.float16([1, 0.25, -0.5]), (4100, 51))
    check_large("MatMul", "y = MatMul(x, w)", {"x": x}, w=w, tolerance=0)


def test_zeros_in_a_reshape_of_a_product():
    body = "p = MatMul(x, w) y = Reshape(p, copied) z = Reshape<allowzero=1>(none, literal)"
    inputs = {"x": X.reshape(7, 29, 131), "none": floats(300, 0)}
    check_large("MatMul", body, inputs, "y, z", w=W, copied=ints(0, -1), literal=ints(0, 7))


def test_attention_with_an_empty_cache_and_rows_that_are_all_masked():
    keep = np.tri(131, dtype=bool)
    keep[[0, 64, 130]] = False
    inputs = {name: floats(1, 3, 131, 40, seed=seed) for seed, name in enumerate("qkv")}
    body = """all = Concat<axis=-2>(past, k) t = Transpose<perm=[0,1,3,2]>(all) s = MatMul(q, t)
              m = Where(keep, s, lowest) p = Softmax(m) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)"""
    check_large("Attention", body, inputs | {"past": floats(1, 3, 0, 40), "keep": keep}, lowest=LOWEST, zero=ZERO)


def test_a_loop_of_products_stops_on_its_condition():
    body = """y = Loop(trips, go, x) <body = b (int64 i, bool c, float[203,131] v) => (bool d, float[203,131] u) {
                  u = MatMul(v, w) d = Less(i, two) }>"""
    constants = {"trips": np.int64(50), "go": np.array(True), "two": np.int64(2), "w": floats(131, 131) / 12}
    check_large("MatMul", body, {"x": X}, **constants)


def test_a_gru_that_resets_after_its_product():
    weights = {"w": floats(1, 393, 67) / 8, "r": floats(1, 393, 131) / 12, "b": floats(1, 786)}
    body = "y, h = GRU<hidden_size=131, linear_before_reset=1>(x, w, r, b)"
    check_large("MatMul", body, {"x": floats(5, 19, 67)}, "y, h", **weights)


@pytest.mark.parametrize("node", ["Gather<axis=1>(x, few)", "GatherElements<axis=1>(x, many)", "GatherND(x, pairs)"])
def test_negative_indices(node):
    indices = {
        "few": whole(-131, 131, 29, 37),
        "many": whole(-131, 131, 203, 1001),
        "pairs": whole(-131, 131, 200_003, 2),
    }
    check_large("Elementwise", f"y = {node}", {"x": X, **indices})


def test_a_scatter_adds_at_repeated_indices():
    inputs = {"x": X, "i": whole(-9, 9, 203, 131), "j": whole(-203, 203, 301, 1), "rows": floats(301, 157)}
    body = """p = MatMul(x, w) a = ScatterElements<axis=1, reduction="add">(p, i, x)
              b = ScatterND<reduction="add">(p, j, rows)"""
    check_large("MatMul", body, inputs, "a, b, p", w=W)


def test_int64_keeps_its_bits_and_divides_towards_zero():
    inputs = {"x": whole(-(2**62), 2**62, 100_003), "d": whole(-9, 9, 100_003) | 1}
    body = "a = Div(x, d) b = Div(x, eight) n = Add(x, d) c = Greater(n, x) e = Abs(x)"
    check_large("Elementwise", body, inputs, "a, b, c, e", eight=np.int64(8))


def test_powers_of_negative_bases():
    inputs = {"x": -1 - np.abs(floats(100_003)) / 4, "e": whole(-3, 6, 100_003, dtype="float32")}
    check_large("Elementwise", "a = Pow(x, e) b = Pow(x, three)", inputs, "a, b", three=np.float32(3))


def test_each_cast_of_a_chain_takes_effect():
    x = np.resize(np.float32([0.5, -0.0, -1.25, 256, 4097, 0, -0.99]), 200_003)
    specials = np.resize(np.float32([np.nan, -0.0, np.inf, 1e-30, 0]), 200_003)
    body = (
        "i = Cast<to=6>(x) b = Cast<to=9>(i) y = Cast<to=1>(b) h = Cast<to=10>(x) z = Cast<to=1>(h) t = Cast<to=9>(s)"
    )
    check_large("Elementwise", body, {"x": x, "s": specials}, "y, z, t", tolerance=0, reference=with_onnx_reference)


def test_an_old_softmax_spans_the_last_axes():
    check_large("Reduction", "a = Softmax(x) b = LogSoftmax<axis=1>(x)", {"x": floats(67, 33, 35)}, "a, b", opset=11)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_maximum_of_minus_infinities(axis):
    x = floats(403, 331) - 9
    x[[0, 402]] = x[:, [5, 330]] = -np.inf
    check_large("Reduction", "y = ReduceMax(x, axes)", {"x": x}, axes=ints(axis))


@pytest.mark.parametrize("last", [0, 1])
def test_ties_in_a_search(last):
    body = f"a = ArgMax<axis=1, select_last_index={last}>(x) b = ArgMin<axis=0, select_last_index={last}>(x)"
    check_large("Reduction", body, {"x": whole(0, 200, 203, 1031, dtype="float32")}, "a, b")


def test_no_axes_are_all_or_none():
    body = "a = ReduceSum(x, none) b = ReduceSum<noop_with_empty_axes=1>(x, none)"
    check_large("Reduction", body, {"x": whole(-9, 12, 1003, 331, dtype="float32")}, "a, b", none=ints(), tolerance=0)


def test_a_small_variance_on_a_large_mean():
    """Each row's mean is a float32, so the reference can be the norm of what is left without it."""
    half = whole(-4, 5, 203, 385, dtype="float32")
    x = np.concatenate([half, -half], 1)

    def without_the_mean(model, _):
        return with_onnx_reference(model, {"x": x})

    constants = {"s": floats(770), "b": floats(770, seed=1)}
    check_large(
        "Reduction", "y = LayerNormalization(x, s, b)", {"x": x + 8192}, reference=without_the_mean, **constants
    )


def test_a_mean_in_float16_whose_sum_is_out_of_range():
    x = whole(300, 500, 2, 67, 32, 32, dtype="float16")
    check_large("Reduction", "a = ReduceMean(x, axes) b = GlobalAveragePool(x)", {"x": x}, "a, b", axes=ints(2, 3))
