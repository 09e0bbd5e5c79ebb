"""Reductions, ArgMax and ArgMin against NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, build, check, floats, guarded, ints, kernels, make_model
from tvm_ops.targets.host import runnable

NUMPY = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceSumSquare": lambda x, axis: np.sum(x * x, axis),
    "ReduceMax": np.max,
    "ReduceMin": np.min,
}
# Short, ragged, and long enough to be cut into parts, along each axis.
SHAPES = [(3, 5, 7), (2, 67, 130), (1, 3, 70001), (1031, 2, 19), (70, 1, 4099), (600, 3, 70)]


def run(body, x, outputs="y", *, is_open=False, threads=2, target="host", **weights):
    model = make_model(body, {"x": x}, outputs, shapes={"x": list("abc")[: x.ndim]} if is_open else None, **weights)
    return build(model, threads, target=target)({"x": guarded(x)})


def last_index(search, x, axis):
    return x.shape[axis] - 1 - search(np.flip(x, axis), axis)


@pytest.mark.parametrize("seed", range(18))
def test_reduction(seed):
    rng, name = np.random.default_rng(seed), list(NUMPY)[seed % 6]
    x = floats(*SHAPES[(seed + seed // 6) % 6]) + 0.25  # A sum that cancels has no correct digits.
    if name == "ReduceProd":
        x = 1 + (x - 0.25) / 1000
    dtypes = ["float32", "float16", "uint8", "int8"] if name in ("ReduceMax", "ReduceMin") else ["float32", "float16"]
    dtype = "float32" if name == "ReduceSumSquare" else dtypes[seed // 3 % len(dtypes)]
    x = (x * 30).astype("int64").astype(dtype) if "int" in dtype else x.astype(dtype)
    axes = tuple(rng.permutation(3)[: rng.integers(1, 4)].tolist())
    options = {"is_open": seed % 4 == 1, "target": runnable()[seed % len(runnable())]}
    got = run(f"y = {name}<keepdims=0>(x, axes)", x, axes=ints(*axes), **options)["y"]
    wanted = np.asarray(NUMPY[name](x.astype("float64"), axes)).astype(dtype)
    assert_close(got, wanted, 1e-3 if dtype == "float16" else 1e-4 if name == "ReduceProd" else 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_search_with_ties(seed):
    dtype = ["float32", "uint8", "int8", "float16", "float64", "int64", ml_dtypes.bfloat16][seed % 7]
    x = (floats(*SHAPES[seed % 6]) * 4).astype("int64").astype(dtype)
    axis = int(np.argmax(x.shape)) if seed < 6 else seed % 3
    body = f"a = ArgMax<axis={axis}, keepdims=0>(x) b = ArgMin<axis={axis}, keepdims=0, select_last_index=1>(x)"
    got = run(body, x, "a, b", is_open=seed % 5 == 2, target=runnable()[seed % len(runnable())])
    assert_close(got["a"], np.argmax(x, axis))
    assert_close(got["b"], last_index(np.argmin, x, axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_and_zeros_are_equal(axis):
    x = floats(20, 100)
    x[0], x[1], x[2], x[3] = -np.inf, np.inf, 0.0, -0.0
    x[2, 0], x[3, 70], x[4, [33, 99]], x[5, 99], x[6, [0, 7]] = -0.0, 0.0, np.nan, -np.nan, [np.inf, np.nan]
    x = np.ascontiguousarray(x if axis else x.T)
    body = f"a = ArgMax<axis={axis}>(x) b = ArgMin<axis={axis}>(x) c = ReduceMax(x, axes) d = ReduceMin(x, axes)"
    got = run(body, x, "a, b, c, d", axes=ints(axis))
    for name, reference in zip("abcd", (np.argmax, np.argmin, np.max, np.min)):
        assert_close(got[name], reference(x, axis, keepdims=True))


@pytest.mark.parametrize("shape", [(1, 1031, 331), (2, 37, 8219)])
def test_wide_rows_from_memory(shape):
    x = np.round(floats(*shape) * 4)
    got = run("a = ReduceSum(x, axes) b = ArgMin<axis=1>(x)", x, "a, b", axes=ints(1))
    assert_close(got["a"], x.sum(1, keepdims=True), 0)
    assert_close(got["b"], x.argmin(1, keepdims=True))


def test_index_past_a_narrow_counter():
    x = np.zeros((2, 65536), np.uint8)
    x[0, -1] = 1
    assert run("y = ArgMax<axis=1, keepdims=0>(x)", x)["y"].tolist() == [65535, 0]


def test_an_empty_axis_has_no_index():
    with pytest.raises(tvm_ops.Error, match="axis 0 is empty"):
        run("y = ArgMax(x)", floats(0, 3), is_open=True)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("shape", [(4_000_037, 1), (250_003, 16)])
def test_long_sums_are_accurate_and_ignore_the_thread_count(shape, is_open):
    x = np.float32(0.1) + floats(*shape) / 1000
    one, three = (run("y = ReduceSum(x, axes)", x, axes=ints(0), is_open=is_open, threads=n)["y"] for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, x.sum(0, "float64", keepdims=True), rtol=1e-6)


@pytest.mark.parametrize(("shape", "is_open"), [((300_001, 1), False), ((50_001, 16), False), ((50_001, 16), True)])
def test_long_rows_with_several_passes(shape, is_open):
    x = floats(*shape)
    weights = np.exp(x.astype("float64"))
    got = run("y = Softmax<axis=0>(x)", x, is_open=is_open)["y"]
    np.testing.assert_allclose(got, weights / weights.sum(0), rtol=2e-6)


def test_elementwise_producers_fuse_into_a_reduction():
    inputs = {"x": floats(5, 300), "z": floats(300, seed=1)}
    compiled = check("d = Sub(x, z) s = Mul(d, d) m = ReduceMean(s, axes) y = Sqrt(m)", inputs, axes=ints(1))
    assert kernels(compiled) == ["Reduction"]


def test_an_anchor_keeps_its_tail_from_a_reduction(tmp_path):
    body = "p = MatMul(x, w) r = Relu(p) h = Cast<to=10>(r) f = Cast<to=1>(h) y = ReduceSum(f, axes)"
    model = make_model(body, {"x": floats(5, 30)}, w=floats(30, 40), axes=ints(1))
    build(model, dump_ir=tmp_path)
    assert re.findall(r"= \[(.*?)\]", (tmp_path / "groups.txt").read_text()) == ["MatMul Relu Cast", "Cast ReduceSum"]


@pytest.mark.parametrize("is_open", [False, True])
def test_means_over_an_empty_axis(is_open):
    inputs = {"x": floats(1, 2, 0), "theta": floats(1, 2, 3)}
    body = """a = ReduceMean(x, last) b = GlobalAveragePool(x) c = LayerNormalization(x, none)
              d = InstanceNormalization(x, two, two) e = GroupNormalization<num_groups=1>(x, two, two)
              f = RMSNormalization(x, none) g = AffineGrid(theta, size)"""
    constants = {"last": ints(2), "none": floats(0), "two": floats(2), "size": ints(1, 1, 0, 3)}
    shapes = {"x": [1, 2, "length"]} if is_open else None
    model = make_model(body, inputs, "a, b, c, d, e, f, g", opset=23, shapes=shapes, **constants)
    a, b, *empty = build(model)(inputs).values()
    np.testing.assert_array_equal([a, b], np.full((2, 1, 2, 1), np.nan))
    assert [each.shape for each in empty] == [(1, 2, 0)] * 4 + [(1, 0, 3, 2)]
