"""Fusion: cutting the graph into the groups of nodes that each become one routine."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import calls, support, values
from tvm_ops.graph.calls import Call
from tvm_ops.ops import registry
from tvm_ops.ops.registry import Pattern

# Bounds the depth of one expression, and the pointers that one loop keeps in registers.
LARGEST_GROUP = 32

_ANCHORS = (Pattern.ANCHOR, Pattern.REDUCTION)


@dataclass(frozen=True)
class Group:
    """Elementwise calls, and at most one anchor. They consume its result or, if it is a reduction, make its input."""

    calls: tuple[Call, ...]
    outputs: tuple[ir.Value, ...]  # Those of the last call that are needed.

    @property
    def anchor(self) -> Call | None:
        return next((call for call in self.calls if call.operator.pattern != Pattern.ELEMENTWISE), None)

    @property
    def inputs(self) -> list[ir.Value]:
        internal = {value for call in self.calls for value in call.outputs}
        return list(dict.fromkeys(value for call in self.calls for value in call.tensors if value not in internal))

    @property
    def label(self) -> str:
        return (self.anchor or self.calls[-1]).label

    def apart(self) -> "tuple[Group, Group] | None":
        """The anchor with what makes its input, and the calls after it. None if there is only one of the two."""
        if (anchor := self.anchor) is None or anchor is self.calls[-1]:
            return None
        needed = {anchor.outputs[0]}
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.outputs):
                needed.update(call.tensors)
        head = tuple(call for call in self.calls if not needed.isdisjoint(call.outputs))
        tail = tuple(call for call in self.calls if needed.isdisjoint(call.outputs))
        return Group(head, anchor.outputs[:1]), Group(tail, self.outputs)


def fuse(graph: ir.Graph) -> list[Group | ir.Node]:
    """The graph's work in order. A node that is no operator, such as a Read, stands for itself.

    A node joins a group only if all its users are in it. So only the last node's value leaves the group, which can
    then run at that node's place, and fusion cannot make a cycle.
    """
    group_of: dict[ir.Node, list[ir.Node]] = {}
    steps: list[list[ir.Node]] = []
    bound: dict[ir.Node, Call] = {}
    needed = set(graph.outputs)
    tails, heads = _tails(graph), set[ir.Node]()

    def wanted(node: ir.Node) -> tuple[ir.Value, ...]:
        return tuple(value for value in node.outputs if value in needed and not values.is_constant(value))

    for node in reversed(list(graph)):
        if support.operator_of(node) is None and node.op_type != "Constant":
            needed.update(values.operands(node))
            needed.update(value for body in values.bodies(node) for value in _tensors_read_in(body))
        elif wanted(node):
            # Sizes reach an operator as symbols, so the tensors that held them are not needed for that.
            bound[node] = calls.bind(node)
            needed.update(bound[node].tensors)
        else:
            continue
        group = _group_to_join(node, group_of, heads)
        if group is None and node not in tails and (group := _reduction_to_join(node, group_of, heads)):
            heads.add(node)
        if group is None:
            steps.append(group := [])
        group.append(node)
        group_of[node] = group
    return [
        Group(tuple(bound[node] for node in reversed(nodes)), wanted(nodes[0])) if nodes[0] in bound else nodes[0]
        for nodes in reversed(steps)
    ]


def copy_group(value: ir.Value, label: str) -> Group:
    identity = registry.find("", "Identity", support.NEWEST_OPSET)
    assert identity is not None
    values.set_info(copy := ir.Value(), values.info(value))
    return Group((Call(identity, (value,), {}, (copy,), label),), (copy,))


def _tensors_read_in(body: ir.Graph) -> Iterator[ir.Value]:
    for node in body.all_nodes():
        yield from calls.bind(node).tensors if support.operator_of(node) else values.operands(node)


def _narrows(node: ir.Node) -> bool:
    return node.domain == registry.DIALECT and node.op_type in ("Quantize", "Requantize")


def _leads(node: ir.Node, group: list[ir.Node]) -> bool:
    """Whether the group's anchor can still come from before this node.

    If not, as on a residual's other branch, memory should hold the node's bytes and not the wide values before it.
    """
    after = {node}
    for member in reversed(group):
        if not after.isdisjoint(member.predecessors()):
            after.add(member)
    return not any(support.pattern_of(each) in _ANCHORS or _narrows(each) for each in group if each not in after)


def _joins_in_place(node: ir.Node) -> bool:
    """Whether this is a Concat whose parts can all be written where they belong, so that it needs no kernel."""
    makers = [None if values.is_constant(part) else part.producer() for part in values.operands(node)]
    is_computed = all(maker and support.pattern_of(maker) in (Pattern.ELEMENTWISE, *_ANCHORS) for maker in makers)
    return (node.domain, node.op_type) == ("", "Concat") and is_computed


def _only_group(node: ir.Node, group_of: dict[ir.Node, list[ir.Node]]) -> list[ir.Node] | None:
    """The group that has all the node's users, if it has room for one more."""
    result, *others = node.outputs
    users = result.consumers()
    if result.is_graph_output() or not users or any(map(values.is_used, others)):
        return None
    group = group_of.get(users[0])
    is_only = group is not None and len(group) < LARGEST_GROUP and all(group_of.get(user) is group for user in users)
    return group if is_only else None


