import numpy as np
import pytest

from tests.support import check, floats, kernels

WEIGHTS = {"v": floats(96, 16, 1, 1), "c": floats(96), "w": floats(96, 1, 3, 3)}
DEPTHWISE = "y = Conv<group=96, pads=[1,1,1,1]>(a, w)"


@pytest.mark.parametrize("value", [1, np.inf, np.nan])
def test_the_border_is_zero_after_the_activation_and_hides_its_neighbours(value):
    """In a band, the pixel before a row's first is the last of the row above."""
    x = floats(1, 16, 56, 56)
    x[0, 3, [0, 20, 27, 55], [0, 55, 0, 55]] = value
    assert "Bands" in kernels(check(f"e = Conv(x, v, c) a = HardSwish(e) {DEPTHWISE}", {"x": x}, **WEIGHTS))


@pytest.mark.parametrize(
    ("first", "outputs"),
    [("e = Conv(x, v, c) a = Relu(e)", "y, a"), ("e = Conv<pads=[1,0,0,0]>(x, v, c) a = Relu(e)", "y")],
    ids=["the wide image has another use", "the first has a border"],
)
def test_what_is_not_joined(first, outputs):
    assert "Bands" not in kernels(check(f"{first} {DEPTHWISE}", {"x": floats(1, 16, 56, 56)}, outputs, **WEIGHTS))
