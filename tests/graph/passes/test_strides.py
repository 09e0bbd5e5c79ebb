"""Pixels that strided pointwise convolutions skip are not computed."""

import pytest

from tests.support import assert_matches, build, floats, make_model

BLOCK = """
    a = Conv<auto_pad="SAME_UPPER">(x, k) r = Relu(a) c = Conv(r, w, b) s = Add(c, x) t = Relu(s)
    y = Conv<strides=[2,2]>(t, w, b)
"""
WEIGHTS = {"k": floats(8, 8, 3, 2), "w": floats(8, 8, 1, 1), "v": floats(5, 8, 1, 1), "b": floats(8)}


@pytest.mark.parametrize(
    ("other", "shapes", "is_hoisted"),
    [
        ("Conv<strides=[2,2]>(t, v)", None, True),
        ("Conv<strides=[2,2]>(t, v)", {"x": ["batch", 8, "height", "width"]}, None),
        ("Conv<strides=[2,1]>(t, v)", None, False),
        ("Conv<strides=[2,2], pads=[1,1,0,0]>(t, v)", None, False),
        ("Neg(c)", None, False),
    ],
)
def test_strides_move_up_through_a_residual_block(other, shapes, is_hoisted, tmp_path):
    inputs = {"x": floats(2, 8, 7, 10)}
    model = make_model(f"{BLOCK} z = {other}", inputs, "y, z", shapes=shapes, **WEIGHTS)
    assert_matches(build(model, dump_ir=tmp_path), model, inputs)
    lines = max(tmp_path.glob("graph.*")).read_text().splitlines()
    if is_hoisted is not None:
        assert ("[2, 4, 5, 8]" in next(line for line in lines if "Conv(" in line)) == is_hoisted
