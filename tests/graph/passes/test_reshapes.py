"""Reshapes and other nodes that move nothing cost no kernel, and stand in no fusion's way."""

import pytest

from tests.support import check, floats, ints, kernels

WEIGHTS = {"w": floats(5, 8), "b": floats(8), "rows": ints(2, -1, 8), "flat": ints(-1, 8), "halves": ints(-1, 2, 4)}


@pytest.mark.parametrize("shapes", [None, {"x": ["rows", 5]}])
def test_elementwise_nodes_after_a_reshape_join_the_product_before_it(shapes):
    body = "p = MatMul(x, w) r = Reshape(p, rows) a = Add(r, b) s = Sigmoid(a) m = Mul(s, r) y = Reshape(m, flat)"
    assert kernels(check(body, {"x": floats(6, 5)}, shapes=shapes, **WEIGHTS)) == ["MatMul"]


def test_an_operand_that_broadcasts_along_a_reshaped_axis_keeps_its_meaning():
    body = """p = MatMul(x, w) r = Reshape(p, halves) y = Add(r, z)
              q = MatMul(x, w) s = Reshape(q, rows) v = Mul(s, u)"""
    check(body, {"x": floats(6, 5), "z": floats(4), "u": floats(3, 1)}, "y, v", **WEIGHTS)


def test_whole_slices_and_empty_pads_are_dropped_but_reversals_and_shifts_are_not():
    weights = {"zero": ints(0), "end": ints(99), "back": ints(-1), "start": ints(-99), **WEIGHTS}
    body = "p = MatMul(x, w) s = Slice(p, zero, end) d = Pad(s, none) c = Concat<axis=0>(d) y = Relu(c)"
    assert kernels(check(body, {"x": floats(6, 5)}, none=ints(0, 0, 0, 0), **weights)) == ["MatMul"]
    body = "y = Slice(x, back, start, zero, back) z = Pad(x, shift)"
    check(body, {"x": floats(6, 5)}, "y, z", shift=ints(1, 0, -1, 0), **weights)


@pytest.mark.parametrize("shapes", [None, {"x": ["a", "b", "c"]}])
def test_tile(shapes):
    body = "y = Tile(x, some) z = Tile(x, none)"
    check(body, {"x": floats(3, 1, 19)}, "y, z", shapes=shapes, some=ints(2, 3, 2), none=ints(1, 0, 1))


def test_a_fixed_shape_that_is_asked_for_keeps_nothing_from_fusing():
    body = "p = MatMul(x, w) s = Shape(p) f = Reshape(p, halves) r = Relu(f) y = Reshape(r, s) z = Size(p)"
    assert kernels(check(body, {"x": floats(6, 5)}, "y, z", **WEIGHTS)).count("Elementwise") == 1  # It copies z.


def test_elementwise_nodes_after_a_concat_join_the_products_before_it():
    body = "p = MatMul(x, w) q = MatMul(z, v) c = Concat<axis=1>(p, q) m = Mul(scale, c) a = Add(m, shift) y = Relu(a)"
    weights = {"v": floats(4, 3), "scale": floats(11), "shift": floats(6, 1), **WEIGHTS}
    assert "Elementwise" not in kernels(check(body, {"x": floats(6, 5), "z": floats(6, 4)}, **weights))
