"""Rows that no output reads are not computed: a cut moves up through the operators that keep its axis apart.

A classifier reads one token of a transformer's last layer. Only that layer's keys and values need the other tokens.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import support, values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.passes.transposes import order_of
from tvm_ops.graph.rewrite import Rule, argument, broadcasts, name_of, repeated
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import replaced
from tvm_ops.ops.reduction import REDUCTIONS, reduced_axes
from tvm_ops.ops.registry import DIALECT, Pattern

# The axis along which each input of a node is cut, by position. The other inputs stay whole.
Cuts: TypeAlias = dict[int, int]


def hoist_cut(node: ir.Node, op: Builder) -> ir.Value | None:
    if (found := _as_cut(node, op)) is None:
        return None
    (axis, cut), x = found, values.operands(node)[0]
    narrow: dict[tuple[ir.Value, int], ir.Value] = {}

    def narrowed(value: ir.Value, along: int) -> ir.Value:
        if (value, along) not in narrow:
            narrow[value, along] = cut(value, along)
        return narrow[value, along]

    for member, along, cuts in _worth_moving(_feeders(node, axis)):
        inputs = [each and (narrowed(each, cuts[at]) if at in cuts else each) for at, each in enumerate(member.inputs)]
        narrow[member.outputs[0], along] = _rebuilt(op, member, inputs, along, cuts)
    if (result := narrow.get((x, axis))) is None:
        return None
    return op("Squeeze", result, [axis]) if node.op_type == "Pick" else result


def _as_cut(node: ir.Node, op: Builder) -> tuple[int, Callable[[ir.Value, int], ir.Value]] | None:
    """The axis of which a node keeps a small part, and how to keep the same part of another value."""
    if name_of(node) not in (f"{DIALECT}.Pick", "Gather", "Slice"):
        return None
    shape, kept = values.info(node.inputs[0]).shape, values.info(node.outputs[0]).shape
    if node.op_type == "Pick":
        axis = argument(node, "axis") % len(shape)
        return axis, lambda value, along: op("Unsqueeze", op(name_of(node), value, node.inputs[1], axis=along), [along])
    axes = [argument(node, "axis")] if node.op_type == "Gather" else argument(node, "axes")
    if axes is None or len(axes) != 1 or len(kept) != len(shape):
        return None
    axis = int(axes[0]) % len(shape)
    # Strided operands cost a little, so most of the work must go. An open size is taken to be a large one.
    if not dims.is_static(kept[axis]) or dims.decide(2 * kept[axis] > shape[axis]):
        return None
    if node.op_type == "Gather":
        return axis, lambda value, along: op("Gather", value, node.inputs[1], axis=along)
    starts, ends, steps = (argument(node, name) for name in ("starts", "ends", "steps"))
    return axis, lambda value, along: op("Slice", value, starts, ends, [along], steps)


def _feeders(cut: ir.Node, axis: int) -> list[tuple[ir.Node, int, Cuts]]:
    """The nodes that nothing reads but through the cut, producers first, each with the cut's axis in its result."""
    found: list[tuple[ir.Node, int, Cuts]] = []
    axis_at = {(cut, 0): axis}
    pending = values.operands(cut)[:1]
    while pending:
        value = pending.pop()
        maker, axes = value.producer(), {axis_at.get((use.node, use.idx)) for use in value.uses()}
        if maker is None or maker.graph is not cut.graph or values.is_constant(value) or value.is_graph_output():
            continue
        if len(axes) != 1 or (along := axes.pop()) is None or any(map(values.is_used, maker.outputs[1:])):
            continue
        if (cuts := _cuts_of(maker, along)) and not any((maker, at) in axis_at for at in cuts):
            found.append((maker, along, cuts))
            axis_at.update({(maker, at): own for at, own in cuts.items()})
            pending += [each for at, each in enumerate(maker.inputs) if each is not None and at in cuts]
    return found[::-1]


def _worth_moving(feeders: list[tuple[ir.Node, int, Cuts]]) -> list[tuple[ir.Node, int, Cuts]]:
    """Anchors and what follows them. A cut before other elementwise nodes would only part them from their anchor."""
    moving: set[ir.Node] = set()
    for node, _, _ in feeders:
        is_anchor = support.pattern_of(node) in (Pattern.ANCHOR, Pattern.REDUCTION)
        if is_anchor or not moving.isdisjoint(node.predecessors()):
            moving.add(node)
    return [each for each in feeders if each[0] in moving]


def _cuts_of(node: ir.Node, axis: int) -> Cuts | None:
    """How to cut a node's inputs so as to cut its result along an axis, if that is possible."""
    if support.pattern_of(node) is None or not node.inputs or node.inputs[0] is None:
        return None
    name, shape, source = name_of(node), values.info(node.outputs[0]).shape, values.info(node.inputs[0]).shape
    everything, from_end = range(len(node.inputs)), axis - len(shape)
    if dims.is_constant(shape[axis], 1):
        return None
    if broadcasts(node):
        return _aligned(node, axis, everything)
    if support.pattern_of(node) == Pattern.RESHAPE:
        for own, size in enumerate(source):
            if dims.same(size, shape[axis]) and dims.same(dims.product(source[:own]), dims.product(shape[:axis])):
                return {0: own}
    if name == "Transpose":
        return {0: order_of(node)[axis]}
    if name == "MatMul" and min(values.info(each).rank for each in node.inputs) >= 2:
        return _aligned(node, axis, {-2: [0], -1: [1]}.get(from_end, everything))
    if name == f"{DIALECT}.Attention" and from_end != -1:
        return _aligned(node, axis, [0, 3, 4] if from_end == -2 else everything)
    if (mixed := _mixed_axes(node, len(source))) is not None and len(source) == len(shape) and axis not in mixed:
        return _aligned(node, axis, [0] if name in REDUCTIONS else everything)
    return None


def _mixed_axes(node: ir.Node, rank: int) -> Sequence[int] | None:
    """For a reduction or a normalization, the axes that it works along."""
    name = name_of(node)
    if name in REDUCTIONS:
        return reduced_axes(rank, argument(node, "axes"), argument(node, "noop_with_empty_axes"))
    if name in (f"{DIALECT}.Standardize", f"{DIALECT}.DivideByRms"):
        return [axis % rank for axis in argument(node, "axes")]
    if name in ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax"):
        return range(argument(node, "axis") % rank, rank)  # A softmax spans all these before opset 13.
    return None


def _aligned(node: ir.Node, axis: int, positions: Sequence[int]) -> Cuts | None:
    """The cuts of inputs that broadcast against the result. None if it is not known whether one is repeated."""
    shape, cuts = values.info(node.outputs[0]).shape, {}
    for position in positions:
        own = () if (value := values.operand(node, position)) is None else values.info(value).shape
        if (along := axis + len(own) - len(shape)) >= 0 and not dims.is_constant(own[along], 1):
            if not dims.same(own[along], shape[axis]):
                return None
            cuts[position] = along
    return cuts


def _rebuilt(op: Builder, node: ir.Node, inputs: Sequence[ir.Value | None], axis: int, cuts: Cuts) -> ir.Value:
    if support.pattern_of(node) != Pattern.RESHAPE:
        return repeated(op, node, inputs)
    shape = replaced(values.info(node.outputs[0]).shape, axis, values.info(inputs[0]).shape[cuts[0]])
    return reshape(op, inputs[0], shape)


RULES: list[Rule] = [hoist_cut]
