"""The nodes that only a CPU can run. They are found after inference, which expands the operators that hold them."""

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.graph import support, values
from tvm_ops.ops.registry import Pattern
from tvm_ops.targets import Cpu, Gpu


def refusals(graph: ir.Graph, target: Cpu) -> dict[str, str]:
    """The reasons, by the labels of their nodes."""
    found = {}
    for node in graph.all_nodes() if isinstance(target, Gpu) else ():
        operator = support.operator_of(node)
        if operator is not None and operator.pattern == Pattern.RANDOM:
            cause = "draws random numbers" if operator.is_built_in else "is written in C"
            found[values.label(node)] = f"it {cause}, which {target.name} does not support; compile the model for a CPU"
    return found


def require_none(graph: ir.Graph, target: Cpu) -> None:
    if found := refusals(graph, target):
        raise Error("\n".join(f"{label}: {reason}" for label, reason in found.items()))
