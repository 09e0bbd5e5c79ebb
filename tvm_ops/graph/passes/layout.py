"""Channels-last layout, in which a pixel's channels fill a vector and a pointwise convolution is a matmul.

Each image operator becomes its channels-last form between two transposes. The second one sinks through the nodes
that follow, until it cancels against the first one of the next image operator.
"""

from collections.abc import Sequence

import onnx_ir as ir

from tvm_ops.graph import calls, support, values
from tvm_ops.graph.rewrite import Rule, argument, made_by, name_of
from tvm_ops.graph.values import Builder
from tvm_ops.ops import registry
from tvm_ops.ops.reduction import REDUCTIONS, reduced_axes
from tvm_ops.ops.registry import DIALECT, Kind, Pattern
from tvm_ops.ops.window import IMAGE_OPERATORS, to_channels_first, to_channels_last


def transposed(op: Builder, x: ir.Value, order: Sequence[int]) -> ir.Value:
    """`Transpose`, composed with the one that makes `x`, and shared with any twin."""
    if inner := made_by(x, "Transpose"):
        x, order = values.operands(inner)[0], [_order(inner)[axis] for axis in order]
    if list(order) == sorted(order):
        return x
    earlier: dict[tuple[int, ...], ir.Value] = x.meta.setdefault("transposes", {})
    twin = earlier.get(tuple(order))
    if twin is None or twin.graph is None or twin.graph is not x.graph:
        twin = earlier[tuple(order)] = op("Transpose", x, perm=list(order))
    return twin


def _order(transpose: ir.Node) -> list[int]:
    return list(argument(transpose, "perm") or reversed(range(values.info(transpose.outputs[0]).rank)))


def _is_sinking(value: ir.Value | None, rank: int) -> bool:
    transpose = made_by(value, "Transpose")
    if transpose is None or rank < 3 or _order(transpose) != to_channels_first(rank):
        return False
    # A model's own swap of the last two of three axes is more likely a transformer's than an image's.
    return rank > 3 or "is_layout" in transpose.outputs[0].meta


def _last(op: Builder, x: ir.Value, rank: int) -> ir.Value:
    """`x`, as it broadcasts against an image of that rank, with channels last."""
    own = values.info(x).rank
    if own and own < rank:
        x = op("Unsqueeze", x, [*range(rank - own)])
    return transposed(op, x, to_channels_last(rank)) if own else x


def _first(op: Builder, results: Sequence[ir.Value]) -> list[ir.Value]:
    restored = [transposed(op, result, to_channels_first(values.info(result).rank)) for result in results]
    for value in restored:
        value.meta["is_layout"] = True
    return restored


def _moved(axis: int, rank: int) -> int:
    return to_channels_first(rank)[axis]


def _rebuilt(node: ir.Node, op: Builder, last: bool = True, **changes: object) -> list[ir.Value]:
    """The node on channels-last tensors, in the newest opset's spelling, with some arguments changed."""
    call, rank = calls.bind(node), values.info(values.operands(node)[0]).rank
    rank = max(rank, values.info(node.outputs[0]).rank)
    inputs = []
    for position, bound in enumerate(call.arguments):
        formal = call.operator.input_at(position)
        assert formal is not None
        if formal.name in changes:
            inputs.append(changes.pop(formal.name))
        elif formal.kind == Kind.TENSOR:
            inputs.append(None if bound is None else _last(op, bound, rank))
        else:
            inputs.append(values.operand(node, position) or (None if bound is None else [int(each) for each in bound]))
    attributes = {name: value for name, value in call.attributes.items() if name != "outputs"} | changes
    results = op(name_of(node), *inputs, outputs=len(node.outputs), **attributes)
    return _first(op, results) if last else list(results)


def image_operators(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    if name_of(node) not in IMAGE_OPERATORS:
        return None
    x, *others = node.inputs
    assert x is not None
    inputs = [_last(op, x, values.info(x).rank), *others]
    return _first(op, op(f"{DIALECT}.{node.op_type}", *inputs, outputs=len(node.outputs), **values.attributes(node)))


def compose_transposes(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "Transpose" or not (
        made_by(node.inputs[0], "Transpose") or _order(node) == sorted(_order(node))
    ):
        return None
    return transposed(op, values.operands(node)[0], _order(node))


def sink(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    name, operator = name_of(node), support.operator_of(node)
    if operator is None or operator is not registry.find(node.domain, node.op_type, support.NEWEST_OPSET):
        return None
    if operator.pattern == Pattern.ELEMENTWISE or name == "Concat":
        rank = values.info(node.outputs[0]).rank
        if not any(_is_sinking(value, rank) for value in node.inputs):
            return None
    elif not node.inputs or not _is_sinking(node.inputs[0], rank := values.info(node.inputs[0]).rank):
        return None
    if operator.pattern == Pattern.ELEMENTWISE:
        return _rebuilt(node, op)
    if name in ("Concat", "Split", "Softmax", "LogSoftmax"):
        return _rebuilt(node, op, axis=_moved(argument(node, "axis"), rank))
    if name == f"{DIALECT}.Standardize":
        return _rebuilt(node, op, axes=sorted(_moved(axis, rank) for axis in argument(node, "axes")))
    if name == "Slice":
        axes = argument(node, "axes")
        sliced = range(len(argument(node, "starts"))) if axes is None else axes.ravel()
        return _rebuilt(node, op, axes=[_moved(axis, rank) for axis in sliced])
    return _sink_through_reduction(node, op, rank) if name in REDUCTIONS else None


def _sink_through_reduction(node: ir.Node, op: Builder, rank: int) -> list[ir.Value]:
    axes = reduced_axes(rank, argument(node, "axes"), argument(node, "noop_with_empty_axes"))
    keeps_rank = bool(argument(node, "keepdims"))
    results = _rebuilt(node, op, keeps_rank, axes=[_moved(axis, rank) for axis in axes])
    if keeps_rank:
        return results
    remaining = [axis for axis in to_channels_last(rank) if axis not in axes]
    return [transposed(op, results[0], [remaining.index(axis) for axis in sorted(remaining)])]


RULES: list[Rule] = [image_operators, compose_transposes, sink]
