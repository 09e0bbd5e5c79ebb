"""Users' implementations of operators that exist already.

Each is registered in a domain of its own, and the nodes that it takes move there. So no pass, and no schedule of the
built-in operator, mistakes such a node for what it knows.
"""

import inspect

import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.ops import registry
from tvm_ops.ops.registry import DIALECT, Operator

PREFIX = f"{DIALECT}.replaced"


def domain_for(domain: str) -> str:
    return f"{PREFIX}.{domain}" if domain else PREFIX


def prefer(node: ir.Node) -> None:
    """Give a node to its operator's replacement, if there is one that takes it."""
    operator = registry.find(domain_for(node.domain), node.op_type, node.version or 1)
    if operator is None or not _has_parameters_for(operator, node):
        return
    if values.bodies(node) or any("aggregate" in each.meta for each in values.operands(node)):
        return
    # Constant folding and shape arithmetic need the operator that they can see through.
    if all(values.is_constant(each) or values.numbers(each) is not None for each in values.operands(node)):
        return
    if operator.when is not None:
        present = [values.operand(node, position) for position in range(max(len(node.inputs), len(operator.inputs)))]
        defaults = {name: parameter.default for name, parameter in operator.attributes.items()}
        given = values.attributes(node) | ({"outputs": len(node.outputs)} if "outputs" in defaults else {})
        infos = [None if each is None else values.info(each) for each in present]
        if not operator.when(*infos, **(defaults | {name: given[name] for name in defaults if name in given})):
            return
    node.domain = operator.domain


def _has_parameters_for(operator: Operator, node: ir.Node) -> bool:
    given = {*node.attributes, "outputs"}
    required = {name for name, each in operator.attributes.items() if each.default is inspect.Parameter.empty}
    for position, formal in enumerate(operator.inputs):
        if formal.required and values.operand(node, position) is None and formal.name not in given:
            return False
    return (
        required <= given <= {*operator.attributes, *(each.name for each in operator.inputs), "outputs"}
        and all(operator.input_at(position) for position, value in enumerate(node.inputs) if value is not None)
        and (len(node.outputs) == 1 or "outputs" in operator.attributes)
    )
