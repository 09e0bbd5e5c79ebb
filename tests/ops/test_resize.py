import numpy as np
import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, ints, make_model, with_onnx_reference

OPEN = {"x": ["batch", 3, "height", "width"]}
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("seed", range(10))
def test_random_resize(seed):
    rng = np.random.default_rng(seed)
    mode = ["nearest", "linear", "cubic"][seed % 3]
    attributes = f'mode="{mode}", coordinate_transformation_mode="{TRANSFORMS[seed % 5]}", axes=[3, 2]'
    if mode == "nearest":
        attributes += f', nearest_mode="{["floor", "ceil", "round_prefer_ceil", "round_prefer_floor"][seed // 3]}"'
    else:
        attributes += f", antialias={rng.integers(2)}, exclude_outside={rng.integers(2)}"
    body = f'y = Resize<{attributes}>(x, "", s) z = Resize<{attributes}>(x, "", "", n)'
    inputs = {"x": floats(2, 3, 8, 16)}
    operands = {"s": rng.choice([0.25, 0.43, 1.5, 2, 2.71], 2).astype("float32"), "n": 2 ** rng.integers(6, size=2)}
    inputs, weights = (inputs | operands, {}) if seed % 4 == 0 else (inputs, operands)
    check(body, inputs, "y, z", reference=with_onnx_reference, shapes=OPEN if seed % 2 else None, **weights)


@pytest.mark.parametrize(
    ("opset", "node"),
    [(7, "Upsample<scales=[1.0, 1.0, 2.0, 1.5], {}>(x)"), (9, "Upsample<{}>(x, up)"), (10, "Resize<{}>(x, both)")],
)
def test_older_operators_align_the_first_elements(opset, node):
    body = " ".join(f"{name} = " + node.format(f'mode="{name}"') for name in ("nearest", "linear"))
    scales = {"up": np.float32([1, 1, 3, 1.7]), "both": np.float32([1, 1, 0.6, 2.5])}
    check(body, {"x": floats(1, 3, 10, 7)}, "nearest, linear", opset=opset, shapes=OPEN, **scales)


def test_a_scale_has_the_precision_of_its_type():
    """In float64, 10 times the float32 nearest to 0.7 is under 7."""
    model = make_model('y = Resize(x, "", s)', {"x": floats(1, 3, 10, 10)}, shapes=OPEN, s=np.float32([1, 1, 0.7, 1]))
    compiled = build(model)
    for shape in [(1, 3, 10, 10), (2, 3, 1, 4), (0, 3, 20, 1)]:
        assert compiled({"x": floats(*shape)})["y"].shape == (*shape[:2], shape[2] * 7 // 10, shape[3])


def test_crop_and_aspect_ratio_with_open_sizes():
    body = """y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize", axes=[2, 3],
                         extrapolation_value=9.0>(x, roi, "", n)
              z = Resize<mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, "", "", n)"""
    weights = {"roi": np.float32([0.13, -0.2, 1.21, 0.9]), "n": ints(6, 9)}
    model = make_model(body, {"x": floats(1, 3, 5, 5)}, "y, z", shapes=OPEN, **weights)
    compiled = build(model)
    for shape in [(1, 3, 5, 11), (2, 3, 13, 4)]:
        assert_matches(compiled, model, {"x": floats(*shape)}, with_onnx_reference)


def test_integers_round_and_saturate():
    x = np.uint8([[0, 255, 255, 0, 3, 200]])
    check('y = Resize<mode="cubic">(x, "", s)', {"x": x}, reference=with_onnx_reference, s=np.float32([1, 3]))


def test_an_infinity_stays_in_its_own_channel_when_scales_come_at_run_time():
    x = floats(2, 3, 4)
    x[0, 1] = np.inf
    inputs = {"x": x, "s": np.float32([1, 1, 2])}
    y = build(make_model('y = Resize<mode="linear">(x, "", s)', inputs))(inputs)["y"]
    assert np.isposinf(y[0, 1]).all()
    assert np.isfinite(y).sum() == y.size - y[0, 1].size


@pytest.mark.parametrize("scale", [0, -1, np.nan, 1e30])
def test_a_bad_scale_is_refused_at_run_time(scale):
    inputs = {"x": floats(4), "s": np.float32([scale])}
    with pytest.raises(tvm_ops.Error, match="a scale is not positive, or is too large"):
        build(make_model('y = Resize(x, "", s)', inputs))(inputs)


def test_the_shifted_transform_leaves_unscaled_axes_alone():
    body = 'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="ceil">(x, none, s)'
    check(body, {"x": floats(2, 3, 4, 5), "s": np.float32([1, 1, 2, 3])}, opset=11, none=np.float32([]))
