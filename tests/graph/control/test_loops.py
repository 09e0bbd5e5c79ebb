import resource

import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, assert_matches, build, floats, ints, make_model

TRUE = np.array(True)


def run(body, outputs, x, counts, **options):
    """Compare for each trip count `n`."""
    model = make_model(body, {"x": x, "n": np.array(0)}, outputs, go=TRUE, **options)
    compiled = build(model)
    for count in counts:
        assert_matches(compiled, model, {"x": x, "n": np.array(count)})
    return compiled


def test_carried_values_that_swap_stay_and_change_shape():
    body = """a, b, c, d, e = Loop(n, go, x, w, x, x, x) <body = b (int64 i, bool k, a0, b0, c0, d0, e0)
        => (bool k1, a1, b1, c1, d1, e1) {
            k1 = Identity(k) a1 = Identity(b0) b1 = Transpose(a0) c1 = Identity(c0)
            s = ReduceMean(d0, zero) d1 = Concat<axis=0>(d0, s, x) e1 = Concat<axis=1>(x, e0) }>"""
    run(body, "a, b, c, d, e", floats(2, 3), (3, 0, -1, 1, 400), w=floats(4, 1), zero=ints(0))


def test_scan_outputs_of_a_loop_that_stops_on_data():
    body = """y, all, counts = Loop(n, go, x) <body = b (int64 i, bool k, float[2] v)
        => (bool k1, u, float[2] r, int64 j) {
        u = Add(v, x) r = Neg(v) j = Identity(i) t = ReduceSum<keepdims=0>(u) k1 = Less(t, limit) }>"""
    x = np.array([1, 2], np.float32)
    run(body, "y, all, counts", x, (2, 0, 5000, np.iinfo(np.int64).max), limit=np.float32(9000))


def test_nested_loops_whose_trip_counts_and_slices_follow_the_counter():
    body = """y = Loop(n, go, x) <body = outer (int64 i, bool k, v) => (bool k1, u) {
        k1 = Identity(k) at = Unsqueeze(i, zero) end = Add(at, one) rows = Slice(w, at, end)
        u = Loop(i, go, v) <body = inner (int64 j, bool l, p) => (bool l1, q) {
            l1 = Identity(l) m = Gather(matrices, j) t = MatMul(p, m) s = Add(t, rows) q = Tanh(s) }> }>"""
    weights = {"w": floats(5, 3), "matrices": floats(5, 3, 3) / 2, "zero": ints(0), "one": ints(1)}
    run(body, "y", floats(2, 3), (0, 1, 5), shapes={"x": ("rows", 3)}, **weights)


def test_a_scan_output_whose_shape_only_the_body_knows():
    body = """y = Loop(n, go) <body = b (int64 i, bool k) => (bool k1, float[?] r) {
        k1 = Identity(k) end = Gather(ends, i) r = Slice(x, zero, end) }>"""
    compiled = run(body, "y", floats(5), (1, 2), ends=ints(3, 3, 4).reshape(3, 1), zero=ints(0))
    with pytest.raises(tvm_ops.Error, match="differ in shape"):
        compiled({"x": floats(5), "n": np.array(3)})


def test_memory_does_not_grow_with_the_iterations():
    body = """y = Loop(n, go, x) <body = b (int64 i, bool k, v) => (bool k1, u) {
        k1 = Identity(k) t = Softmax(v) u = Add(t, x) }>"""
    compiled = run(body, "y", floats(4096), (3,))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    compiled({"x": floats(4096), "n": np.array(3000)})
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 200


@pytest.mark.parametrize("seed", range(3))
def test_scan_axes_and_directions(seed):
    random = np.random.default_rng(seed)
    axis, result_axis = random.integers(-3, 3, 2).tolist()
    backward = random.integers(0, 2, 3).tolist()
    body = f"""s, y = Scan(start, x, x) <num_scan_inputs=2, scan_input_axes=[{axis}, {axis}],
        scan_input_directions={backward[:2]}, scan_output_axes=[{result_axis}], scan_output_directions={backward[2:]},
        body = b (s0, p, q) => (s1, r) {{ t = Add(s0, p) s1 = Tanh(t) r = Sub(s1, q) }}>"""
    shapes = {"x": ("a", "b", "c"), "start": ("d", "e")}
    model = make_model(body, {"x": floats(1, 1, 1), "start": floats(1, 1)}, "s, y", shapes=shapes)
    compiled = build(model)
    for shape in ((2, 3, 4), (5, 1, 17)):
        assert_matches(compiled, model, {"x": floats(*shape), "start": floats(*np.delete(shape, axis))})


def test_scan_over_weights_and_over_nothing():
    body = "y, all = Scan(x, w) <num_scan_inputs=1, body = b (v, m) => (u, r) { u = MatMul(v, m) r = Neg(u) }>"
    x, w = floats(5, 32), floats(3, 32, 32)
    assert_close(build(make_model(body, {"x": x}, w=w))({"x": x})["y"], x @ w[0] @ w[1] @ w[2])
    compiled = build(make_model(body, {"x": x, "w": w}, "y, all", shapes={"w": ("n", 32, 32)}))
    results = compiled({"x": x, "w": w[:0]})
    assert_close(results["y"], x)
    assert results["all"].shape == (0, 5, 32)


@pytest.mark.parametrize(
    ("loop", "complaint"),
    [
        ("Loop(n, go, x) <body = b (i, k, v) => (k1, u) { k1 = Identity(k) u = Unsqueeze(v, zero) }>", "rank"),
        ('Loop("", go, x) <body = b (i, k, v) => (k1, u) { k1 = Identity(k) u = Neg(v) }>', "never ends"),
        ("Loop(n, go, x) <body = b (i, k) => (k1, u) { k1 = Identity(k) u = Neg(x) }>", "2 inputs"),
        ("Loop(n, go, x) <body = b (i, k, v) => (k1, u) { k1 = Neg(v) u = Neg(v) }>", "condition"),
    ],
)
def test_invalid_loops(loop, complaint):
    with pytest.raises(tvm_ops.Error, match=complaint):
        build(make_model(f"y = {loop}", {"x": floats(2), "n": np.array(1)}, go=TRUE, zero=ints(0)))


def test_a_first_condition_that_comes_from_data():
    body = "y = Loop(n, go) <body = b (int64 i, bool k) => (bool k1, int64 j) { k1 = Identity(k) j = Neg(i) }>"
    model = make_model(body, {"n": np.array(0), "go": TRUE})
    compiled = build(model)
    for go in (True, False):
        assert_matches(compiled, model, {"n": np.array(3), "go": np.array(go)})