def _group_to_join(node: ir.Node, group_of: dict[ir.Node, list[ir.Node]], heads: set[ir.Node]) -> list[ir.Node] | None:
    can_fuse = support.pattern_of(node) in (Pattern.ELEMENTWISE, *_ANCHORS)
    if not can_fuse or (group := _only_group(node, group_of)) is None:
        return None
    if any(support.pattern_of(user) != Pattern.ELEMENTWISE or user in heads for user in node.successors()):
        return None
    if support.pattern_of(node) in _ANCHORS and any(support.pattern_of(member) in _ANCHORS for member in group):
        return None
    if _joins_in_place(node) or (_narrows(node) and not _leads(node, group)):
        return None
    return group if _has_shape_of(node.outputs[0], group[0].outputs[0]) else None


def _reduction_to_join(
    node: ir.Node, group_of: dict[ir.Node, list[ir.Node]], heads: set[ir.Node]
) -> list[ir.Node] | None:
    """`heads` are the nodes that have joined a reduction as makers of its input."""
    if support.pattern_of(node) != Pattern.ELEMENTWISE or (group := _only_group(node, group_of)) is None:
        return None
    reduction = next((member for member in group if support.pattern_of(member) == Pattern.REDUCTION), None)
    if reduction is None or any(user is not reduction and user not in heads for user in node.successors()):
        return None
    return group if _has_shape_of(node.outputs[0], reduction.inputs[0]) else None


def _tails(graph: ir.Graph) -> set[ir.Node]:
    """The anchors, and the elementwise nodes that had better follow one than lead a reduction.

    The cut between the two goes before a node that widens its input, so that the narrow tensor is the one in memory.
    """
    tails: set[ir.Node] = set()
    for node in graph:
        sources = [value for value in values.operands(node) if value.producer() in tails]
        is_elementwise = support.pattern_of(node) == Pattern.ELEMENTWISE
        follows = is_elementwise and any(_may_continue(value, node.outputs[0]) for value in sources)
        if follows or (support.pattern_of(node) in _ANCHORS and not _joins_in_place(node)):
            tails.add(node)
    return tails


def _may_continue(value: ir.Value, result: ir.Value) -> bool:
    if value.is_graph_output() or values.is_widely_used(value):
        return False
    if any(support.pattern_of(user) != Pattern.ELEMENTWISE for user in value.consumers()):
        return False
    return _has_shape_of(value, result) and values.info(value).itemsize >= values.info(result).itemsize


def _has_shape_of(value: ir.Value, other: ir.Value | None) -> bool:
    """A value that is broadcast would be computed again for each copy."""
    return dims.same_shape(values.info(value).shape, values.info(other).shape)
