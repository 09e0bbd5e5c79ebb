import numpy as np
import pytest

from tests.support import check, floats, ints, make_model, optimized

X = {"x": floats(1, 6, 6, 6) - 3}
WEIGHTS = {"w": floats(4, 6, 3, 3), "one": np.float32(1)}
CONV = "Conv<pads=[1, 0, 0, 1], strides=[2, 2]>"


@pytest.mark.parametrize(
    ("body", "pads", "is_folded"),
    [
        (f"p = Pad(x, pads) y = {CONV}(p, w)", [0, 0, 1, 2, 0, 0, 0, 1], True),
        (f"p = Pad(x, pads) t = Transpose<perm=[0, 3, 1, 2]>(p) y = {CONV}(t, w)", [0, 1, 2, 0, 0, 0, 1, 0], True),
        (f"p = Pad(x, pads, one) y = {CONV}(p, w)", [0, 0, 1, 1, 0, 0, 1, 1], False),
        (f"p = Pad(x, pads) y = {CONV}(p, w)", [0, 0, -1, 1, 0, 0, 1, 1], False),
        (f"p = Pad(x, pads) y = {CONV}(p, w)", [1, 0, 1, 1, 0, 0, 1, 1], False),
        ("p = Pad(x, pads) y = MaxPool<kernel_shape=[3, 3]>(p)", [0, 0, 1, 1, 0, 0, 1, 1], False),
    ],
)
def test_only_zeros_around_a_convolutions_image_fold(body, pads, is_folded):
    check(body, X, pads=ints(*pads), **WEIGHTS)
    assert ("Pad" not in optimized(make_model(body, X, pads=ints(*pads), **WEIGHTS))) == is_folded
