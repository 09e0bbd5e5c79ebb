"""A convolution or matrix product of dequantized bytes is their integer product, dequantized."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.graph import integer, values
from tvm_ops.graph.rewrite import Rule, argument, either_order, made_only_for_us, name_of
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT

QUANTIZE, DEQUANTIZE, REQUANTIZE = (f"{DIALECT}.{name}" for name in ("Quantize", "Dequantize", "Requantize"))

_LARGEST_SUM = 2**31 - 1


@dataclass(frozen=True)
class Quantized:
    """Stands for `(x - zero) * scale`. The scale and the zero point are scalars, or have the rank of `x`."""

    x: ir.Value
    scale: ir.Value
    zero: ir.Value | None

    @classmethod
    def behind(cls, op: Builder, value: ir.Value | None, dtypes: Container[str] = integer.BYTES) -> "Quantized | None":
        """Constants count too, though they are folded, and so does what Gemm and BatchNorm do to them."""
        node = None if value is None or values.info(value).dtype != "float32" else value.producer()
        if node is None:
            return None
        if name_of(node) == DEQUANTIZE:
            x, scale = values.operands(node)[:2]
            is_plain = values.info(x).dtype in dtypes and values.info(scale).dtype == "float32"
            return cls(x, scale, values.operand(node, 2)) if is_plain else None
        if name_of(node) not in ("Transpose", "Mul") or not values.is_constant(value):
            return None
        if (inner := cls.behind(op, node.inputs[0], dtypes)) is None:
            return None
        if name_of(node) == "Mul":
            fits = dims.same_shape(values.info(inner.x).shape, values.info(value).shape)
            fits &= values.info(node.inputs[1]).rank in (0, values.info(value).rank)
            return cls(inner.x, op("Mul", inner.scale, node.inputs[1]), inner.zero) if fits else None

        def transposed(each: ir.Value) -> ir.Value:
            return op("Transpose", each, perm=argument(node, "perm")) if values.info(each).rank else each

        return cls(transposed(inner.x), transposed(inner.scale), inner.zero and transposed(inner.zero))

    def varies_only_along(self, *axes: int) -> bool:
        shapes = [values.info(each).shape for each in (self.scale, self.zero) if each is not None]
        return all(dims.is_constant(size, 1) or axis in axes for shape in shapes for axis, size in enumerate(shape))

    @property
    def largest(self) -> int:
        """A bound on `|x - zero|`."""
        if self.zero is not None and not (values.is_constant(self.zero) and values.info(self.zero).size):
            return 255
        zero = 0 if self.zero is None else values.constant(self.zero).astype(int)
        limits = np.iinfo(values.info(self.x).dtype)
        return int(np.maximum(limits.max - zero, zero - limits.min).max())


def _room(left: Quantized, right: Quantized, depth: Dim) -> int:
    """How much can be added to any sum without overflow. Floats would not overflow, so negative room declines."""
    return _LARGEST_SUM - depth * left.largest * right.largest if isinstance(depth, int) else -1


def _dequantized(op: Builder, sums: ir.Value, scale: ir.Value, room: int) -> ir.Value:
    result = op(DEQUANTIZE, sums, scale)
    result.meta["room"] = room
    return result


def convolution(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != f"{DIALECT}.Conv":
        return None
    image, weights = (Quantized.behind(op, each) for each in node.inputs[:2])
    if not (image and weights and image.varies_only_along() and weights.varies_only_along(0)):
        return None
    if (room := _room(image, weights, dims.product(values.info(weights.x).shape[1:]))) < 0:
        return None
    x_zero, w_zero = image.zero and op("Reshape", image.zero, []), weights.zero and op("Reshape", weights.zero, [-1])
    sums = integer.convolution(op, image.x, x_zero, weights.x, w_zero, **values.attributes(node))
    result = _dequantized(op, sums, op("Reshape", op("Mul", image.scale, weights.scale), [-1]), room)
    bias = values.operand(node, 2)
    return result if bias is None else _with_integer_bias(op, result, bias) or op("Add", result, bias)


def matmul(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "MatMul" or min(ranks := [values.info(each).rank for each in node.inputs]) < 2:
        return None
    a, b = (Quantized.behind(op, each) for each in node.inputs)
    if not (a and b and a.varies_only_along(ranks[0] - 2) and b.varies_only_along(ranks[1] - 1)):
        return None
    if (room := _room(a, b, values.info(a.x).shape[-1])) < 0:
        return None
    return _dequantized(op, integer.matmul(op, a.x, a.zero, b.x, b.zero), op("Mul", a.scale, b.scale), room)


def bias(node: ir.Node, op: Builder) -> ir.Value | None:
    for product, addend in either_order(node if name_of(node) == "Add" else None):
        if "room" in product.meta and made_only_for_us(product, DEQUANTIZE):
            return _with_integer_bias(op, product, addend)
    return None


def _with_integer_bias(op: Builder, product: ir.Value, addend: ir.Value) -> ir.Value | None:
    """Add a bias before dequantizing, if it is counted in the product's own units."""
    counted, source = Quantized.behind(op, addend, ["int32"]), product.producer()
    assert source is not None
    sums, scale = values.operands(source)
    if counted is None or counted.zero is not None or not all(map(values.is_constant, (addend, scale))):
        return None
    if not np.allclose(values.constant(counted.scale), values.constant(scale), rtol=1e-6, atol=0):
        return None
    room = product.meta["room"] - int(np.abs(values.constant(counted.x).astype(int)).max(initial=0))
    return _dequantized(op, integer.plus(op, sums, counted.x), scale, room) if room >= 0 else None


RULES: list[Rule] = [convolution, matmul, bias]
