"""Reading a model's interface from its file."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from tvm_ops.graph import load, outline
from tvm_ops.session.interface import Declared, Interface

# Before it, every initializer had to be listed as an input, so that being one did not mean that it may be fed.
_FIRST_IR_WITH_OVERRIDES = 4


def describe(contents: Path | bytes, name: str) -> Interface:
    proto = load.read_proto(contents, name, keep_weights=False)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [*map(declared, proto.graph.input)]
    places = {entry.value for tensor in _tensors(proto) for entry in tensor.external_data if entry.key == "location"}
    return Interface(
        inputs=[each for each in inputs if each.name not in weights],
        overridable=[each for each in inputs if each.name in weights and proto.ir_version >= _FIRST_IR_WITH_OVERRIDES],
        outputs=[*map(declared, proto.graph.output)],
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


def declared(value: onnx.ValueInfoProto) -> Declared:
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
