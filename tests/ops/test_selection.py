import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, make_model, with_onnx_reference


def few_values(rng, shape, dtype=np.float32):
    """With many ties and many zeros."""
    return rng.integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(("axis", "largest"), [(0, 1), (1, 0), (-1, 1)])
def test_top_k_of_any_size_and_k(axis, largest):
    body = f"y, i = TopK<axis={axis}, largest={largest}>(x, k)"
    model = make_model(body, {"x": floats(1, 1), "k": ints(1)}, "y, i", shapes={"x": ["a", "b"]})
    compiled, rng = build(model), np.random.default_rng(0)
    for shape in rng.integers(1, 70, (15, 2)):
        for x in (few_values(rng, shape), floats(*shape)):
            assert_matches(compiled, model, {"x": x, "k": ints(rng.integers(0, shape[axis] + 1))})
    assert compiled({"x": floats(0, 0), "k": ints(0)})["i"].shape == (0, 0)
    for k in (-1, 4, 1 << 62):
        with pytest.raises(tvm_ops.Error, match="TopK"):
            compiled({"x": floats(3, 3), "k": ints(k)})


@pytest.mark.parametrize(
    "x",
    [
        *(np.array([0.0, np.nan, -np.inf, -0.0, np.inf, -np.nan, -1, 0.0], t) for t in ("f2", "f4", "f8")),
        np.uint64([1 << 63, 0, (1 << 64) - 1, 5]),
        ints(-(1 << 63), (1 << 63) - 1, 0, -(1 << 63)),
        np.int8([-128, 127, 0, 127]),
    ],
    ids=lambda x: str(x.dtype),
)
def test_top_k_orders_extremes_and_puts_nan_above_all(x):
    body = "a, i = TopK(x, k) b, j = TopK<largest=0>(x, k)"
    check(body, {"x": x}, "a, i, b, j", reference=with_onnx_reference, tolerance=0, k=ints(len(x)))


def test_top_k_with_k_as_an_attribute_and_one_output_used():
    check("v, i = TopK<k=3>(x) y = Neg(v) w, z = TopK<k=1, axis=0>(x)", {"x": floats(4, 9)}, "y, z", opset=9)


@pytest.mark.parametrize("dtype", ["float32", "bool", "int64"])
def test_non_zero_and_compress_at_any_size(dtype):
    body = "y = NonZero(x) rows = Compress<axis=-1>(x, c) flat = Compress(x, c)"
    inputs = {"x": np.zeros((1, 1, 1), dtype), "c": np.zeros(1, bool)}
    model = make_model(body, inputs, "y, rows, flat", shapes={"x": ["a", "b", "c"], "c": ["n"]})
    compiled, rng = build(model), np.random.default_rng(0)
    for shape in [(0, 2, 2), (2, 2, 0), *rng.integers(1, 9, (12, 3))]:
        condition = few_values(rng, rng.integers(shape[-1] + 1) if all(shape) else 0, bool)
        assert_matches(compiled, model, {"x": few_values(rng, shape, dtype), "c": condition}, with_onnx_reference)


def test_non_zero_counts_nan_and_not_negative_zero():
    check("y = NonZero(x)", {"x": np.float32([-0.0, np.nan, 0, 1e-45])}, reference=lambda *_: [ints([1, 3])])


def test_non_zero_of_a_scalar_has_no_rows():
    check("y = NonZero(x)", {"x": np.array(2.0)}, reference=lambda *_: [np.zeros((0, 1), np.int64)])


def test_sizes_from_data_flow_on():
    body = """
        found = NonZero(x)
        rows = Transpose(found)
        picked = GatherND(x, rows)
        doubled = Add(picked, picked)
        y = ScatterND(x, rows, doubled)
        known = NonZero(w)
    """
    check(body, {"x": few_values(np.random.default_rng(0), (5, 6))}, "y, doubled, known", w=ints(0, 3, 0, 1))


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0", "axis=0", "axis=-1, sorted=0"])
def test_unique_at_any_size(attributes):
    model = make_model(
        f"y, i, j, n = Unique<{attributes}>(x)", {"x": floats(1, 1)}, "y, i, j, n", shapes={"x": ["a", "b"]}
    )
    compiled, rng = build(model), np.random.default_rng(0)
    for shape in [(1, 1), (90, 2), (2, 90), (60, 3), (3, 60), (7, 7), (0, 0)]:
        assert_matches(compiled, model, {"x": few_values(rng, shape)}, with_onnx_reference)


def test_unique_has_one_nan():
    x = np.float32([np.nan, 1, -np.inf, np.nan, 1])
    check("y, i, j, n = Unique(x)", {"x": x}, "y, i, j, n", reference=with_onnx_reference)
