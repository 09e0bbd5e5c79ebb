"""Element types, as onnxruntime spells and numbers them."""

from typing import Any

import numpy as np

from tvm_ops.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from tvm_ops.runtime.model import numpy_type

# By ONNX's code, from 1. Importing ONNX for this would take longer than starting a session.
_BY_CODE = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
    *("float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
    *("float6_e2m3fn", "float6_e3m2fn"),
)
_IRREGULAR = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}
_IRREGULAR |= {"float6_e2m3fn": "float6e2m3", "float6_e3m2fn": "float6e3m2"}


def spelling(dtype: str) -> str:
    return f"tensor({_IRREGULAR.get(dtype, dtype.replace('_', ''))})"


def code(dtype: np.dtype[Any]) -> int:
    return _BY_CODE.index(str(dtype)) + 1


def element_type(given: Any) -> np.dtype[Any]:
    """From a NumPy type or an ONNX code."""
    if not isinstance(given, int | np.integer):
        dtype: np.dtype[Any] = np.dtype(given)
        return dtype
    if not 1 <= given <= len(_BY_CODE):
        raise InvalidArgument(f"{given} is not the code of an ONNX element type")
    return numpy_type(_BY_CODE[given - 1])
