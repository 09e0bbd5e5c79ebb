"""The function bodies by which the standard defines some operators, as nodes of the graph."""

import onnx
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.graph import support, values


def instantiate(node: ir.Node) -> tuple[list[ir.Node], list[ir.Value | None]]:
    """Nodes that compute what `node` does from its inputs, and their results. They are not in a graph yet."""
    schema = support.schema_of(node)
    assert schema is not None
    proto = onnx.FunctionProto.FromString(_body(node, schema))
    if not proto.node:
        raise Error("the standard does not define it for these inputs and attributes")
    # A body leaves out what computes an optional output that the node does not have.
    declared, computed = list(proto.output), {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name for name in declared if name in computed]
    function = ir.serde.deserialize_function(proto)
    defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
    given = {name: ir.serde.deserialize_attribute(each) for name, each in defaults.items()} | dict(node.attributes)
    arguments = {formal: values.operand(node, position) for position, formal in enumerate(function.inputs)}
    for inner in function.all_nodes():
        inner.version, inner.meta["label"] = function.opset_imports.get(inner.domain), values.label(node)
        for position, value in enumerate(inner.inputs):
            if value in arguments:
                inner.replace_input_with(position, arguments[value])
        for name, attribute in list(inner.attributes.items()):
            if attribute.ref_attr_name in given:
                inner.attributes[name] = ir.Attr(name, attribute.type, given[attribute.ref_attr_name].value)
            elif attribute.ref_attr_name:
                del inner.attributes[name]
    nodes, results = list(function), {value.name: value for value in function.outputs}
    function.outputs.clear()
    function.remove(nodes)
    return nodes, [results.get(name) for name in declared]


def _body(node: ir.Node, schema: onnx.defs.OpSchema) -> bytes:
    """The newest body that is no newer than the node, as an old one may lack what the node's version added."""

    def newest(versions: list[int]) -> int:
        return max((each for each in versions if each <= (node.version or 0)), default=min(versions))

    if schema.has_function:  # type: ignore[attr-defined]
        return schema.get_function_with_opset_version(newest(schema.function_opset_versions))  # type: ignore[attr-defined,no-any-return]
    inputs, outputs = [
        [f"{side}{i}" if value and (side == "x" or value.name) else "" for i, value in enumerate(each)]
        for side, each in (("x", node.inputs), ("y", node.outputs))
    ]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    types = [_type_of(value).SerializeToString() for value in node.inputs]
    version = newest(schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
    return schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)  # type: ignore[attr-defined,no-any-return]


def _type_of(value: ir.Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    info = values.info(value)
    shape = [size if isinstance(size, int) else None for size in info.shape]
    return onnx.helper.make_tensor_type_proto(dtypes.onnx_code(info.dtype), shape)
