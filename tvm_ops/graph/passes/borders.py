"""Folding a Pad with zeros into the convolution that follows. Never into a MaxPool, where a zero could win."""

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.graph import values
from tvm_ops.graph.passes.transposes import order_of
from tvm_ops.graph.rewrite import Rule, argument, made_by, name_of
from tvm_ops.graph.values import Builder


def into_convolution(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "Conv" or argument(node, "auto_pad") not in ("NOTSET", "VALID"):
        return None
    # TensorFlow's exports pad while the channels are last.
    transpose = made_by(node.inputs[0], "Transpose")
    pad = made_by((transpose or node).inputs[0], "Pad")
    if pad is None or not _fills_with_zeros(pad):
        return None
    x, amounts = values.operands(pad)[0], _amounts(pad)
    order = order_of(transpose) if transpose else range(values.info(x).rank)
    befores, afters = zip(*(amounts.get(axis, (0, 0)) for axis in order))
    added = [*befores[2:], *afters[2:]]
    if not dims.is_static(*befores, *afters) or any(befores[:2] + afters[:2]) or min(added) < 0:
        return None
    own = argument(node, "pads") if argument(node, "auto_pad") == "NOTSET" else None
    pads = [extra + size for extra, size in zip(added, own or [0] * len(added))]
    attributes = values.attributes(node) | {"auto_pad": "NOTSET", "pads": pads}
    image = op("Transpose", x, perm=list(order)) if transpose else x
    return op("Conv", image, *node.inputs[1:], outputs=None, **attributes)


def _fills_with_zeros(pad: ir.Node) -> bool:
    fill = values.operand(pad, 2)
    number = values.attributes(pad).get("value", 0) if fill is None else values.scalar(fill)
    return bool(argument(pad, "mode") == "constant" and number == 0)


def _amounts(pad: ir.Node) -> dict[int, tuple[Dim, Dim]]:
    rank, pads, axes = values.info(pad.outputs[0]).rank, argument(pad, "pads"), values.operand(pad, 3)
    chosen = range(rank) if axes is None else [int(axis) % rank for axis in values.constant(axes).ravel()]
    return dict(zip(chosen, zip(pads, pads[len(chosen) :])))


RULES: list[Rule] = [into_convolution]
