"""Folding a constant factor or addend for each channel, as BatchNorm leaves them, into a convolution's weights."""

import numpy as np
import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.rewrite import Rule, either_order, is_per_channel, made_only_for_us, name_of, same_shape
from tvm_ops.graph.values import Builder


def into_convolution(node: ir.Node, op: Builder) -> ir.Value | None:
    for result, term in either_order(node if name_of(node) in ("Mul", "Add") else None):
        conv = made_only_for_us(result, "Conv")
        if conv is None or not same_shape(result, node.outputs[0]) or not _can_fold(term, result):
            continue
        x, weights, bias = conv.inputs[0], conv.inputs[1], values.operand(conv, 2)
        if not all(map(values.is_constant, values.operands(conv)[1:])):
            continue
        filters, *window = values.info(weights).shape
        vector = op("Expand", op("Reshape", term, [-1]), [filters])
        if name_of(node) == "Add":
            bias = vector if bias is None else op("Add", bias, vector)
        else:
            weights = op("Mul", weights, op("Reshape", vector, [filters, *[1] * len(window)]))
            bias = None if bias is None else op("Mul", bias, vector)
        return op("Conv", x, weights, bias, outputs=None, **values.attributes(conv))
    return None


def _can_fold(term: ir.Value, image: ir.Value) -> bool:
    if not is_per_channel(term, image) or values.info(term).dtype != "float32":
        return False
    # An infinite factor would meet weights of both signs, and give NaN.
    return bool(np.isfinite(values.constant(term)).all())


RULES: list[Rule] = [into_convolution]
