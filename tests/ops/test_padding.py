import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, guarded, ints, make_model

MODES = ["constant", "edge", "reflect", "wrap"]


def cropped_then_padded(x, pads, mode):
    pairs = list(zip(pads, pads[x.ndim :]))
    kept = x[tuple(slice(max(-before, 0), size + min(after, 0)) for (before, after), size in zip(pairs, x.shape))]
    return np.pad(kept, np.maximum(pairs, 0), mode)


@pytest.mark.parametrize("mode", MODES)
def test_sizes_and_pads_at_run_time(mode):
    inputs = {"x": floats(1, 1), "pads": ints(0, 0, 0, 0)}
    compiled = build(make_model(f'y = Pad<mode="{mode}">(x, pads)', inputs, shapes={"x": ["h", "w"]}))
    rng = np.random.default_rng(0)
    for _ in range(200):
        x, pads = floats(*rng.integers(1, 30, 2)), rng.integers(-4, 12, 4)
        if all(np.minimum(pads, 0).reshape(2, 2).sum(0) + x.shape > 0):
            np.testing.assert_array_equal(
                compiled({"x": guarded(x), "pads": pads})["y"], cropped_then_padded(x, pads, mode)
            )


def test_fixed_pads_of_chosen_axes():
    body = "\n".join(f'{mode} = Pad<mode="{mode}">(x, pads, value, axes)' for mode in MODES)
    weights = {"pads": ints(3, 1, 2, -1), "value": np.float32(1.5), "axes": ints(-1, 1)}
    check(body, {"x": floats(2, 5, 37)}, ", ".join(MODES), **weights)


def test_pads_as_attributes():
    check("y = Pad<pads=[0, 2, -1, 1], value=2.5>(x)", {"x": floats(3, 4)}, opset=10)


@pytest.mark.parametrize("dtype", ["bool", "float16", "int8", "float64"])
def test_an_empty_tensor_is_padded_with_the_value(dtype):
    x, value = np.zeros((0, 3), dtype), np.ones((), dtype)
    compiled = build(make_model("y = Pad(x, pads, value)", {"x": x}, pads=ints(1, 0, 1, 1), value=value))
    np.testing.assert_array_equal(compiled({"x": x})["y"], np.ones((2, 4), dtype), strict=True)


@pytest.mark.parametrize(
    ("pads", "complaint"),
    [((-4, 0), "negative size|no elements"), ((-3, 1), "no elements"), ((1 << 62, -(1 << 62)), "too large")],
)
def test_impossible_pads_are_errors(pads, complaint):
    inputs = {"x": floats(3), "pads": ints(*pads)}
    with pytest.raises(tvm_ops.Error, match=complaint):
        build(make_model('y = Pad<mode="edge">(x, pads)', inputs))(inputs)


def test_center_crop_pad_of_any_sizes():
    model = make_model(
        "y = CenterCropPad<axes=[-1, 0]>(x, shape)",
        {"x": floats(1, 2, 1), "shape": ints(1, 1)},
        shapes={"x": ["a", 2, "b"]},
    )
    compiled, rng = build(model), np.random.default_rng(0)
    for a, b, *shape in rng.integers(1, 12, (20, 4)):
        assert_matches(compiled, model, {"x": floats(a, 2, b), "shape": ints(*shape)})
