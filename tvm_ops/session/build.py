"""The part of a session that needs ONNX and the compiler."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from tvm_ops.codegen import pipeline
from tvm_ops.errors import Error
from tvm_ops.graph import load, outline, support
from tvm_ops.graph.calls import NeedsConstant
from tvm_ops.session.interface import Declared, Interface
from tvm_ops.session.source import Source
from tvm_ops.session.variant import Needs, Variant
from tvm_ops.targets import Cpu

# Before it, every initializer had to be listed as an input, so that being one did not mean that it may be fed.
_FIRST_IR_WITH_OVERRIDES = 4


def describe(source: Source) -> Interface:
    proto = _proto(source)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [*map(_declared, proto.graph.input)]
    places = {entry.value for tensor in _tensors(proto) for entry in tensor.external_data if entry.key == "location"}
    return Interface(
        inputs=[each for each in inputs if each.name not in weights],
        overridable=[each for each in inputs if each.name in weights and proto.ir_version >= _FIRST_IR_WITH_OVERRIDES],
        outputs=[*map(_declared, proto.graph.output)],
        metadata={
            "producer_name": proto.producer_name,
            "graph_name": proto.graph.name,
            "domain": proto.domain,
            "description": proto.doc_string,
            "graph_description": proto.graph.doc_string,
            "version": proto.model_version if proto.HasField("model_version") else 2**63 - 1,
            "custom_metadata_map": {entry.key: entry.value for entry in proto.metadata_props},
        },
        external_files=sorted(place for place in places if outline.OWN_FILE not in place),
    )


def compile_variant(source: Source, variant: Variant, target: Cpu, output: Path) -> Needs | None:
    """Write the artifact, or say what more the variant must fix."""
    try:
        return _compile(source, variant, target, output)
    finally:
        source.require_unchanged()


def _compile(source: Source, variant: Variant, target: Cpu, output: Path) -> Needs | None:
    proto = _proto(source)
    _specialize(proto.graph, variant)
    model = proto if source.folder is None else load.InFolder(proto, source.folder, source.path)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [_declared(each) for each in proto.graph.input if each.name not in weights]
    if rankless := [each.name for each in inputs if each.dtype and each.shape is None]:
        support.require_supported(load.load(model))
        return Needs(f"the inputs {rankless} have no declared rank", ranks=rankless)
    try:
        pipeline.compile(model, output, target)
    except NeedsConstant as error:
        if error.inputs:
            return Needs(f"the values of the inputs {error.inputs} matter: {error}", values=[*map(str, error.inputs)])
        if sized := [each.name for each in inputs if not all(isinstance(size, int) for size in each.shape or ())]:
            return Needs(f"the sizes of the inputs {sized} matter: {error}", shapes=sized)
        raise
    return None


def _proto(source: Source) -> onnx.ModelProto:
    return load.read_proto(source.contents, source.name, keep_weights=False)


def _specialize(graph: onnx.GraphProto, variant: Variant) -> None:
    known = {each.name for each in (*graph.input, *graph.initializer)}
    if unknown := [fixed.name for fixed in variant.values if fixed.name not in known]:
        raise Error(f"the model has no initializer named {unknown[0]!r}")
    values = {fixed.name: fixed.array for fixed in variant.values}
    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in values or name in variant.overridden:
            del graph.initializer[index]
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in values.items())
    shapes = dict(variant.shapes)
    for value in (each for each in graph.input if each.name in shapes):
        shape, declared = shapes[value.name], _declared(value).shape or []
        names = declared if len(declared) == len(shape) else shape
        sizes = [name if size is None else size for name, size in zip(names, shape)]
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))


def _declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    is_typed = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = str(ir.DataType(tensor.elem_type).numpy()) if is_typed else None
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    denotations = [dim.denotation for dim in tensor.shape.dim]
    return Declared(value.name, dtype, shape if tensor.HasField("shape") else None, denotations)


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [proto.graph]
    nodes = [node for function in proto.functions for node in function.node]
    attributes = [each for function in proto.functions for each in function.attribute_proto]
    while graphs or nodes or attributes:
        if graphs:
            graph = graphs.pop()
            nodes += graph.node
            yield from graph.initializer
            yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
        elif nodes:
            attributes += nodes.pop().attribute
        else:
            attribute = attributes.pop()
            graphs += [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs
            yield from (
                attribute.t,
                *attribute.tensors,
                attribute.sparse_tensor.values,
                attribute.sparse_tensor.indices,
            )
