"""Nodes with very many inputs, as several narrow ones.

One kernel for all would take more than linear time to build, and hold more pointers than there are registers.
"""

import functools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.building import narrowed_like, widened
from tvm_ops.graph.values import Builder

_MOST_TERMS = 32
_MOST_PARTS = 128


def in_steps(node: ir.Node, op: Builder) -> ir.Value | None:
    """What replaces the node's result, or None if it is not that wide."""
    inputs = values.operands(node)
    if node.domain or len(inputs) <= _MOST_TERMS or len(inputs) < len(node.inputs):
        return None
    if node.op_type == "Concat" and len(inputs) > _MOST_PARTS:
        axis = values.attributes(node).get("axis")
        runs = [inputs[first : first + _MOST_PARTS] for first in range(0, len(inputs), _MOST_PARTS)]
        return op("Concat", *(op("Concat", *run, axis=axis) for run in runs), axis=axis)
    if node.op_type in ("Max", "Min"):
        return _pair_by_pair(op, node.op_type, inputs)
    if node.op_type not in ("Sum", "Mean"):
        return None
    total = _pair_by_pair(op, "Add", [widened(op, each) for each in inputs])
    if node.op_type == "Mean":
        total = op("Div", total, np.array(len(inputs), values.info(total).dtype))
    return narrowed_like(op, total, inputs[0])


def _pair_by_pair(op: Builder, op_type: str, inputs: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(lambda a, b: op(op_type, a, b), inputs)
