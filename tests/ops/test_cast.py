import ml_dtypes
import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import build, make_model

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
MINIFLOATS = [*FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
SUB_BYTE_INTEGERS = ["int4", "uint4", "int2", "uint2"]
POWER = "float8_e8m0fnu"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def casts(x, dtypes, attributes="", operator="Cast", opset=28):
    codes = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in dtypes]
    body = "\n".join(f"y{code} = {operator}<to = {code}{attributes}>(x)" for code in codes)
    model = make_model(body, {"x": x}, ", ".join(f"y{code}" for code in codes), opset=opset)
    return list(build(model)({"x": x}).values())


def assert_identical(got, wanted):
    assert got.dtype == wanted.dtype
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


def around_every_tie():
    """Each float32 with 7 bits of mantissa, as all values and ties of the minifloats are, and its neighbours."""
    return ((np.arange(1 << 16, dtype=np.int64) << 16)[:, None] + [-1, 0, 1]).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("dtype", [*MINIFLOATS, POWER, *SUB_BYTE_INTEGERS])
def test_every_code_decodes_and_survives_a_copy(dtype):
    facts = ml_dtypes.finfo(dtype) if "float" in dtype else ml_dtypes.iinfo(dtype)
    x = np.arange(1 << facts.bits, dtype=np.uint8).view(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    body = f"y = Cast<to = 1>(x) z = Cast<to = {code}, saturate = 0>(y)"
    results = build(make_model(body, {"x": x}, "y, z", opset=28))({"x": x})
    assert_identical(results["y"], x.astype(np.float32))
    assert_identical(results["z"], x)


def test_minifloats_round_as_ml_dtypes_does():
    x = around_every_tie()
    for dtype, got in zip(MINIFLOATS, casts(x, MINIFLOATS, ", saturate = 0"), strict=True):
        defined = ~np.isnan(x) | (dtype in FLOAT8)
        assert_identical(got[defined], x.astype(dtype)[defined])


def test_float8_saturates():
    x = around_every_tie()
    for dtype, got in zip(FLOAT8, casts(x, FLOAT8), strict=True):
        assert_identical(got, onnx.numpy_helper.saturate_cast(x, np.dtype(dtype)))


def test_infinity_saturates_to_nan_in_unsigned_zero_types_before_opset_24():
    x = np.array([np.inf, -np.inf, 1e9], np.float32)
    with_nan, with_largest = casts(x, ["float8_e4m3fnuz", "float8_e4m3fn"], opset=23)
    np.testing.assert_array_equal(with_nan.astype(np.float32), [np.nan, np.nan, 240])
    np.testing.assert_array_equal(with_largest.astype(np.float32), [448, -448, 448])


@pytest.mark.parametrize(("mode", "saturate"), [("up", 1), ("down", 1), ("nearest", 0)])
def test_powers_of_two(mode, saturate):
    x = np.abs(around_every_tie())
    clamped = np.clip(x, 2.0**-127, 2.0**127)
    wanted = onnx.numpy_helper.to_float8e8m0(np.where(saturate | (clamped == x), clamped, np.nan), True, mode)
    assert_identical(casts(x, [POWER], f', saturate = {saturate}, round_mode = "{mode}"')[0], wanted)


def test_wide_types_are_rounded_once():
    ties = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float8_e4m3fn": 2.0**-4}
    x = np.array([[1 + tie + nudge for nudge in (-1e-12, 0, 1e-12)] for tie in ties.values()])
    for row, (tie, got) in enumerate(zip(ties.values(), casts(x, ties), strict=True)):
        assert got[row].astype(np.float64).tolist() == [1, 1, 1 + 2 * tie]
    for dtype, power in (("int32", 30), ("int64", 62), ("uint64", 63)):
        n = np.array([(1 << power) + (1 << power - 8) + nudge for nudge in (-1, 0, 1)], dtype)
        assert (casts(n, ["bfloat16"])[0].astype(np.float64) / 2.0**power).tolist() == [1, 1, 1 + 2.0**-7]


def test_integers_keep_their_low_bits():
    x = np.arange(-300, 300)
    for dtype, got in zip(SUB_BYTE_INTEGERS, casts(x, SUB_BYTE_INTEGERS), strict=True):
        np.testing.assert_array_equal(got.view(np.uint8), x.astype(dtype).view(np.uint8))


def test_floats_out_of_an_integers_range_have_a_definite_value():
    x = np.array([np.nan, np.inf, -1e30, 300.7, -1.5, 3e9, 2.0**63] * 3, np.float32)
    uint8, int32, uint32, uint64 = (each[:7].tolist() for each in casts(x, ["uint8", "int32", "uint32", "uint64"]))
    assert uint8 == [0, 0, 0, 44, 255, 0, 0]
    assert int32 == [-(2**31)] * 3 + [300, -1] + [-(2**31)] * 2
    assert (uint32[5], uint64[6]) == (3_000_000_000, 2**63)


def test_floats_truncate_to_sub_byte_integers():
    x = np.float32([-9, -8.5, -0.5, 7.5, 8, np.nan])
    assert casts(x, ["int4"])[0].astype(np.int8).tolist() == [0, -8, 0, 7, 0, 0]


def test_bit_cast_keeps_the_payloads_of_nan():
    bits = np.arange(1 << 16, dtype=np.uint16)
    for got in casts(bits.view(np.float16), ["bfloat16", "int16"], operator="BitCast"):
        np.testing.assert_array_equal(got.view(np.uint16), bits)
    with pytest.raises(tvm_ops.Error, match="number of bits"):
        casts(np.zeros(2, "int4"), ["int8"], operator="BitCast")
