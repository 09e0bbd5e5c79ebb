"""Attention's operands as index maps: keys and values that several heads share are read in place, not repeated."""

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.passes.reshapes import reshaped, source_of
from tvm_ops.graph.passes.transposes import order_of
from tvm_ops.graph.rewrite import Rule, made_by, name_of, repeated
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT


def shared_heads(node: ir.Node, op: Builder) -> ir.Value | None:
    """The heads of a group get an axis of their own, along which its keys and values broadcast."""
    shape = values.info(node.outputs[0]).shape if name_of(node) == f"{DIALECT}.Attention" else ()
    if len(shape) != 4:
        return None
    queries, keys, value_rows = values.operands(node)[:3]
    key_rows, shared = _unrepeated(_before_swap(keys), keys, -1), _unrepeated(value_rows, value_rows, -2)
    if key_rows is None or shared is None or values.info(key_rows).shape[1] != values.info(shared).shape[1]:
        return None
    heads, groups = shape[1], values.info(shared).shape[1]
    if not all(dims.same(values.info(each).shape[1], heads) for each in (keys, value_rows)):
        return None

    def in_groups(x: ir.Value) -> ir.Value:
        if values.info(x).rank < 3:
            return x
        *batch, own, rows, columns = values.info(x).shape
        return reshaped(op, x, (*batch, *((groups, heads // groups) if own == heads else (1, 1)), rows, columns))

    others = [queries, *node.inputs[3:]]
    if not all(dims.is_static(*values.info(each).shape[-3:-2]) for each in others if each is not None):
        return None
    grouped, *masks = (each and in_groups(each) for each in others)
    columns = op("Transpose", key_rows, perm=[0, 1, 2, 4, 3])
    return reshaped(op, repeated(op, node, [grouped, columns, shared, *masks]), shape)


def _before_swap(keys: ir.Value) -> ir.Value | None:
    """The keys as rows. An exporter may merge the batch and the heads while it swaps the other two axes."""
    swap = made_by(source_of(keys), "Transpose")
    if swap is None:
        return None
    order, swapped = order_of(swap), values.info(swap.outputs[0]).shape
    *outer, rows, columns = range(len(order)) if len(order) > 1 else (0, 0)
    is_swap = order == [*outer, columns, rows] and dims.same_shape(swapped[-2:], values.info(keys).shape[-2:])
    return swap.inputs[0] if is_swap else None


def _unrepeated(rows: ir.Value | None, operand: ir.Value, axis: int) -> ir.Value | None:
    """The (batch, groups, 1, positions, features) that an operand repeats. Its positions lie along `axis`."""
    expand = None if rows is None else made_by(source_of(rows), "Expand")
    if expand is None or values.info(operand).rank != 4 or values.info(expand.outputs[0]).rank != 5:
        return None
    shape, (batch, groups, copies, *matrix) = values.info(operand).shape, values.info(expand.outputs[0]).shape
    is_same_matrix = dims.same_shape(matrix, [shape[axis], shape[-3 - axis]]) and dims.same(batch, shape[0])
    is_repeat = dims.same_shape(values.info(expand.inputs[0]).shape, [batch, groups, 1, *matrix])
    return expand.inputs[0] if is_same_matrix and is_repeat and dims.is_static(groups, copies) and groups else None


RULES: list[Rule] = [shared_heads]
