"""Which of the file's nodes a group stands for, after the passes have merged some into others."""

from collections.abc import Iterable

import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.fuse import Group


class Sources:
    """A rewrite keeps the name of the last node that it matched, so one that is gone belongs to a node after it."""

    def __init__(self, original: ir.Graph, groups: Iterable[Group]) -> None:
        nodes = _computing_nodes(original)
        self._order = {values.label(node): position for position, node in enumerate(nodes)}
        running = {call.label for group in groups for call in group.calls}
        self._merged: dict[str, set[str]] = {}
        for node in nodes:
            gone = {values.label(each) for each in node.predecessors()}.intersection(self._order) - running
            self._merged[values.label(node)] = gone.union(*(self._merged.get(label, ()) for label in gone))

    def of(self, group: Group) -> list[str]:
        """In the file's order."""
        own = {call.label for call in group.calls}
        labels = own.union(*(self._merged.get(label, ()) for label in own))
        return sorted(labels, key=lambda label: (self._order.get(label, len(self._order)), label))


def _computing_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Those that depend on the elements of an input, and not only on weights and shapes."""
    nodes: dict[ir.Node, None] = {}
    for node in graph.all_nodes():
        is_fed = any(
            value.producer() in nodes or (value.is_graph_input() and not value.is_initializer())
            for value in values.operands(node)
        )
        if is_fed and node.op_type not in ("Shape", "Size"):
            nodes[node] = None
    return list(nodes)
