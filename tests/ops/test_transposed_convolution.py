import pytest

import tvm_ops
from tests.support import assert_matches, build, check, floats, make_model

OPEN = {"x": ["batch", 4, "height", "width"]}


@pytest.mark.parametrize(
    "attributes",
    [
        'auto_pad="SAME_UPPER", strides=[2, 3]',
        'auto_pad="SAME_LOWER", strides=[2, 1]',
        'auto_pad="VALID", strides=[4, 2], dilations=[2, 3]',
    ],
)
def test_padding_with_open_sizes(attributes):
    model = make_model(
        f"y = ConvTranspose<{attributes}>(x, w)", {"x": floats(1, 4, 3, 3)}, shapes=OPEN, w=floats(4, 5, 3, 4)
    )
    compiled = build(model)
    for shape in [(1, 4, 1, 1), (2, 4, 5, 7)]:
        assert_matches(compiled, model, {"x": floats(*shape)})


def test_output_shape_decides_the_padding_at_run_time():
    body = "y = ConvTranspose<strides=[2, 2], output_shape=[9, 10]>(x, w)"
    model = make_model(body, {"x": floats(1, 4, 4, 4)}, shapes=OPEN, w=floats(4, 2, 4, 4))
    compiled = build(model)
    for shape in [(1, 4, 4, 4), (2, 4, 5, 6)]:
        assert_matches(compiled, model, {"x": floats(*shape)})


def test_depthwise():
    body = "y = ConvTranspose<strides=[2, 2], dilations=[1, 2], pads=[1, 1, 1, 0], group=19>(x, w, b)"
    check(body, {"x": floats(2, 19, 5, 6)}, w=floats(19, 1, 4, 3), b=floats(19))


def test_weights_of_other_channels_are_refused():
    with pytest.raises(tvm_ops.Error, match="channels of the image"):
        build(make_model("y = ConvTranspose(x, w)", {"x": floats(1, 4, 3)}, w=floats(3, 4, 2)))


def test_long_sums_whose_phases_have_different_taps():
    """Three taps by three fill L2, and are cut into slabs. Two taps do not divide into as many."""
    check("y = ConvTranspose<strides=[2,2]>(x, w)", {"x": floats(1, 800, 6, 6)}, w=floats(800, 64, 5, 5))
