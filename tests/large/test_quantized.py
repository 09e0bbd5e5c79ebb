"""Scales are powers of two, so the float graph is exact, ties and all."""

import numpy as np
import pytest

from tests.large import check_large
from tests.support import floats, with_onnx_reference

RNG = np.random.default_rng(0)
ROWS, IMAGE = RNG.integers(0, 256, (203, 131), np.uint8), RNG.integers(0, 256, (1, 35, 45, 51), np.uint8)
COLUMNS = RNG.integers(-128, 128, (131, 157), np.int8)


def test_products_of_extreme_bytes_do_not_saturate():
    x, w = ROWS | 0xF8, np.resize(np.int8([-128, 127, -127]), (157, 1)).repeat(131, 1).T
    body = "y = MatMulInteger(x, w, zero)"
    check_large("ByteMatMul", body, {"x": x}, reference=with_onnx_reference, w=w, zero=np.uint8(5))


def test_a_product_rounds_ties_to_even_before_an_odd_zero_point():
    body = """f = DequantizeLinear(x, one, middle) k = DequantizeLinear(w, one)
              p = MatMul(f, k) y = QuantizeLinear(p, eight, odd)"""
    numbers = {"one": np.float32(1), "eight": np.float32(8), "middle": np.uint8(128), "odd": np.int8(-7)}
    check_large("ByteMatMul", body, {"x": ROWS}, w=COLUMNS % 3 - 1, **numbers)


def test_quantizing_saturates_far_beyond_int32():
    x = np.resize(np.float32([-3e38, -5e9, -17.25, 0.0625, 0.1875, 21, 5e9, np.inf, -np.inf]), 1_000_003)
    check_large("Elementwise", "y = QuantizeLinear(x, s, z)", {"x": x}, s=np.float32(1 / 8), z=np.uint8(91))


@pytest.mark.parametrize(("implementation", "groups"), [("ByteConvolution", 1), ("Depthwise", 35)])
def test_a_convolution_pads_with_its_zero_point_and_joins_another_scale(implementation, groups):
    body = f"""f = DequantizeLinear(x, sx, zx) k = DequantizeLinear<axis=0>(w, sw) c = DequantizeLinear<axis=0>(b, sb)
               o = Conv<pads=[1,2,1,0], group={groups}>(f, k, c) r = Relu(o)
               q = QuantizeLinear(r, sq, zq) d = DequantizeLinear(q, sq, zq)
               j = Concat<axis=1>(d, f) y = QuantizeLinear(j, sy, zx)"""
    rng, sw = np.random.default_rng(groups), np.resize(np.float32([1 / 256, 1 / 512]), 35)
    constants = {
        "w": rng.integers(-128, 128, (35, 35 // groups, 3, 3), np.int8),
        "b": rng.integers(-999, 999, 35, np.int32),
        "sw": sw,
        "sb": sw / 64,
        "sx": np.float32(1 / 64),
        "sq": np.float32(1 / 16),
        "sy": np.float32(1 / 8),
        "zx": np.uint8(141),
        "zq": np.uint8(33),
    }
    check_large(implementation, body, {"x": IMAGE}, **constants)


def test_dynamic_quantization_of_nothing_but_zeros():
    body = """r = Relu(x) q, s, z = DynamicQuantizeLinear(r) p = MatMulInteger(q, w, z)
              f = Cast<to=1>(p) y = Mul(f, s)"""
    check_large("ByteMatMul", body, {"x": floats(203, 131) - 9}, w=COLUMNS)
