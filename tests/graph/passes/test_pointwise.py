"""A pointwise convolution changes places with resizing and averaging, and the result stays the same."""

import numpy as np
import pytest

from tests.support import check, floats, ints, make_model, optimized

INPUTS = {"x": floats(2, 40, 4, 6), "z": floats(2, 5, 8, 12)}
WEIGHTS = {
    "w": floats(9, 40, 1, 1),
    "joined": floats(9, 85, 1, 1),
    "wide": floats(33, 40, 1, 1),
    "b": floats(9),
    "c": floats(33),
    "twice": np.float32([1, 1, 2, 2]),
    "channels": np.float32([1, 1.01, 2, 2]),
    "sizes": ints(2, 40, 8, 12),
}
CONV, POOL = "tvm_ops.Conv", "tvm_ops.AveragePool"
HALVING = "kernel_shape=[2,2], strides=[2,2]"
CASES = {
    "scales": ('r = Resize(x, "", twice) y = Conv(r, w, b)', [CONV, "Resize"]),
    "sizes": ('r = Resize<mode="cubic">(x, "", "", sizes) y = Conv(r, w)', [CONV, "Resize"]),
    "joined": (
        'r = Resize<mode="linear">(x, "", twice) s = Resize(x, "", twice) j = Concat<axis=1>(r, z, s) '
        "y = Conv(j, joined, b)",
        [CONV, "Resize", CONV, "Resize", CONV],
    ),
    "blurred": (
        "p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x) y = Conv(p, w, b)",
        [CONV, POOL],
    ),
    "halved": (f"a = Conv(x, wide, c) y = AveragePool<{HALVING}, pads=[1,1,1,1]>(a)", [POOL, CONV]),
    "padding that counts": (
        f"a = Conv(x, wide, c) y = AveragePool<{HALVING}, pads=[1,1,1,1], count_include_pad=1>(a)",
        [CONV, POOL],
    ),
    "mixed channels": ('r = Resize(x, "", channels) y = Conv(r, w)', ["Resize", CONV]),
    "padded convolution": ('r = Resize(x, "", twice) y = Conv<pads=[1,0,0,0]>(r, w, b)', ["Resize", CONV]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cheaper_order_is_taken(name):
    body, order = CASES[name]
    operators = optimized(make_model(body, INPUTS, **WEIGHTS))
    assert [each for each in operators if each in (CONV, POOL, "Resize")] == order
    if name != "mixed channels":  # onnxruntime leaves an axis alone whose size stays.
        check(body, INPUTS, **WEIGHTS)


@pytest.mark.parametrize("name", ["scales", "blurred", "halved"])
def test_infinity_and_nan_stay_where_they_are_with_open_sizes(name):
    x = INPUTS["x"].copy()
    x[0, 3, 0, 0], x[0, 4, 1, 1], x[1, 0, 3, 5] = np.inf, -np.inf, np.nan
    check(CASES[name][0], {"x": x}, shapes={"x": ["batch", 40, "height", "width"]}, **WEIGHTS)
