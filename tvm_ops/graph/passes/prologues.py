"""Folding a scale for each channel into the pointwise convolution that follows, where no kernel before can take it."""

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.rewrite import Rule, argument, either_order, made_by, made_only_for_us, name_of, same_shape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT

_FEWEST_CHANNELS = 48  # With fewer, no implementation copies its rows.


def into_convolution(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != f"{DIALECT}.Conv" or not values.is_constant(node.inputs[1]):
        return None
    weights, image = values.info(node.inputs[1]), values.operands(node)[0]
    is_pointwise = {*weights.shape[2:], argument(node, "group")} == {1} and not any(argument(node, "pads") or ())
    if not is_pointwise or weights.dtype != "float32" or weights.shape[1] < _FEWEST_CHANNELS:
        return None
    rectifier = made_only_for_us(image, "Relu")
    shifted = values.operands(rectifier)[0] if rectifier else image
    scaled, shift = _by_channel(shifted, "Add")
    x, scale = _by_channel(scaled, "Mul")
    if scale is None or (len(x.consumers()) == 1 and not made_by(x, "Concat")):
        return None
    operands = x, node.inputs[1], values.operand(node, 2), scale, shift
    return op(
        f"{DIALECT}.ScaledConv", *operands, rectifies=int(rectifier is not None), strides=argument(node, "strides")
    )


def _by_channel(value: ir.Value, name: str) -> tuple[ir.Value, ir.Value | None]:
    """The operands of a Mul or an Add with a term that all pixels share, or else the value itself."""
    for x, term in either_order(made_only_for_us(value, name)):
        pixels = values.info(term).shape[1 - values.info(value).rank : -1]
        if same_shape(x, value) and all(dims.is_constant(size, 1) for size in pixels):
            return x, term
    return value, None


RULES: list[Rule] = [into_convolution]
