"""Joining a pointwise convolution to the depthwise one after it, so that the wide image between them stays cached."""

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.rewrite import Rule, argument, made_only_for_us, name_of
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT
from tvm_ops.ops.window import Window

_CONV = f"{DIALECT}.Conv"
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Swish", "HardSwish", "Gelu")
# Threads compute the rows between their bands twice. On a lower image that costs more than the cache saves.
_FEWEST_ROWS = 14
# With more, the product's arithmetic hides the writing of its result.
_MOST_CHANNELS = 128


def join_expansion(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != _CONV or (window := _window(node)) is None:
        return None
    activation = made_only_for_us(node.inputs[0], *_ACTIVATIONS)
    first = made_only_for_us((activation or node).inputs[0], _CONV)
    if first is None or (own := _window(first)) is None or argument(first, "group") != 1:
        return None
    wide, narrow = values.info(first.inputs[1]).shape[:2]
    is_pointwise = {*own.kernel, *own.strides} == {1} and own.output == own.image
    is_depthwise = values.info(node.inputs[1]).shape[:2] == (wide, 1) and max(window.kernel) > 1
    if not is_pointwise or not is_depthwise or narrow > _MOST_CHANNELS or window.image[0] < _FEWEST_ROWS:
        return None
    options, bounds = (values.attributes(activation), activation.inputs[1:]) if activation else ({}, ())
    if options.get("approximate") == "none":
        del options["approximate"]
    if options.keys() - {"alpha"}:
        return None
    return op(
        f"{DIALECT}.ExpandedConv",
        first.inputs[0],
        *(values.operand(each, position) for each in (node, first) for position in (1, 2)),
        *bounds,
        outputs=None,
        activation=activation.op_type if activation else "Identity",
        pads=[*window.before, *window.after],
        strides=window.strides,
        **options,
    )


def _window(conv: ir.Node) -> Window | None:
    """That of a convolution of floats on two axes of known sizes, with constant weights and no dilation."""
    image, weights = (values.info(each) for each in conv.inputs[:2])
    if image.rank != 4 or image.dtype != "float32" or not values.is_constant(conv.inputs[1]):
        return None
    if not dims.is_static(*image.shape[1:]) or not all(image.shape[1:]) or not weights.size:
        return None
    window = Window.over(image.shape[1:-1], weights.shape[2:], **values.attributes(conv))
    return window if max(window.dilations) == 1 and min(window.output) > 0 else None


RULES: list[Rule] = [join_expansion]
