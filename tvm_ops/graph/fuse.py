"""Fusion: cutting the graph into the groups of nodes that each become one routine."""

from dataclasses import dataclass

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import calls, support, values
from tvm_ops.graph.calls import Call
from tvm_ops.ops import registry
from tvm_ops.ops.registry import Pattern

# Bounds the depth of one expression, and the pointers that one loop keeps in registers.
LARGEST_GROUP = 32


@dataclass(frozen=True)
class Group:
    """Elementwise calls, and at most one anchor whose result they consume."""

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


def fuse(graph: ir.Graph) -> list[Group | ir.Node]:
    """The graph's work in order. A node that is no operator, such as a Read, stands for itself.

    A node joins a group only if all its users are in it. So only the last node's value leaves the group, which can
    then run at that node's place, and fusion cannot make a cycle.
    """
    group_of: dict[ir.Node, list[ir.Node]] = {}
    steps: list[list[ir.Node]] = []
    bound: dict[ir.Node, Call] = {}
    needed = set(graph.outputs)

    def wanted(node: ir.Node) -> tuple[ir.Value, ...]:
        return tuple(value for value in node.outputs if value in needed and not values.is_constant(value))

    for node in reversed(list(graph)):
        if support.operator_of(node) is None and node.op_type != "Constant":
            needed.update(values.operands(node))
        elif wanted(node):
            # Sizes reach an operator as symbols, so the tensors that held them are not needed for that.
            bound[node] = calls.bind(node)
            needed.update(bound[node].tensors)
        else:
            continue
        group = _group_to_join(node, group_of)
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


def _pattern(node: ir.Node) -> Pattern | None:
    operator = support.operator_of(node)
    return operator.pattern if operator else None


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
    return not any(_pattern(each) == Pattern.ANCHOR or _narrows(each) for each in group if each not in after)


def _group_to_join(node: ir.Node, group_of: dict[ir.Node, list[ir.Node]]) -> list[ir.Node] | None:
    result, *others = node.outputs
    users = result.consumers()
    if _pattern(node) not in (Pattern.ELEMENTWISE, Pattern.ANCHOR) or any(map(values.is_used, others)):
        return None
    if result.is_graph_output() or not users or any(_pattern(user) != Pattern.ELEMENTWISE for user in users):
        return None
    group = group_of.get(users[0])
    if group is None or len(group) >= LARGEST_GROUP or any(group_of.get(user) is not group for user in users):
        return None
    if _pattern(node) == Pattern.ANCHOR and any(_pattern(member) == Pattern.ANCHOR for member in group):
        return None
    if _narrows(node) and not _leads(node, group):
        return None
    # A value that is broadcast would be computed again for each copy.
    return group if dims.same_shape(values.info(result).shape, values.info(group[0].outputs[0]).shape) else None
