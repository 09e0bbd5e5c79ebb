"""Exact products of quantized tensors, for the composites and the passes to build on.

Kernels multiply uint8 by int8 and know no zero points. Those become terms after the product,

    sum((x - zx) (w - zw)) = sum(x w) - zx sum(w - zw) - zw sum(x)

of which the second folds to a constant and the third is mostly absent. All of it is exact modulo 2^32.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.graph import values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT

BYTES = ("uint8", "int8")


def zero_of(x: ir.Value) -> values.Array:
    return np.zeros((), values.info(x).dtype)


def is_zero(value: ir.Value | None) -> bool:
    return value is None or (values.is_constant(value) and not values.constant(value).any())


def flipped(op: Builder, x: ir.Value | values.Array) -> ir.Value:
    earlier = x.producer() if isinstance(x, ir.Value) else None
    is_undone = earlier is not None and (earlier.domain, earlier.op_type) == (DIALECT, "FlipSign")
    return values.operand(earlier if is_undone else None, 0) or op(f"{DIALECT}.FlipSign", x)


def plus(op: Builder, sums: ir.Value, addend: ir.Value) -> ir.Value:
    """`sums + addend` in int32, where constant addends are gathered into one."""
    earlier = sums.producer()
    if earlier is not None and earlier.op_type == "Add" and all(map(values.is_constant, (addend, earlier.inputs[1]))):
        return op("Add", earlier.inputs[0], op("Add", earlier.inputs[1], addend))
    return op("Add", sums, addend)


def matmul(op: Builder, a: ir.Value, a_zero: ir.Value | None, b: ir.Value, b_zero: ir.Value | None) -> ir.Value:
    """The zero points broadcast against their matrices, and do not vary along the reduced axis."""
    (a, a_zero), (b, b_zero) = _as_type(op, a, a_zero, "uint8"), _as_type(op, b, b_zero, "int8")
    sums = op(f"{DIALECT}.ByteMatMul", a, b)
    depth, ranks = values.info(a).shape[-1], (values.info(a).rank, values.info(b).rank)
    keepdims = int(min(ranks) > 1)
    if b_zero is not None:
        row_sums = op(f"{DIALECT}.ByteSum", a, axes=[ranks[0] - 1], keepdims=int(ranks[1] > 1))
        sums = op("Sub", sums, op("Mul", row_sums, _without(op, _int32(op, b_zero), -2, keepdims)))
    if a_zero is not None:
        column_sums = op(f"{DIALECT}.ByteSum", b, axes=[max(ranks[1] - 2, 0)], keepdims=keepdims)
        b_zero = None if b_zero is None else _without(op, b_zero, -2, keepdims)
        sums = _without_left_zero(op, sums, _without(op, a_zero, -1, keepdims), column_sums, b_zero, depth)
    return sums


def convolution(
    op: Builder, x: ir.Value, x_zero: ir.Value | None, weights: ir.Value, w_zero: ir.Value | None, **attributes: Any
) -> ir.Value:
    """Of a channels-last image. `x_zero` is a scalar, and `w_zero` a scalar or a vector."""
    (x, x_zero), (weights, w_zero) = _as_type(op, x, x_zero, "uint8"), _as_type(op, weights, w_zero, "int8")
    border = zero_of(x) if x_zero is None else x_zero
    sums = op(f"{DIALECT}.ByteConv", x, weights, border, outputs=None, **attributes)
    filters, *window = values.info(weights).shape
    if w_zero is not None:
        groups = attributes.get("group", 1)
        ones = op("Expand", np.int8(1), [groups, *window])
        window_sums = op(f"{DIALECT}.ByteConv", x, ones, border, outputs=None, **attributes)
        if groups > 1 and not dims.same(groups, filters):
            axis, block = values.info(x).rank - 1, int(filters // groups)
            window_sums = op(f"{DIALECT}.RepeatBlocks", window_sums, [filters], axis=axis, block_size=block)
        sums = op("Sub", sums, op("Mul", window_sums, _int32(op, w_zero)))
    if x_zero is not None:
        depth = dims.product(window)
        filter_sums = op(f"{DIALECT}.ByteSum", reshape(op, weights, [filters, depth]), axes=[1], keepdims=0)
        sums = _without_left_zero(op, sums, x_zero, filter_sums, w_zero, depth)
    return sums


def _without_left_zero(
    op: Builder, sums: ir.Value, zero: ir.Value, right_sums: ir.Value, right_zero: ir.Value | None, depth: Dim
) -> ir.Value:
    if right_zero is not None:
        count = _int32(op, op("Reshape", [depth], []))
        right_sums = op("Sub", right_sums, op("Mul", _int32(op, right_zero), count))
    return op("Add", sums, op("Mul", right_sums, op("Neg", _int32(op, zero))))


def _as_type(op: Builder, x: ir.Value, zero: ir.Value | None, dtype: str) -> tuple[ir.Value, ir.Value | None]:
    """The same differences in another type of byte. A zero point of 0 is None."""
    own = values.info(x).dtype
    if own not in BYTES or (zero is not None and values.info(zero).dtype != own):
        raise Error("a quantized operand must be of uint8 or int8, and its zero point of the same type")
    if own != dtype:
        x, zero = flipped(op, x), flipped(op, zero_of(x) if zero is None else zero)
    return x, None if is_zero(zero) else zero


def _int32(op: Builder, x: ir.Value) -> ir.Value:
    return op("Cast", x, to=TensorProto.INT32)


def _without(op: Builder, zero: ir.Value, axis: int, keepdims: int) -> ir.Value:
    """A product with a vector lacks an axis, and then so must the other operand's zero point."""
    return zero if keepdims or values.info(zero).rank < -axis else op("Squeeze", zero, [axis])
