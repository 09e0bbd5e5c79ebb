"""Which nodes have an operator that takes their inputs and attributes."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from tvm_ops import ops, plugins
from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.graph import composites, control, exclusions, values
from tvm_ops.graph.suggestions import did_you_mean
from tvm_ops.ops import registry
from tvm_ops.ops.registry import Operator, Pattern, import_families

import_families(ops)
import_families(composites)
import_families(control)

_STRAYS = ("SimplifiedLayerNormalization",)  # onnxruntime puts these of its own in the default domain.

OLDEST_OPSET = 7
NEWEST_OPSET: int = onnx.defs.onnx_opset_version()


class Unsupported(Error):
    """A node that no shapes would make acceptable."""


def operator_of(node: ir.Node) -> Operator | None:
    return registry.find(node.domain, node.op_type, node.version or NEWEST_OPSET)


def pattern_of(node: ir.Node) -> Pattern | None:
    operator = operator_of(node)
    return operator.pattern if operator else None


def schema_of(node: ir.Node) -> onnx.defs.OpSchema | None:
    return _schema(node.op_type, node.version or NEWEST_OPSET, node.domain)


@functools.cache
def _schema(name: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None


def has_body(schema: onnx.defs.OpSchema) -> bool:
    """Whether the standard defines the operator by other operators."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Refusal:
    """Something in a model that cannot be compiled. Where no node is at fault, `node` and `operator` are None."""

    node: str | None  # Its name, or else that of its first output.
    operator: str | None
    reason: str

    @staticmethod
    def of(node: ir.Node, reason: str) -> "Refusal":
        name = node.name or (node.outputs[0].name if node.outputs else "")
        return Refusal(name, registry.full_name(node.domain, node.op_type), reason)

    @property
    def place(self) -> str:
        return "the graph" if self.operator is None else f"node {self.node!r} ({self.operator})"

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


def require_supported(model: ir.Model) -> None:
    """Refuse a model with every reason at once."""
    refused: dict[str, list[Refusal]] = {}
    for refusal in all_refusals(model):
        refused.setdefault(refusal.reason, []).append(refusal)
    lines = [
        f"  {reason}: {first.place}" + (f" and {len(others)} more" if others else "")
        for reason, (first, *others) in refused.items()
    ]
    if lines:
        raise Error("\n".join(["the model uses what tvm-ops does not support:", *lines]))


def all_refusals(model: ir.Model) -> list[Refusal]:
    """Those that the nodes show by themselves, before any shape is known. An opset that no node uses is harmless."""
    plugins.load_installed()
    graph = model.graph
    found = [Refusal.of(node, reason) for node in certain_nodes(graph) for reason in refusals_in_model(node)]
    loose = [value for value in graph.inputs if not value.uses()] + [v for v in graph.outputs if not v.producer()]
    return found + [Refusal(None, None, reason) for reason in dict.fromkeys(map(port_refusal, loose)) if reason]


def certain_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """The nodes outside the branches of Ifs. Only inference can tell whether a branch is ever taken."""
    for node in graph:
        yield node
        for body in values.bodies(node) if node.op_type != "If" else ():
            yield from certain_nodes(body)


def refusals_in_model(node: ir.Node) -> list[str]:
    """`refusals`, and those that follow from the types which the model's file declares."""
    if excluded := exclusions.of_node(node):
        return [excluded]
    ports = [value for value in node.inputs if value is not None and value.is_graph_input()] + list(node.outputs)
    return [*filter(None, dict.fromkeys(map(port_refusal, ports))), *refusals(node)]


def port_refusal(value: ir.Value) -> str | None:
    if value.graph is None or not value.graph.meta.get("is_main"):
        return None
    side = "input" if value.is_graph_input() else "output" if value.is_graph_output() else None
    return side and exclusions.of_port(value, side)


def refusals(node: ir.Node) -> list[str]:
    name, opset = registry.full_name(node.domain, node.op_type), node.version or NEWEST_OPSET
    schema, operator = schema_of(node), operator_of(node)
    if not node.domain:
        if opset > NEWEST_OPSET:
            return [f"opset {opset}, which is newer than {NEWEST_OPSET}; export with an older one"]
        if schema is None and name not in _STRAYS:
            return [f"the operator {name}, which opset {opset} does not have{did_you_mean(node.domain, node.op_type)}"]
        if schema and opset < OLDEST_OPSET and schema.since_version != _schema(name, OLDEST_OPSET, "").since_version:  # type: ignore[union-attr]
            return [f"{name} of opset {opset}; convert the model to opset {OLDEST_OPSET} or later"]
        if name == "Constant":
            return []
    if operator is None:
        if schema is None or not has_body(schema):
            if (node.domain, node.op_type) in registry.OPERATORS:
                return [f"the operator {name} in opset {opset}"]
            return [f"the operator {name}{'' if schema else did_you_mean(node.domain, node.op_type)}"]
        return [f"the attribute {each!r} of {name}" for each in node.attributes if each not in schema.attributes]
    taken = set(operator.attributes) - {"outputs"} | {each.name for each in operator.inputs}
    known = taken & set(schema.attributes) if schema else taken
    reasons = [f"the attribute {each!r} of {name}" for each in node.attributes if each not in known]
    for position, value in enumerate(node.inputs):
        if value is not None and operator.input_at(position) is None:
            reasons.append(f"input {position + 1} of {name}")
    return reasons


def require_valid_types(node: ir.Node) -> None:
    """Hold the node to its schema, so that no operator has to guard against types that the standard excludes."""
    if (schema := schema_of(node)) is None:
        return
    for name, attribute in node.attributes.items():
        if attribute.type != schema.attributes[name].type.value:  # type: ignore[attr-defined]
            raise Error(f"the attribute {name!r} is of the wrong type, {attribute.type.name.lower()}")
    bound: dict[str, str] = {}
    formals = schema.inputs
    for position, value in enumerate(node.inputs):
        if value is None or "aggregate" in value.meta:
            continue
        if position >= schema.max_input:
            raise Error(f"it has {len(node.inputs)} inputs, and takes at most {schema.max_input}")
        formal, dtype = formals[min(position, len(formals) - 1)], values.info(value).dtype
        if _type_string(dtype) not in formal.types:
            raise Error(f"the input {formal.name} is of {dtype}, which the operator does not take")
        if formal.is_homogeneous and bound.setdefault(formal.type_str, dtype) != dtype:
            raise Error(f"its inputs must have one type, and have {bound[formal.type_str]} and {dtype}")


@functools.cache
def _type_string(dtype: str) -> str:
    return f"tensor({ir.DataType(dtypes.onnx_code(dtype)).name.lower()})"
