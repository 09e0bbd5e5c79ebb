"""Element types, named as NumPy and ml_dtypes name them.

A type that CPUs have no arithmetic for is stored as its bits and computed in a wider type. `decode` and `encode`
stand around every operator, so operators and schedules only ever see the wide types.
"""

import ml_dtypes
import numpy as np
import onnx
from tvm import tirx

from tvm_ops.expr import intrinsics, minifloats
from tvm_ops.expr.walk import Expr

_NATIVE = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
# These take a byte for each element, with its bits at the low end, as in ml_dtypes.
_SUB_BYTE_INTEGERS = {"int4": "int8", "int2": "int8", "uint4": "uint8", "uint2": "uint8"}
_MINIFLOATS = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)

# Each type's (storage, arithmetic) types.
_REPRESENTATIONS = {
    **{name: (name, name) for name in _NATIVE},
    **{name: ("uint8", wide) for name, wide in _SUB_BYTE_INTEGERS.items()},
    **dict.fromkeys(_MINIFLOATS, ("uint8", "float32")),
    "bool": ("uint8", "bool"),
    "float16": ("float16", "float32"),
    "bfloat16": ("uint16", "float32"),
}
SUPPORTED = frozenset(_REPRESENTATIONS)
HALVES = ("float16", "bfloat16")
AS_FLOAT32 = ("float32", *HALVES)  # Those that models compute in, and that run on the kernels of float32.


def storage(dtype: str) -> str:
    return _REPRESENTATIONS[dtype][0]


def arithmetic(dtype: str) -> str:
    return _REPRESENTATIONS[dtype][1]


def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def width(dtype: str) -> int:
    """The number of bits that hold a value."""
    if dtype in _SUB_BYTE_INTEGERS:
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if dtype in _MINIFLOATS else 8 * itemsize(dtype)


def onnx_code(dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def is_float(dtype: str) -> bool:
    return "float" in dtype


def decode(stored: Expr, dtype: str) -> Expr:
    """From the storage type to the arithmetic type."""
    if dtype == "bfloat16":
        return tirx.reinterpret("float32", stored.astype("uint32") << 16)
    if dtype in _MINIFLOATS:
        return minifloats.decode(stored, dtype)
    if dtype in _SUB_BYTE_INTEGERS:
        unused = tirx.const(8 - width(dtype), arithmetic(dtype))
        return stored.astype(arithmetic(dtype)) << unused >> unused
    return intrinsics.cast(stored, arithmetic(dtype))


def encode(value: Expr, dtype: str) -> Expr:
    """From the arithmetic type to the storage type, rounding to the nearest and ties to even."""
    if dtype == "bfloat16":
        return intrinsics.let(value, _round_to_bfloat16)
    if dtype in _MINIFLOATS:
        return minifloats.encode(value, dtype)
    if dtype in _SUB_BYTE_INTEGERS:
        return value.astype("uint8") & tirx.const((1 << width(dtype)) - 1, "uint8")
    return intrinsics.cast(value, storage(dtype))


def _round_to_bfloat16(value: Expr) -> Expr:
    bits, one = tirx.reinterpret("uint32", value), tirx.const(1, "uint32")
    rounded = (bits + tirx.const(0x7FFF, "uint32") + ((bits >> 16) & one)) >> 16
    return tirx.Select(intrinsics.is_nan(value), tirx.const(0x7FC0, "uint32"), rounded).astype("uint16")
