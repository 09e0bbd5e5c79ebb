"""One product for the projections of one input, as attention's queries, keys and values are."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.rewrite import Rule, either_order, made_only_for_us, name_of
from tvm_ops.graph.values import Builder

# Joining holds all the weights in memory at once, and saves nothing that matters beside such a product.
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class _Projection:
    result: ir.Value
    x: ir.Value
    weights: ir.Value
    bias: ir.Value | None

    @property
    def columns(self) -> int:
        return int(values.info(self.weights).shape[1])


def join_projections(node: ir.Node, op: Builder) -> ir.Value | None:
    """The first of them adds the joint product, and leaves a part of it for each of the others."""
    if (part := node.meta.pop("joined", None)) is not None:
        return part  # type: ignore[no-any-return]
    if (own := _projection(node)) is None or values.is_widely_used(own.x):
        return None
    ends = [end for user in own.x.consumers() for end in (user, *user.successors()) if end.graph is node.graph]
    siblings = [each for each in map(_projection, dict.fromkeys(ends)) if each and each.x is own.x]
    if len(siblings) < 2 or sum(values.info(each.weights).nbytes for each in siblings) > _MOST_BYTES:
        return None
    joint = op("MatMul", own.x, op("Concat", *(each.weights for each in siblings), axis=1))
    if any(each.bias for each in siblings):
        # Adding -0 changes nothing, not even the sign of a zero.
        biases = (each.bias or np.full(each.columns, -0.0, np.float32) for each in siblings)
        joint = op("Add", joint, op("Concat", *biases, axis=0))
    parts = op("Split", joint, [each.columns for each in siblings], axis=-1, outputs=len(siblings))
    for each, part in zip(siblings, parts):
        if maker := each.result.producer():
            maker.meta["joined"] = part
    return node.meta.pop("joined")  # type: ignore[no-any-return]


def _projection(node: ir.Node) -> _Projection | None:
    """A product with weights and perhaps a bias, that is only reshaped. Anything else would leave its epilogue."""
    if name_of(node) not in ("MatMul", "Add") or "joined" in node.meta or (result := node.outputs[0]).is_graph_output():
        return None
    if values.info(result).dtype != "float32" or any(name_of(user) != "Reshape" for user in result.consumers()):
        return None
    addends = either_order(node if name_of(node) == "Add" else None)
    readings: list[tuple[ir.Node | None, ir.Value | None]] = [(made_only_for_us(a, "MatMul"), b) for a, b in addends]
    for product, bias in readings or [(node, None)]:
        if product is None:
            continue
        x, weights = values.operands(product)
        if not values.is_constant(weights) or values.info(weights).rank != 2 or not values.is_used(result):
            continue
        if bias is None or (values.is_constant(bias) and values.info(bias).shape == values.info(weights).shape[1:]):
            return _Projection(result, x, weights, bias)
    return None


RULES: list[Rule] = [join_projections]
