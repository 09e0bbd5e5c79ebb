"""The operators that quantized models are written with. Scales and zero points broadcast, as NumPy's operands do."""

from typing import Any

import ml_dtypes
from tvm import tirx

from tvm_ops.expr import dtypes
from tvm_ops.expr.intrinsics import BYTE_INDEX, call, cast
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops import reducers
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import compute, element_type, like, replaced, require_shape, scalar, shape_of, typed
from tvm_ops.ops.cast import converted
from tvm_ops.ops.convolution import convolved
from tvm_ops.ops.matmul import matmul
from tvm_ops.ops.pooling import average_pool
from tvm_ops.ops.registry import DIALECT, Dims, Pattern, operator

_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits, and ties go to even.
_ROUNDER_BITS = 0x4B400000


def _limits(zero: Expr, dtype: str) -> tuple[Expr, Expr]:
    """The range of an integer type, less its zero point."""
    limits, offset = ml_dtypes.iinfo(dtype), cast(zero, "float32")
    return like(limits.min, offset) - offset, like(limits.max, offset) - offset


def _saturated(value: Expr, zero: Expr, dtype: str) -> Expr:
    """`round(value) + zero`, within the range of an integer type. NaN gives the lowest value.

    The bits of positive floats are in order, so the upper limit is left to the narrowing, which can saturate.
    """
    limits, (low, _) = ml_dtypes.iinfo(dtype), _limits(zero, dtype)
    # Max and Min name the value once. TVM's analysis copies it into each use, at every step of a fused chain.
    bits = tirx.reinterpret("uint32", tirx.Max(value, low) + like(_ROUNDER, value))
    steps = bits - (_ROUNDER_BITS + limits.min - zero.astype("int32")).astype("uint32")
    return (tirx.Min(steps, like(limits.max - limits.min, steps)).astype("int32") + limits.min).astype(dtype_of(zero))


def _rounded(value: Expr, dtype: str) -> Expr:
    return dtypes.decode(dtypes.encode(converted(value, dtype), dtype), dtype)


def _quantized(units: Tensor, zero_point: Tensor, saturate: bool = True) -> Tensor:
    dtype = element_type(zero_point)

    def element(value: Expr, zero: Expr) -> Expr:
        value = cast(value, "float32")
        return converted(value + zero, dtype, saturate) if dtypes.is_float(dtype) else _saturated(value, zero, dtype)

    return typed(elementwise(element, units, zero_point), dtype)


@operator("Quantize", Pattern.ELEMENTWISE, domain=DIALECT)
def quantize(x: Tensor, scale: Tensor, zero_point: Tensor, *, precision: str = "float32", saturate: int = 1) -> Tensor:
    def quotient(value: Expr, divisor: Expr) -> Expr:
        return _rounded(_rounded(value, precision) / _rounded(divisor, precision), precision)

    return _quantized(elementwise(quotient, x, scale), zero_point, bool(saturate))


@operator("Requantize", Pattern.ELEMENTWISE, domain=DIALECT)
def requantize(units: Tensor, zero_point: Tensor) -> Tensor:
    """Quantize what is counted in units of the scale already, which takes no division."""
    return _quantized(units, zero_point)


@operator("RoundUnits", Pattern.ELEMENTWISE, domain=DIALECT)
def round_units(units: Tensor, zero_point: Tensor) -> Tensor:
    """`Requantize(units, zero_point) - zero_point`, without leaving float32."""

    def element(value: Expr, zero: Expr) -> Expr:
        low, high = _limits(zero, element_type(zero_point))
        return tirx.Min(tirx.Max(value, low), high) + like(_ROUNDER, value) - like(_ROUNDER, value)

    return elementwise(element, units, zero_point)


@operator("Dequantize", Pattern.ELEMENTWISE, domain=DIALECT)
def dequantize(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, dtype: str = "float32") -> Tensor:
    def element(value: Expr, factor: Expr, zero: Expr | None = None) -> Expr:
        if zero is not None:
            exact = "float32" if dtype_of(value) != "int32" else "int64"
            value = cast(value, exact) - cast(zero, exact)
        return cast(value, "float32") * factor

    return typed(elementwise(element, x, scale, *([] if zero_point is None else [zero_point])), dtype)


@operator("RepeatBlocks", domain=DIALECT)
def repeat_blocks(x: Tensor, length: Dims, *, axis: int, block_size: int) -> Tensor:
    """The scale or zero point of each element, from that of each block."""
    return compute(replaced(shape_of(x), axis, length[0]), lambda *i: x(*replaced(i, axis, i[axis] // block_size)))


@operator("FlipSign", Pattern.ELEMENTWISE, domain=DIALECT)
def flip_sign(x: Tensor) -> Tensor:
    """int8 plus 128 as uint8, or uint8 minus 128 as int8."""
    other = "uint8" if dtype_of(x) == "int8" else "int8"
    return elementwise(lambda v: (v.astype("uint8") ^ tirx.const(0x80, "uint8")).astype(other), x)


@operator("LookUp", Pattern.ELEMENTWISE, domain=DIALECT)
def look_up(x: Tensor, table: Tensor) -> Tensor:
    """The table does not broadcast, so this is made only after the passes that move elementwise operators."""
    require_shape(table, "the table", [256])
    return elementwise(lambda v: table(call("int64", BYTE_INDEX, v)), x)


def _widened(x: Tensor) -> Tensor:
    return elementwise(lambda v: v.astype("int32"), x)


@operator("ByteMatMul", domain=DIALECT)
def byte_matmul(a: Tensor, b: Tensor) -> Tensor:
    """The int32 product of uint8 and int8."""
    return matmul(_widened(a), _widened(b))


@operator("ByteConv", domain=DIALECT)
def byte_conv(
    x: Tensor,
    weights: Tensor,
    border: Tensor,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    """The int32 convolution of a channels-last uint8 image, which is padded with `border`, and int8 weights."""
    geometry: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    fill = scalar(border, "the zero point").astype("int32")
    return convolved(_widened(x), _widened(weights), fill, group, kernel_shape, **geometry)


@operator("ByteSum", domain=DIALECT)
def byte_sum(x: Tensor, *, axes: list[int], keepdims: int = 1) -> Tensor:
    total: Tensor = reducers.reduce(reducers.SUM, _widened(x), axes, bool(keepdims))
    return total


@operator("ByteAveragePool", domain=DIALECT)
def byte_average_pool(
    x: Tensor,
    *,
    zero_point: int,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    """The float32 average pooling of `x - zero_point`."""
    geometry: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    pooled: Tensor = average_pool(
        elementwise(lambda v: cast(v, "float32") - tirx.const(zero_point, "float32"), x),
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        **geometry,
    )
    return pooled
