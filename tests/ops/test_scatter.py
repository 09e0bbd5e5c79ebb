import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, make_model, with_onnx_reference

REDUCTIONS = ["none", "add", "mul", "max", "min"]


def with_each_reduction(operator, attributes=""):
    return "\n".join(f'{each} = {operator}<{attributes}reduction="{each}">(x, i, u)' for each in REDUCTIONS)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scatter_elements_at_any_size(axis):
    shapes = {"x": ["a", "b", "c"], "i": ["d", "e", "f"], "u": ["d", "e", "f"]}
    inputs = {"x": floats(1, 1, 1), "i": np.zeros((1, 1, 1), np.int32), "u": floats(1, 1, 1)}
    body = with_each_reduction("ScatterElements", f"axis={axis}, ")
    model = make_model(body, inputs, ", ".join(REDUCTIONS), shapes=shapes)
    compiled, rng = build(model), np.random.default_rng(axis)
    for _ in range(15):
        shape = rng.integers(1, 9, 3)
        used = rng.integers(0, shape + 1)
        indices = rng.integers(-shape[axis], shape[axis], used, np.int32)
        assert_matches(compiled, model, {"x": floats(*shape), "i": indices, "u": floats(*used, seed=1)})


@pytest.mark.parametrize("length", [0, 1, 2])
def test_scatter_nd_at_any_size(length):
    shapes = {"x": ["a", "b"], "i": ["n", length], "u": ["n", *["a", "b"][length:]]}
    inputs = {"x": floats(1, 1), "i": np.zeros((1, length), np.int64), "u": floats(*[1] * (3 - length))}
    model = make_model(with_each_reduction("ScatterND"), inputs, ", ".join(REDUCTIONS), shapes=shapes)
    compiled, rng = build(model), np.random.default_rng(length)
    for count in range(8):
        shape = rng.integers(1, 20, 2)
        indices = rng.integers(-shape, shape, (count, 2))[:, :length]
        inputs = {"x": floats(*shape), "i": indices, "u": floats(count, *shape[length:])}
        assert_matches(compiled, model, inputs, with_onnx_reference)


def test_constant_data_is_the_same_for_each_call():
    model = make_model('y = ScatterND<reduction="add">(x, i, u)', {"u": floats(1)}, x=floats(90), i=ints([3]))
    compiled = build(model)
    for seed in range(2):
        assert_matches(compiled, model, {"u": floats(1, seed=seed)})


def test_an_integer_mean_rounds_down_and_does_not_overflow():
    inputs = {"x": np.int8([127, -3, 5]), "i": ints(0, 0, 1), "u": np.int8([127, 126, 0])}
    wanted = np.int8([126, -2, 5])
    check('y = ScatterElements<reduction="mean">(x, i, u)', inputs, opset=29, reference=lambda *_: [wanted])


def test_booleans():
    inputs = {"x": np.array([0, 1, 1, 0], bool), "i": ints(0, 1, 2, 3), "u": np.array([1, 1, 0, 0], bool)}
    x, _, u = inputs.values()
    wanted = [u, x | u, x & u, x | u, x & u]
    check(with_each_reduction("ScatterElements"), inputs, ", ".join(REDUCTIONS), reference=lambda *_: wanted)


@pytest.mark.parametrize(("size", "index"), [(3, 3), (3, -4), (3, -(1 << 63)), (0, 0)])
def test_an_index_out_of_range_is_an_error(size, index):
    inputs = {"x": floats(size), "i": ints(index), "u": floats(1)}
    compiled = build(make_model("y = Scatter(x, i, u)", inputs, opset=9, shapes={"x": ["n"]}))
    with pytest.raises(tvm_ops.Error, match=r"\(Scatter\): an index is out of range"):
        compiled(inputs)


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(mode):
    inputs = {"x": floats(2, 3, 6, 11), "u": floats(2, 3, 2, 11), "at": ints(0, 4)}
    shapes = {"x": ["b", 3, "most", 11], "u": ["b", 3, "new", 11], "at": ["b"]}
    options = {"opset": 24, "shapes": shapes, "reference": with_onnx_reference}
    compiled = check(f'y = TensorScatter<mode="{mode}">(x, u, at)', inputs, **options)
    inputs["at"] = ints(0, 5)
    if mode == "linear":
        with pytest.raises(tvm_ops.Error, match="outside the cache"):
            compiled(inputs)
    else:
        np.testing.assert_array_equal(compiled(inputs)["y"][1][:, [5, 0]], inputs["u"][1])
