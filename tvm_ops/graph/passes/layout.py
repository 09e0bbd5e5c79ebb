"""Channels-last layout, in which a pixel's channels fill a vector and a pointwise convolution is a matmul.

Each image operator becomes its channels-last form between two transposes. The second one sinks through the nodes
that follow, until it cancels against the first one of the next image operator.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import calls, support, values
from tvm_ops.graph.building import number_like
from tvm_ops.graph.passes import regrouping
from tvm_ops.graph.passes.transposes import first, is_sinking, last, moved, order_of, transposed
from tvm_ops.graph.rewrite import Rule, argument, broadcasts, made_by, name_of
from tvm_ops.graph.values import Builder
from tvm_ops.ops.reduction import REDUCTIONS, reduced_axes
from tvm_ops.ops.registry import DIALECT, Kind
from tvm_ops.ops.window import IMAGE_OPERATORS, to_channels_last

_WORTH_TURNING_FIRST = 16


def _again(op: Builder, node: ir.Node, name: str, inputs: Sequence[ir.Value | None]) -> list[ir.Value]:
    """The node on channels-last inputs, with its own attributes and its own opset's meaning."""
    results = op(name, *inputs, outputs=len(node.outputs), opset=node.version, **values.attributes(node))
    return [first(op, result) for result in results]


def image_operators(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    if name_of(node) not in IMAGE_OPERATORS:
        return None
    return _again(op, node, f"{DIALECT}.{node.op_type}", [last(op, values.operands(node)[0]), *node.inputs[1:]])


def compose_transposes(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "Transpose":
        return None
    x, order = values.operands(node)[0], order_of(node)
    return transposed(op, x, order) if made_by(x, "Transpose") or order == sorted(order) else None


def sink_through_elementwise(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    if not broadcasts(node):
        return None
    rank = values.info(node.outputs[0]).rank
    if not any(is_sinking(value) and values.info(value).rank == rank for value in node.inputs):
        return None
    return _again(op, node, name_of(node), [value and last(op, value, rank) for value in node.inputs])


def sink_through_axes(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    """Operators that are told which axes to work on do the same on other ones."""
    sink = _SINKS.get(name_of(node))
    if sink is None or not any(map(is_sinking, node.inputs if name_of(node) == "Concat" else node.inputs[:1])):
        return None
    return sink(node, op, values.info(node.inputs[0]).rank)


def _rebuilt(node: ir.Node, op: Builder, name: str | None = None, **changes: Any) -> Sequence[ir.Value]:
    """The node on channels-last tensors, in the newest opset's spelling, with some arguments changed."""
    call, inputs = calls.bind(node), []
    for position, bound in enumerate(call.arguments):
        formal = call.operator.input_at(position)
        assert formal is not None
        if formal.name in changes:
            inputs.append(changes.pop(formal.name))
        elif formal.kind == Kind.TENSOR:
            inputs.append(bound and last(op, bound, values.info(node.inputs[0]).rank))
        else:
            inputs.append(values.operand(node, position) or _array_attribute(node, formal.name))
    attributes = {key: value for key, value in call.attributes.items() if key != "outputs"} | changes
    return op(name or name_of(node), *inputs, outputs=len(node.outputs), **attributes)


def _array_attribute(node: ir.Node, name: str) -> values.Array | None:
    """An input that the node's opset has as an attribute."""
    if (attribute := node.attributes.get(name)) is None:
        return None
    return np.array(attribute.value, np.float32 if attribute.type == ir.AttributeType.FLOATS else np.int64)


def _sunk(node: ir.Node, op: Builder, name: str | None = None, **changes: Any) -> list[ir.Value]:
    return [first(op, result) for result in _rebuilt(node, op, name, **changes)]


def _one_axis(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    return _sunk(node, op, axis=moved([argument(node, "axis")], rank)[0])


def _softmax(node: ir.Node, op: Builder, rank: int) -> list[ir.Value] | None:
    """Before opset 13 it spans all axes from `axis` on."""
    is_one_axis = (node.version or support.NEWEST_OPSET) >= 13 or argument(node, "axis") in (-1, rank - 1)
    return _one_axis(node, op, rank) if is_one_axis else None


def _standardize(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    return _sunk(node, op, axes=sorted(moved(argument(node, "axes"), rank)))


def _slice(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    axes = argument(node, "axes")
    return _sunk(node, op, axes=moved(range(len(argument(node, "starts"))) if axes is None else axes.ravel(), rank))


def _resize(node: ir.Node, op: Builder, rank: int) -> list[ir.Value] | None:
    before, after = (dims.estimate(values.info(each).size) for each in (node.inputs[0], node.outputs[0]))
    if not node.outputs[0].uses() and after >= _WORTH_TURNING_FIRST * before:
        return None  # A segmenter's scores leave the model channels-first, and are far fewer before they are enlarged.
    is_old = "sizes" not in (formal.name for formal in calls.bind(node).operator.inputs)
    axes = moved(argument(node, "axes") or range(rank), rank)
    return _sunk(node, op, f"{DIALECT}.Upsample" if is_old else None, axes=axes)


def _pad(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    x, axes = values.operands(node)[0], values.operand(node, 3)
    fill = number_like(argument(node, "value"), x) if "value" in node.attributes else values.operand(node, 2)
    padded = moved(range(rank) if axes is None else values.constant(axes).ravel().tolist(), rank)
    return [first(op, op("Pad", last(op, x), argument(node, "pads"), fill, padded, mode=argument(node, "mode")))]


def _tile(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    return _sunk(node, op, repeats=[argument(node, "repeats")[axis] for axis in to_channels_last(rank)])


def _reduction(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    axes = reduced_axes(rank, argument(node, "axes"), argument(node, "noop_with_empty_axes"))
    return _restored(node, op, _rebuilt(node, op, axes=moved(axes, rank))[0], axes)


def _arg_reduction(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    axes = [argument(node, "axis") % rank]
    return _restored(node, op, _rebuilt(node, op, axis=moved(axes, rank)[0])[0], axes)


def _restored(node: ir.Node, op: Builder, result: ir.Value, reduced: list[int]) -> list[ir.Value]:
    if argument(node, "keepdims"):
        return [first(op, result)]
    remaining = [axis for axis in to_channels_last(values.info(node.inputs[0]).rank) if axis not in reduced]
    return [transposed(op, result, [remaining.index(axis) for axis in sorted(remaining)])]


_SINKS: dict[str, Callable[[ir.Node, Builder, int], list[ir.Value] | None]] = {
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_reduction),
    **dict.fromkeys(("Concat", "Split", "LpNormalization"), _one_axis),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
    f"{DIALECT}.Standardize": _standardize,
}

RULES: list[Rule] = [
    image_operators,
    compose_transposes,
    sink_through_elementwise,
    sink_through_axes,
    *regrouping.RULES,
]
