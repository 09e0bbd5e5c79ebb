"""ONNX's quantization operators, written with the dialect's, whose scales and zero points broadcast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require_equal
from tvm_ops.graph import integer, values
from tvm_ops.graph.building import cast_to, reshape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import axis_index, replaced
from tvm_ops.ops.cast import dtype_named
from tvm_ops.ops.registry import DIALECT, Pattern, operator
from tvm_ops.ops.window import to_channels_first, to_channels_last


def per_tensor(op: Builder, parameter: ir.Value, name: str = "a scale or zero point") -> ir.Value:
    require_equal(values.info(parameter).size, 1, f"the element count of {name} is not 1")
    return op("Reshape", parameter, [])


def _is_per_tensor(parameter: ir.Value) -> bool:
    return dims.is_constant(values.info(parameter).size, 1)


def _along(op: Builder, parameter: ir.Value, x: ir.Value, axis: int, block_size: int = 0) -> ir.Value:
    """A scale or zero point for the whole of `x`, for each place on an axis or for each block, shaped to broadcast."""
    shape, own = values.info(x).shape, values.info(parameter).shape
    if block_size < 0:
        raise Error(f"block_size is {block_size}, and must not be negative")
    if _is_per_tensor(parameter):
        return per_tensor(op, parameter)
    axis = axis_index(axis if len(shape) != 1 else 0, len(shape))
    wanted = replaced(shape, axis, dims.ceil_div(shape[axis], block_size)) if block_size else [shape[axis]]
    if len(own) != len(wanted):
        raise Error(f"a scale or zero point has rank {len(own)}, and must have one element or rank {len(wanted)}")
    for sizes in zip(own, wanted):
        require_equal(*sizes, "the size of a scale or zero point and the size that it must have differ")
    if block_size:
        return op(f"{DIALECT}.RepeatBlocks", parameter, [shape[axis]], axis=axis, block_size=block_size)
    return reshape(op, parameter, replaced([1] * len(shape), axis, shape[axis]))


@operator("QuantizeLinear", Pattern.COMPOSITE)
def quantize_linear(
    op: Builder,
    x: ir.Value,
    scale: ir.Value,
    zero_point: ir.Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> ir.Value:
    dtype = dtype_named(output_dtype or TensorProto.UINT8)
    if zero_point is not None and output_dtype and dtype != values.info(zero_point).dtype:
        raise Error(f"output_dtype is {dtype}, and the zero point is of {values.info(zero_point).dtype}")
    if np.dtype(dtype).itemsize > (1 if "float" in dtype else 2) or dtype == "bool":
        raise Error(f"output_dtype is {dtype}, which is no quantized type")
    division = dtype_named(precision) if precision else values.info(scale).dtype
    division = division if division in ("float16", "bfloat16", "float64") else "float32"
    zero = np.zeros((), dtype) if zero_point is None else _along(op, zero_point, x, axis, block_size)
    factor = _along(op, scale, x, axis, block_size)
    return op(f"{DIALECT}.Quantize", x, factor, zero, precision=division, saturate=saturate)


@operator("DequantizeLinear", Pattern.COMPOSITE)
def dequantize_linear(
    op: Builder,
    x: ir.Value,
    scale: ir.Value,
    zero_point: ir.Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> ir.Value:
    dtype = dtype_named(output_dtype) if output_dtype else values.info(scale).dtype
    if dtype not in ("float32", "float16", "bfloat16"):
        raise Error(f"the result would be of {dtype}; set output_dtype to float, float16 or bfloat16")
    zero = None if zero_point is None else _along(op, zero_point, x, axis, block_size)
    factor = _along(op, scale, x, axis, block_size)
    return op(f"{DIALECT}.Dequantize", x, factor, None if integer.is_zero(zero_point) else zero, dtype=dtype)


@operator("DynamicQuantizeLinear", Pattern.COMPOSITE)
def dynamic_quantize_linear(op: Builder, x: ir.Value) -> list[ir.Value]:
    zero = np.float32(0)
    high, low = op("Max", op("ReduceMax", x, keepdims=0), zero), op("Min", op("ReduceMin", x, keepdims=0), zero)
    span = op("Sub", high, low)
    scale = op("Where", op("Equal", span, zero), np.float32(1), op("Div", span, np.float32(255)))
    zero_point = op("QuantizeLinear", op("Neg", low), scale)
    return [op("QuantizeLinear", x, scale, zero_point), scale, zero_point]


def per_row(op: Builder, parameter: ir.Value, a: ir.Value) -> ir.Value:
    return _beside(op, parameter, a, reduced=-1)


def per_column(op: Builder, parameter: ir.Value, b: ir.Value) -> ir.Value:
    return _beside(op, parameter, b, reduced=-2)


def _beside(op: Builder, parameter: ir.Value, matrix: ir.Value, reduced: int) -> ir.Value:
    """A scale or zero point, shaped to broadcast against the matrix that it belongs to."""
    shape, own = values.info(matrix).shape, values.info(parameter).shape
    if _is_per_tensor(parameter) or len(shape) < 2:
        return per_tensor(op, parameter)
    if len(own) == 1:
        return _along(op, parameter, matrix, -3 - reduced)
    if len(own) > len(shape):
        raise Error(f"a scale or zero point has rank {len(own)}, and its matrix has rank {len(shape)}")
    for size, wanted in zip(reversed(own), reversed(replaced(shape, len(shape) + reduced, 1))):
        if not dims.is_constant(size, 1):
            require_equal(size, wanted, "the size of a scale or zero point and the size that it must have differ")
    return parameter


@operator("MatMulInteger", Pattern.COMPOSITE)
def matmul_integer(
    op: Builder, a: ir.Value, b: ir.Value, a_zero_point: ir.Value | None = None, b_zero_point: ir.Value | None = None
) -> ir.Value:
    a_zero = None if a_zero_point is None else per_row(op, a_zero_point, a)
    return integer.matmul(op, a, a_zero, b, None if b_zero_point is None else per_column(op, b_zero_point, b))


def float32(op: Builder, x: ir.Value) -> ir.Value:
    return cast_to(op, x, "float32")


def product_scale(op: Builder, a: ir.Value, a_scale: ir.Value, b: ir.Value, b_scale: ir.Value) -> ir.Value:
    """What a unit of the integer product of two matrices stands for."""
    scale = op("Mul", float32(op, per_row(op, a_scale, a)), float32(op, per_column(op, b_scale, b)))
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if values.info(x).rank == 1]
    return op("Squeeze", scale, vectors) if vectors and values.info(scale).rank else scale


def requantized(op: Builder, sums: ir.Value, scale: ir.Value, y_scale: ir.Value, y_zero: ir.Value) -> ir.Value:
    multiplier = op("Div", scale, float32(op, per_tensor(op, y_scale, "y_scale")))
    return op(
        f"{DIALECT}.Requantize", op(f"{DIALECT}.Dequantize", sums, multiplier), per_tensor(op, y_zero, "y_zero_point")
    )


@operator("QLinearMatMul", Pattern.COMPOSITE)
def qlinear_matmul(
    op: Builder,
    a: ir.Value,
    a_scale: ir.Value,
    a_zero_point: ir.Value,
    b: ir.Value,
    b_scale: ir.Value,
    b_zero_point: ir.Value,
    y_scale: ir.Value,
    y_zero_point: ir.Value,
) -> ir.Value:
    if all(values.info(each).dtype in integer.BYTES for each in (a, b)):
        sums = matmul_integer(op, a, b, a_zero_point, b_zero_point)
    else:
        left = op("Sub", float32(op, a), float32(op, per_row(op, a_zero_point, a)))
        sums = op("MatMul", left, op("Sub", float32(op, b), float32(op, per_column(op, b_zero_point, b))))
    return requantized(op, sums, product_scale(op, a, a_scale, b, b_scale), y_scale, y_zero_point)


def _per_filter(op: Builder, parameter: ir.Value, weights: ir.Value) -> ir.Value:
    shaped = _along(op, parameter, weights, 0)
    return shaped if _is_per_tensor(parameter) else parameter


def _convolved(
    op: Builder, x: ir.Value, x_zero: ir.Value | None, w: ir.Value, w_zero: ir.Value | None, **attributes: Any
) -> ir.Value:
    """The channels-last sums of a channels-first image."""
    if (rank := values.info(x).rank) < 3:
        raise Error(f"the image has rank {rank}, and must have rank at least 3")
    x_zero = None if x_zero is None else per_tensor(op, x_zero, "x_zero_point")
    w_zero = None if w_zero is None else _per_filter(op, w_zero, w)
    return integer.convolution(op, op("Transpose", x, perm=to_channels_last(rank)), x_zero, w, w_zero, **attributes)


def _channels_first(op: Builder, x: ir.Value) -> ir.Value:
    restored = op("Transpose", x, perm=to_channels_first(values.info(x).rank))
    restored.meta["is_layout"] = True
    return restored


@operator("ConvInteger", Pattern.COMPOSITE)
def conv_integer(
    op: Builder,
    x: ir.Value,
    w: ir.Value,
    x_zero_point: ir.Value | None = None,
    w_zero_point: ir.Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> ir.Value:
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = _convolved(op, x, x_zero_point, w, w_zero_point, group=group, kernel_shape=kernel_shape, **geometry)
    return _channels_first(op, sums)


@operator("QLinearConv", Pattern.COMPOSITE)
def qlinear_conv(
    op: Builder,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero_point: ir.Value,
    w: ir.Value,
    w_scale: ir.Value,
    w_zero_point: ir.Value,
    y_scale: ir.Value,
    y_zero_point: ir.Value,
    bias: ir.Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> ir.Value:
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = _convolved(op, x, x_zero_point, w, w_zero_point, group=group, kernel_shape=kernel_shape, **geometry)
    if bias is not None:
        sums = integer.plus(op, sums, _per_filter(op, bias, w))
    scale = op("Mul", per_tensor(op, x_scale, "x_scale"), _per_filter(op, w_scale, w))
    return _channels_first(op, requantized(op, sums, scale, y_scale, y_zero_point))
