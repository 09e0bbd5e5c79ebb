"""The quantized operators that ONNX Runtime's tools write, as ONNX's own. The passes then keep them in 8 bits."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.graph import integer, values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.composites import quantization
from tvm_ops.graph.composites.microsoft import MICROSOFT
from tvm_ops.graph.composites.quantization import float32, matmul_integer, per_tensor, product_scale, requantized
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import axis_index
from tvm_ops.ops.registry import DIALECT, Pattern, operator
from tvm_ops.ops.window import to_channels_first, to_channels_last

_composite = partial(operator, pattern=Pattern.COMPOSITE, domain=MICROSOFT)
_FIRST_OPSET_OF_ONE_AXIS_SOFTMAX = 13


def _real(op: Builder, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None) -> ir.Value:
    return op("DequantizeLinear", x, per_tensor(op, scale), zero_point and per_tensor(op, zero_point))


def _like(op: Builder, model: ir.Value, y: ir.Value, scale: ir.Value, zero_point: ir.Value | None) -> ir.Value:
    """Quantize to the type of `model`, unless there is a zero point to give one."""
    zero = integer.zero_of(model) if zero_point is None else per_tensor(op, zero_point)
    return op("QuantizeLinear", y, per_tensor(op, scale), zero)


@_composite("QuantizeLinear")
def quantize_linear(
    op: Builder, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None, *, axis: int = 1
) -> ir.Value:
    return op("QuantizeLinear", x, scale, zero_point, axis=axis)


@_composite("DequantizeLinear")
def dequantize_linear(
    op: Builder, x: ir.Value, scale: ir.Value, zero_point: ir.Value | None, *, axis: int = 1
) -> ir.Value:
    return op("DequantizeLinear", x, scale, zero_point, axis=axis)


def _binary(name: str) -> None:
    @_composite(f"QLinear{name}")
    def apply(
        op: Builder,
        a: ir.Value,
        a_scale: ir.Value,
        a_zero_point: ir.Value | None,
        b: ir.Value,
        b_scale: ir.Value,
        b_zero_point: ir.Value | None,
        y_scale: ir.Value,
        y_zero_point: ir.Value | None,
    ) -> ir.Value:
        y = op(name, _real(op, a, a_scale, a_zero_point), _real(op, b, b_scale, b_zero_point))
        return _like(op, a, y, y_scale, y_zero_point)


_binary("Add")
_binary("Mul")


@_composite("QLinearSigmoid")
def sigmoid(
    op: Builder, x: ir.Value, x_scale: ir.Value, x_zero: ir.Value | None, y_scale: ir.Value, y_zero: ir.Value | None
) -> ir.Value:
    return _like(op, x, op("Sigmoid", _real(op, x, x_scale, x_zero)), y_scale, y_zero)


@_composite("QLinearLeakyRelu")
def leaky_relu(
    op: Builder,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero: ir.Value | None,
    y_scale: ir.Value,
    y_zero: ir.Value | None,
    *,
    alpha: float = 0.01,
) -> ir.Value:
    return _like(op, x, op("LeakyRelu", _real(op, x, x_scale, x_zero), alpha=alpha), y_scale, y_zero)


@_composite("QLinearSoftmax")
def softmax(
    op: Builder,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero: ir.Value | None,
    y_scale: ir.Value,
    y_zero: ir.Value | None,
    *,
    opset: int,
    axis: int = -1,
) -> ir.Value:
    shape = rows = list(values.info(x).shape)
    axis = axis_index(axis, len(shape))
    if opset < _FIRST_OPSET_OF_ONE_AXIS_SOFTMAX:
        rows = [*shape[:axis], dims.product(shape[axis:])]
    y = op("Softmax", _real(op, reshape(op, x, rows), x_scale, x_zero), axis=axis)
    return reshape(op, _like(op, x, y, y_scale, y_zero), shape)


@_composite("QLinearWhere")
def where(
    op: Builder,
    condition: ir.Value,
    a: ir.Value,
    a_scale: ir.Value,
    a_zero_point: ir.Value | None,
    b: ir.Value,
    b_scale: ir.Value,
    b_zero_point: ir.Value | None,
    y_scale: ir.Value,
    y_zero_point: ir.Value | None,
) -> ir.Value:
    y = op("Where", condition, _real(op, a, a_scale, a_zero_point), _real(op, b, b_scale, b_zero_point))
    return _like(op, a, y, y_scale, y_zero_point)


@_composite("QLinearConcat")
def concat(op: Builder, y_scale: ir.Value, y_zero_point: ir.Value, *inputs: ir.Value, axis: int) -> ir.Value:
    if len(inputs) % 3:
        raise Error("each tensor must come with a scale and a zero point")
    parts = [_real(op, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _like(op, inputs[0], op("Concat", *parts, axis=axis), y_scale, y_zero_point)


def _pooled(op: Builder, name: str, x: ir.Value, channels_last: int, **attributes: object) -> ir.Value:
    if not channels_last:
        return op(name, x, outputs=None, **attributes)
    rank = values.info(x).rank
    pooled = op(name, op("Transpose", x, perm=to_channels_first(rank)), outputs=None, **attributes)
    return op("Transpose", pooled, perm=to_channels_last(rank))


@_composite("QLinearGlobalAveragePool")
def global_average_pool(
    op: Builder,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero: ir.Value | None,
    y_scale: ir.Value,
    y_zero: ir.Value | None,
    *,
    channels_last: int = 0,
) -> ir.Value:
    return _like(op, x, _pooled(op, "GlobalAveragePool", _real(op, x, x_scale, x_zero), channels_last), y_scale, y_zero)


@_composite("QLinearAveragePool")
def average_pool(
    op: Builder,
    x: ir.Value,
    x_scale: ir.Value,
    x_zero: ir.Value | None,
    y_scale: ir.Value,
    y_zero: ir.Value | None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> ir.Value:
    window = {"kernel_shape": kernel_shape, "strides": strides, "ceil_mode": ceil_mode}
    padding = {"auto_pad": auto_pad, "pads": pads, "count_include_pad": count_include_pad}
    y = _pooled(op, "AveragePool", _real(op, x, x_scale, x_zero), channels_last, **window, **padding)
    return _like(op, x, y, y_scale, y_zero)


@_composite("QGemm")
def gemm(
    op: Builder,
    a: ir.Value,
    a_scale: ir.Value,
    a_zero_point: ir.Value,
    b: ir.Value,
    b_scale: ir.Value,
    b_zero_point: ir.Value,
    c: ir.Value | None,
    y_scale: ir.Value | None,
    y_zero_point: ir.Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> ir.Value:
    if any(values.info(each).rank != 2 for each in (a, b)):
        raise Error("A and B must have rank 2")
    a, b = (op("Transpose", x) if flag else x for x, flag in ((a, transA), (b, transB)))
    sums = matmul_integer(op, a, b, a_zero_point, b_zero_point)
    sums = sums if c is None else integer.plus(op, sums, c)
    scale = op("Mul", product_scale(op, a, a_scale, b, b_scale), np.float32(alpha))
    if y_scale is None and y_zero_point is None:
        return op(f"{DIALECT}.Dequantize", sums, scale)
    if y_scale is None or y_zero_point is None:
        raise Error("y_scale and y_zero_point must be given together")
    return requantized(op, sums, scale, y_scale, y_zero_point)


@_composite("MatMulIntegerToFloat")
def matmul_integer_to_float(
    op: Builder,
    a: ir.Value,
    b: ir.Value,
    a_scale: ir.Value,
    b_scale: ir.Value,
    a_zero_point: ir.Value | None,
    b_zero_point: ir.Value | None,
    bias: ir.Value | None,
) -> ir.Value:
    sums = matmul_integer(op, a, b, a_zero_point, b_zero_point)
    y = op(f"{DIALECT}.Dequantize", sums, product_scale(op, a, a_scale, b, b_scale))
    return op("CastLike", y if bias is None else op("Add", y, float32(op, bias)), a_scale)


@_composite("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    op: Builder, a: ir.Value, b: ir.Value, b_scale: ir.Value, b_zero_point: ir.Value | None, bias: ir.Value | None
) -> ir.Value:
    a, a_scale, a_zero_point = quantization.dynamic_quantize_linear(op, a)
    return matmul_integer_to_float(op, a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)
