"""Conversions between element types."""

import math as constants

import ml_dtypes
import onnx_ir as ir
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes, minifloats
from tvm_ops.expr.intrinsics import cast, is_nan, let, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.activation import clamp
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import element_type, like, one_of, select, typed
from tvm_ops.ops.registry import Pattern, operator
from tvm_ops.ops.trace import Stored, as_stored


def dtype_named(code: int) -> str:
    """The element type that an attribute such as Cast's `to` stands for."""
    names = {int(dtype): dtype for dtype in ir.DataType if dtype != ir.DataType.UNDEFINED}
    if code not in names or str(names[code].numpy()) not in dtypes.SUPPORTED:
        raise Error(f"the element type {names[code].name.lower() if code in names else code} is not supported")
    return str(names[code].numpy())


def converted(value: Expr, dtype: str, saturate: bool = False, round_mode: str = "up") -> Expr:
    """`value` in the arithmetic type of `dtype`, such that encoding it gives what Cast prescribes."""
    wide = dtypes.arithmetic(dtype)
    if wide == "bool":
        return value != like(0, value)
    if dtypes.width(dtype) < 8 and not dtypes.is_float(dtype) and dtypes.is_float(dtype_of(value)):
        # The standard leaves a float that is out of range undefined. It becomes 0, as in ml_dtypes.
        facts = ml_dtypes.iinfo(dtype)
        return let(value, lambda v: cast(select(tirx.all(v > facts.min - 1, v < facts.max + 1), v, 0), wide))
    if wide == dtype or not dtypes.is_float(dtype):
        return cast(value, wide)
    value = _rounded_to_odd(value)
    if dtype == minifloats.POWER_OF_TWO:
        return let(math("fabs", value), lambda size: _power_of_two(size, saturate, round_mode))
    if saturate and dtype.startswith("float8"):
        largest = float(ml_dtypes.finfo(dtype).max)
        return clamp(value, -largest, largest)
    return value


def convert(x: Tensor, dtype: str) -> Tensor:
    return typed(elementwise(lambda v: converted(v, dtype), x), dtype)


def _power_of_two(size: Expr, saturate: bool, round_mode: str) -> Expr:
    def rounded(in_range: Expr) -> Expr:
        is_lost = is_nan(size) if saturate else in_range != size
        return select(is_lost, constants.nan, minifloats.round_to_power(in_range, round_mode))

    return let(clamp(size, 2.0**-127, 2.0**127), rounded)


def _rounded_to_odd(value: Expr) -> Expr:
    """To float32, with the last bit set if any was lost, so that rounding again is as good as rounding once."""

    def from_integer(n: Expr) -> Expr:
        low, is_long = like(0x7FF, n), math("fabs", cast(n, "float64")) >= 2.0**53
        return cast(select(is_long, (n | (n & low) + low) & ~low, n), "float64")

    def from_double(exact: Expr) -> Expr:
        nearest = cast(exact, "float32")
        size, wanted = math("fabs", cast(nearest, "float64")), math("fabs", exact)
        truncated = tirx.reinterpret("int32", nearest) - (size > wanted).astype("int32")
        return tirx.reinterpret("float32", truncated | (size != wanted).astype("int32"))

    source = dtype_of(value)
    if source == "float32" or dtypes.itemsize(source) <= 2:
        return cast(value, "float32")
    return let(let(value, from_integer) if source.endswith("int64") else cast(value, "float64"), from_double)


def _register_casts(since: int, saturates_every_infinity: bool) -> None:
    def apply(x: Tensor, dtype: str, saturate: int, round_mode: str) -> Tensor:
        one_of("round_mode", round_mode, minifloats.ROUND_MODES)

        def element(v: Expr) -> Expr:
            result = converted(v, dtype, bool(saturate), round_mode)
            if saturates_every_infinity or not dtype.endswith("fnuz") or not dtypes.is_float(dtype_of(v)):
                return result
            return select(math("fabs", v) == like(constants.inf, v), constants.nan, result)

        return typed(elementwise(element, x), dtype)

    @operator("Cast", Pattern.ELEMENTWISE, since=since)
    def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
        return apply(x, dtype_named(to), saturate, round_mode)

    @operator("CastLike", since=since)
    def cast_like(x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
        return apply(x, element_type(other), saturate, round_mode)


_register_casts(since=1, saturates_every_infinity=False)
_register_casts(since=24, saturates_every_infinity=True)


@operator("BitCast", Pattern.ELEMENTWISE)
def bit_cast(x: Tensor, *, to: int) -> Stored:
    source, dtype = as_stored(x), dtype_named(to)
    if dtypes.width(source.dtype) != dtypes.width(dtype):
        raise Error(f"{source.dtype} and {dtype} differ in their number of bits")
    return Stored(elementwise(lambda v: tirx.reinterpret(dtypes.storage(dtype), v), source.tensor), dtype)
