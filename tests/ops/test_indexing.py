import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, kernels, make_model, with_onnx_reference


def test_gather_elements_at_any_size():
    body = "down = GatherElements(x, i) across = GatherElements<axis=-1>(x, i)"
    inputs = {"x": floats(1, 1), "i": np.int32([[0]])}
    model = make_model(body, inputs, "down, across", shapes={"x": ["a", "b"], "i": ["c", "d"]})
    compiled, rng = build(model), np.random.default_rng(0)
    for shape in rng.integers(1, 30, (15, 2)):
        indices = rng.integers(-min(shape), min(shape), rng.integers(0, shape + 1), np.int32)
        assert_matches(compiled, model, {"x": floats(*shape), "i": indices})
    with pytest.raises(tvm_ops.Error, match="exceeds the data's"):
        compiled({"x": floats(2, 2), "i": np.zeros((3, 3), np.int32)})


@pytest.mark.parametrize(("batch_dims", "length"), [(0, 1), (0, 3), (1, 1), (1, 2)])
def test_gather_nd_at_any_size(batch_dims, length):
    inputs = {"x": floats(1, 1, 1), "i": np.zeros((1, 1, length), np.int64)}
    shapes = {"x": ["a", "b", "c"], "i": ["a", "n", length]}
    model = make_model(f"y = GatherND<batch_dims={batch_dims}>(x, i)", inputs, shapes=shapes)
    compiled, rng = build(model), np.random.default_rng(0)
    for count, shape in enumerate(rng.integers(1, 20, (6, 3))):
        sizes = shape[batch_dims:][:length]
        assert_matches(
            compiled, model, {"x": floats(*shape), "i": rng.integers(-sizes, sizes, (shape[0], count, length))}
        )


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_is_an_error(operator):
    compiled = build(make_model(f"y = {operator}(x, i)", {"x": floats(1), "i": ints(0)}, shapes={"x": ["n"]}))
    for size, index in [(3, 3), (3, -4), (3, 1 << 32), (3, -(1 << 63)), (0, 0)]:
        with pytest.raises(tvm_ops.Error, match="out of range"):
            compiled({"x": floats(size), "i": ints(index)})


def test_a_gather_by_one_known_index_is_a_view():
    body = "a = Gather<axis=1>(x, first) b = Gather<axis=1>(x, last) y = Add(a, b)"
    indices = {"first": np.int64(1), "last": np.int32(-1)}
    compiled = check(body, {"x": floats(2, 4, 9)}, shapes={"x": ["b", "n", 9]}, **indices)
    assert len(kernels(compiled)) == 1
    with pytest.raises(tvm_ops.Error, match=r"\(Gather\).*out of range"):
        compiled({"x": floats(2, 1, 9)})


def test_reverse_sequence():
    inputs = {"x": floats(3, 5, 10), "lengths": ints(5, 0, 2)}
    body = "y = ReverseSequence<batch_axis=0, time_axis=1>(x, lengths)"
    compiled = check(body, inputs, shapes={"x": ["b", "t", 10]}, reference=with_onnx_reference)
    for length in (-1, 6):
        with pytest.raises(tvm_ops.Error, match="length is not between"):
            compiled(inputs | {"lengths": ints(1, length, 1)})


@pytest.mark.parametrize("dtype", ["int64", "int8", "float32", "float16"])
def test_one_hot_with_its_depth_at_run_time(dtype):
    inputs = {"i": np.array([0, 2, -1, 3, -4], dtype), "depth": np.array(3, dtype)}
    wanted = np.float16([[1, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 0]])
    compiled = check("y = OneHot<axis=0>(i, depth, v)", inputs, reference=lambda *_: [wanted], v=np.float16([0, 1]))
    with pytest.raises(tvm_ops.Error, match="negative size"):
        compiled(inputs | {"depth": np.array(-2, dtype)})


@pytest.mark.parametrize(("opset", "last"), [(9, [0, 0]), (11, [0, 1])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, last):
    wanted, weights = ints([0, 1], [0, 0], [0, 0], last), {"depth": np.float32(2.7), "v": ints(0, 1)}
    inputs = {"i": np.float32([1.9, np.nan, 1e30, -1])}
    check("y = OneHot(i, depth, v)", inputs, opset=opset, reference=lambda *_: [wanted], **weights)
