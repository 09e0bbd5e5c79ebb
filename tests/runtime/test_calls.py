import numpy as np
import pytest

import tvm_ops
from tests.runtime.dense import X, expected
from tests.support import assert_close, build, floats, make_model


class Exporter:
    """A tensor that speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: Exporter(np.asfortranarray(x)),
        np.asfortranarray,
        np.ma.masked_array,
        unaligned,
    ],
)
def test_any_array_of_the_right_type_and_shape_will_do(dense_path, disguise):
    assert_close(tvm_ops.load(dense_path)({"x": disguise(X)})["y"], expected(X))


def test_results_belong_to_the_caller(dense_path):
    model = tvm_ops.load(dense_path)
    first = model({"x": X})["y"]
    model({"x": -X})["y"].fill(0)
    del model
    assert_close(first, expected(X))


@pytest.mark.parametrize("hold", [lambda y: y, lambda y: y[::-1].T[1:], memoryview, np.from_dlpack, lambda y: y.flat])
def test_a_large_result_is_reused_only_once_nothing_holds_it(hold):
    x = floats(300, 200)
    model = build(make_model("y = Neg(x)", {"x": x}))
    held = hold(model({"x": x})["y"])
    addresses = {model({"x": 2 * x})["y"].ctypes.data for _ in range(5)}
    np.testing.assert_array_equal(np.asarray(held), np.asarray(hold(-x)))
    assert len(addresses) == 1


def test_outputs_that_are_inputs_constants_or_repeated_are_copies():
    x, w = floats(3), floats(3, seed=1)
    model = build(make_model("n = Neg(x) m = Identity(n)", {"x": x}, "n, float[3] x, w, m", w=w))
    for array in model({"x": x}).values():
        array.fill(7)
    np.testing.assert_equal(model({"x": x}), {"n": -floats(3), "x": floats(3), "w": w, "m": -floats(3)})
    assert list(model({"x": x})) == ["n", "x", "w", "m"]


def test_the_thread_count_changes_no_bit(dense_path):
    results = [tvm_ops.load(dense_path, threads)({"x": X})["y"] for threads in (1, 2, 7)]
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "the input 'x' is missing"),
        ({"x": X, "z": X}, "the model has no input 'z'"),
        ([X], "the inputs are a mapping"),
        (X, "the inputs are a mapping"),
        ({"x": X.astype(np.float64)}, "'x' is of float64, and must be of float32"),
        ({"x": X[:, 1:]}, r"'x' has the shape \[96, 127\], and must have \[96, 128\]"),
        ({"x": X.ravel()}, "'x' has the shape"),
        ({"x": X.tolist()}, "must be a NumPy array or a DLPack tensor"),
    ],
)
def test_wrong_inputs_are_named_and_harm_nothing(dense_path, feeds, message):
    model = tvm_ops.load(dense_path)
    with pytest.raises(tvm_ops.Error, match=message):
        model(feeds)
    assert_close(model({"x": X})["y"], expected(X))


@pytest.mark.parametrize("index", [4, -5, 2**40, -(2**63)])
def test_an_index_out_of_range_is_an_error(index):
    table = floats(4, 20)
    model = build(make_model("y = Gather(table, i)", {"i": np.array([0, 0])}, table=table))
    with pytest.raises(tvm_ops.Error, match=r"node 'y' \(Gather\): an index is out of range for the size 4"):
        model({"i": np.array([1, index])})
    np.testing.assert_array_equal(model({"i": np.array([3, -4])})["y"], table[[3, 0]])


def test_integer_division_never_traps():
    a = np.array([7, -(2**31), 5], np.int32)
    model = build(make_model("y = Div(a, b)", {"a": a, "b": a}))
    with pytest.raises(tvm_ops.Error, match=r"node 'y' \(Div\): integer division by zero"):
        model({"a": a, "b": np.array([1, 1, 0], np.int32)})
    np.testing.assert_array_equal(model({"a": a, "b": np.array([-2, -1, 5], np.int32)})["y"], [-3, -(2**31), 1])


def test_names_stay_text():
    name = 'a"b\\n%s%n*/ ??/\n größe'
    model = make_model("y = Gather(table, i)", {"i": np.array([0])}, shapes={"i": ["n%s"]}, table=floats(2))
    model.graph.input[0].name = model.graph.node[0].input[1] = model.graph.node[0].name = name
    with pytest.raises(tvm_ops.Error) as raised:
        build(model)({name: np.array([2])})
    assert str(raised.value).startswith(f"node {name!r} (Gather)")
