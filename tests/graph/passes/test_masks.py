"""Masks that decide nothing are dropped, and a one-hot product is a gather unless that would lose a NaN."""

import numpy as np
import pytest

from tests.support import check, floats, ints, make_model, optimized

INDICES = {"i": ints(0, 4, -1, -5, 5, -6, 1 << 40, 2).reshape(2, 4)}
ONE_HOTS = {
    "operator": "h = OneHot(i, depth, pair)",
    "comparison": "u = Unsqueeze(i, last) e = Equal(u, steps) h = Cast<to=1>(e)",
}
WEIGHTS = {"depth": ints(5), "pair": np.float32([0, 1]), "last": ints(-1), "steps": np.arange(5), "w": floats(5, 19)}


@pytest.mark.parametrize("name", ONE_HOTS)
def test_a_one_hot_product_is_a_gather(name):
    body, options = f"{ONE_HOTS[name]} y = MatMul(h, w)", {"shapes": {"i": ["batch", "length"]}, **WEIGHTS}
    check(body, INDICES, **options)
    assert optimized(make_model(body, INDICES, **options))[-1] == "Gather"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("operator", {"w": np.where(np.eye(5, 19), np.inf, floats(5, 19))}),
        ("operator", {"pair": np.float32([-1, 1])}),
        ("comparison", {"steps": ints(0, 2, 2, 3, 4)}),
    ],
)
def test_other_products_stay(name, change):
    check(f"{ONE_HOTS[name]} y = MatMul(h, w)", INDICES, **WEIGHTS | change)


def test_uniform_masks_are_dropped():
    x = np.float32([[np.nan, -np.inf, -0.0], [1, 2, 3]])
    weights = {"yes": np.ones(3, bool), "no": np.zeros((2, 1), bool), "ones": np.ones(3, "f"), "fill": np.float32(-9)}
    body = "a = Where(yes, x, fill) b = Where(no, fill, a) c = Mul(ones, b) y = Neg(c) z = Where(yes, fill, x)"
    check(body, {"x": x}, "y, z", **weights)
    assert optimized(make_model(body, {"x": x}, "y, z", **weights)) == ["Neg"]


@pytest.mark.parametrize("shapes", [None, {"m": ["batch", 1, "keys"], "x": ["batch", 5, "keys"]}])
def test_a_mask_that_repeats_a_row_is_computed_for_that_row(shapes):
    body = "a = And(yes, m) w = Where(a, zero, fill) n = Neg(w) y = Add(x, n)"
    inputs = {"m": floats(2, 1, 7) > 0, "x": floats(2, 5, 7)}
    options = {"shapes": shapes, "yes": np.ones((5, 1), bool), "zero": np.float32(0), "fill": np.float32(-np.inf)}
    check(body, inputs, **options)
    operators = [each for each in optimized(make_model(body, inputs, **options)) if each != "tvm_ops.Numbers"]
    assert operators == ["Where", "Neg", "Expand", "Add"]


def test_an_operand_that_is_never_broadcast_keeps_its_other_sizes():
    inputs = {"x": floats(1), "slope": floats(1, 1, 5)}
    check("e = Expand(x, shape) y = PRelu(e, slope)", inputs, shape=ints(2, 3, 5))
