"""A dilated convolution gives the same result by its phases and by its taps."""

import numpy as np
import pytest

from tests.support import check, floats, make_model, optimized


@pytest.mark.parametrize(
    ("image", "dilations", "convolutions", "transposes"),
    [((15, 23), [2, 3], 1, 4), ((16, 8), [2, 2], 1, 4), ((7, 9), [6, 7], 9, 2), ((5, 9), [5, 8], 3, 2)],
)
def test_dilated(image, dilations, convolutions, transposes):
    x = floats(2, 64, *image)
    x[1, 3, 0, 1] = np.inf
    body = f"c = Conv<dilations={dilations}, pads={dilations * 2}>(x, w, b) y = Neg(c)"
    options = {"shapes": {"x": ["batch", 64, *image]}, "w": floats(65, 64, 3, 3), "b": floats(65)}
    check(body, {"x": x}, **options)
    operators = optimized(make_model(body, {"x": x}, **options))
    assert operators.count("tvm_ops.Conv") == convolutions
    assert operators.count("Transpose") == transposes
