"""Masks that decide nothing or repeat one row, and one-hot rows that only pick from a matrix."""

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import values
from tvm_ops.graph.building import number_like
from tvm_ops.graph.rewrite import Rule, argument, broadcasts, either_order, made_by, name_of, repeated, same_shape
from tvm_ops.graph.values import Builder

# The operand that changes nothing. Adding 0 is not among them, as it changes the sign of -0.
_NEUTRAL = {"And": True, "Or": False, "Mul": 1}


def uniform_condition(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "Where":
        return None
    condition, *choices = values.operands(node)
    for x, answer in zip(choices, (True, False)):
        if _is_all(condition, answer):
            return _broadcast(op, x, node)
    return None


def neutral_operand(node: ir.Node, op: Builder) -> ir.Value | None:
    for x, other in either_order(node if name_of(node) in _NEUTRAL else None):
        if _is_all(other, _NEUTRAL[name_of(node)]):
            return _broadcast(op, x, node)
    return None


def broadcast_last(node: ir.Node, op: Builder) -> ir.Value | None:
    """Elementwise work on a repeated row is done once. The copies stay a view, which attention reads as one row."""
    if not broadcasts(node) or len(node.outputs) != 1:
        return None
    sources = {
        each: expand.inputs[0] if (expand := made_by(each, "Expand")) else each for each in values.operands(node)
    }
    shapes, full = [values.info(each).shape for each in sources.values()], values.info(node.outputs[0]).shape
    copied = [
        axis
        for axis, size in enumerate(full, -len(full))
        if not dims.is_constant(size, 1) and all(len(own) < -axis or dims.is_constant(own[axis], 1) for own in shapes)
    ]
    if not copied:
        return None

    def one_copy(x: ir.Value) -> ir.Value | None:
        """It keeps its other sizes, since not every operator broadcasts every operand."""
        own = values.info(x).shape
        shape = [1 if axis in copied else size for axis, size in enumerate(own, -len(own))]
        return sources[x] if dims.same_shape(values.info(sources[x]).shape, shape) else op("Expand", sources[x], shape)

    return _broadcast(op, repeated(op, node, [each and one_copy(each) for each in node.inputs]), node)


def _broadcast(op: Builder, x: ir.Value, node: ir.Node) -> ir.Value:
    return x if same_shape(x, node.outputs[0]) else op("Expand", x, list(values.info(node.outputs[0]).shape))


def _is_all(value: ir.Value, element: object) -> bool:
    return values.is_constant(value) and bool((values.constant(value) == element).all())


def one_hot_product(node: ir.Node, op: Builder) -> ir.Value | None:
    """The matrix must be finite, as 0 times infinity would put a NaN in every row."""
    if name_of(node) != "MatMul" or not values.is_constant(matrix := node.inputs[1]) or values.info(matrix).rank != 2:
        return None
    (classes, columns), dtype = values.info(matrix).shape, values.info(matrix).dtype
    if dtype not in ("float32", "float16") or (rows := _hot_rows(op, node.inputs[0], classes)) is None:
        return None
    if not np.isfinite(values.constant(matrix)).all():
        return None
    # Rows that are all 0 pick one more row of zeros. A sum that starts at 0 is never -0.
    table = op("Add", op("Concat", matrix, np.zeros((1, columns), dtype), axis=0), number_like(0, matrix))
    return op("Gather", table, rows)


def _hot_rows(op: Builder, value: ir.Value | None, classes: int) -> ir.Value | None:
    """For a value whose rows hold a single 1 or none: where that is, or else `classes`."""
    while (cast := made_by(value, "Cast")) is not None and values.info(value).dtype.startswith(("float32", "int")):
        value = cast.inputs[0]
    if (found := _from_operator(value) or _from_comparison(op, value, classes)) is None:
        return None
    indices, wraps = found
    if values.info(indices).dtype not in ("int32", "int64") or not dims.same(values.info(value).shape[-1], classes):
        return None
    zero, end = number_like(0, indices), number_like(classes, indices)
    if wraps:
        indices = op("Where", op("Less", indices, zero), op("Add", indices, end), indices)
    return op("Where", op("Less", indices, zero), end, op("Min", indices, end))


def _from_operator(value: ir.Value | None) -> tuple[ir.Value, bool] | None:
    """The indices, and whether negative ones count from the end."""
    node = made_by(value, "OneHot")
    if node is None or argument(node, "axis") not in (-1, values.info(value).rank - 1):
        return None
    indices, _, pair = values.operands(node)
    return (indices, (node.version or 11) >= 11) if _is_all(pair, [0, 1]) else None


def _from_comparison(op: Builder, value: ir.Value | None, classes: int) -> tuple[ir.Value, bool] | None:
    """`indices[..., None] == arange(classes)`"""
    for indices, steps in either_order(made_by(value, "Equal")):
        shape, own = values.info(indices).shape, values.info(steps).shape
        is_row = len(own) <= len(shape) and own[-1:] == (classes,) and dims.same(values.info(steps).size, classes)
        if is_row and dims.is_constant(shape[-1], 1) and _is_all(steps, np.arange(classes)):
            return op("Squeeze", indices, [-1]), False
    return None


RULES: list[Rule] = [uniform_condition, neutral_operand, broadcast_last, one_hot_product]
