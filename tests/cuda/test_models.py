"""Whole graphs on the GPU, or on the emulator where there is none."""

import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, kernels, make_model, with_onnx_reference

CNN = """
    a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem, bias) b = Relu(a)
    c = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b)
    d = Conv<pads=[1,1,1,1], group=16>(c, depthwise) e = HardSwish(d)
    f = Conv(e, pointwise) g = Add(f, c) h = Concat<axis=1>(g, e)
    i = GlobalAveragePool(h) j = Flatten(i) k = Gemm<transB=1>(j, head) y = Softmax(k)
"""


def cnn(**options):
    shapes = {"stem": (16, 3, 3, 3), "bias": (16,), "depthwise": (16, 1, 3, 3), "pointwise": (16, 16, 1, 1)}
    weights = {name: floats(*shape) / 4 for name, shape in {**shapes, "head": (10, 32)}.items()}
    return make_model(CNN, {"x": floats(1, 3, 19, 22)}, **weights, **options)


def test_a_small_cnn(gpu):
    compiled = build(model := cnn(), target=gpu)
    for seed in range(3):  # Launched one by one, captured, and replayed.
        assert_matches(compiled, model, {"x": floats(1, 3, 19, 22, seed=seed)})
    assert {"GpuDepthwiseConvolution", "GpuPooling", "GpuReduction"} <= set(kernels(compiled))


def test_a_small_cnn_with_open_sizes(gpu):
    compiled = build(model := cnn(shapes={"x": ["batch", 3, "height", "width"]}), target=gpu)
    small, large = (1, 3, 7, 5), (3, 3, 18, 21)
    for seed, shape in enumerate([small, small, large, small, small, small, large]):
        assert_matches(compiled, model, {"x": floats(*shape, seed=seed)})
    assert compiled({"x": floats(0, 3, 8, 8)})["y"].shape == (0, 10)


@pytest.mark.parametrize("shape", [(1, 70001), (70001, 3), (2000, 40), (5, 3000), (0, 9)], ids=str)
def test_rows_of_each_kind_of_team(gpu, shape):
    body = """y = ReduceSum(x, last) a = ArgMax<axis=1>(x) s = Softmax(x) r = ReduceMean(x, last)
              p = Mul(x, x) z = ReduceSum(p, first)"""
    x = floats(*shape).round(1)
    reference = {"reference": with_onnx_reference} if x.size else {}
    x = x.astype(np.float64) if len(x) > 10000 else x  # NumPy adds a column up one element at a time.
    check(body, {"x": x}, "y, a, s, z", target=gpu, last=ints(1), first=ints(0), **reference)


def test_nan_and_infinity_come_out_where_they_belong(gpu):
    x = floats(4, 96)
    x[0, 70], x[1, 3], x[2] = np.nan, np.inf, -np.inf
    body = "y = Sub(x, x) m = ReduceMax(x, last) r = Relu(x) e = Equal(x, x) s = Sigmoid(x)"
    check(body, {"x": x}, "y, m, r, e, s", target=gpu, reference=with_onnx_reference, last=ints(1))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integers_wrap_and_divide_as_the_standard_says(gpu, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, z = (rng.integers(limits.min, limits.max, [5, 8], dtype) | 1 for _ in range(2))
    body = "y = Mul(x, z) s = Add(x, z) m = Mod(x, z) g = Max(x, z)"
    check(body, {"x": x, "z": z}, "y, s, m, g", target=gpu, reference=with_onnx_reference)


def test_vectors_may_start_at_any_element(gpu):
    body = "a = Slice(x, start, end, last) b = Neg(a) c = Abs(odd) y = Concat<axis=1>(c, b)"
    inputs = {"x": floats(6, 19).astype(np.float16), "odd": floats(6, 3).astype(np.float16)}
    check(body, inputs, target=gpu, start=ints(1), end=ints(17), last=ints(1))


def test_sequential_stages_and_sizes_that_depend_on_data(gpu):
    body = """y, i = TopK(x, k) c = CumSum(x, axis) p = Greater(x, c) n = NonZero(p)
              s = ScatterElements<axis=1>(x, i, y) r = Reshape(x, shape) t = Neg(r)"""
    inputs = {"x": floats(2100, 6), "k": ints(4), "shape": ints(3, -1)}
    check(body, inputs, "y, i, c, n, s, t", target=gpu, axis=np.array(1))


def test_a_loop_whose_value_grows(gpu):
    body = """y = Loop(count, , x) <body = step (int64 i, bool go, float[n, 5] so_far) => (bool on, float[m, 5] more) {
                  on = Identity(go) row = ReduceMean(so_far, first) more = Concat<axis=0>(so_far, row) }>"""
    check(body, {"x": floats(2, 5), "count": np.array(9)}, target=gpu, first=ints(0))


def test_bad_elements_are_reported_and_the_model_goes_on(gpu):
    good = {"x": ints(8, 9, 10), "i": ints(2, -1), "d": ints(3, 4)}
    compiled = build(model := make_model("g = Gather(x, i) y = Div(g, d)", good), target=gpu)
    for _ in range(2):
        with pytest.raises(tvm_ops.Error, match="index"):
            compiled(good | {"i": ints(1, 1 << 40)})
        with pytest.raises(tvm_ops.Error, match="zero"):
            compiled(good | {"d": ints(1, 0)})
        assert_matches(compiled, model, good)


def test_random_numbers_are_refused_by_name():
    model = make_model("noise = RandomNormalLike(x) y = Add(x, noise)", {"x": floats(3)})
    with pytest.raises(tvm_ops.Error, match=r"'noise' \(RandomNormalLike\): it draws random numbers"):
        build(model, target="cuda-sm80")
    assert [(each.node, each.operator) for each in tvm_ops.validate(model, "cuda-sm80")] == [
        ("noise", "RandomNormalLike")
    ]
    assert not tvm_ops.validate(model)


def test_a_gpu_shares_its_library_with_no_other_target():
    with pytest.raises(tvm_ops.Error, match="can hold no other target"):
        build(cnn(), target="host,cuda-sm90")
