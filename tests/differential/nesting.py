"""The same computation with its last nodes in the body of an If or a Loop, where rewrites must stop at the border."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def nested(case):
    """A model and its feeds. The condition is an input, so that it does not fold away."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    inner = [node for node in case.model.graph.node if node.output[0] in case.nested]
    results = [each.name for each in graph.output if each.name in case.nested]
    if not results:
        return case.model, case.feeds
    del graph.node[len(graph.node) - len(inner) :]
    inner = [_renamed(node, case.nested) for node in inner]
    ports = [onnx.ValueInfoProto(name=f"inner_{name}") for name in results]
    graph.input.append(helper.make_tensor_value_info("go", onnx.TensorProto.BOOL, []))
    graph.node.extend((_loop if case.is_loop else _branch)(graph, inner, ports, results))
    return model, case.feeds | {"go": np.array(True)}


def _renamed(node, names):
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for listed in (copy.input, copy.output):
        listed[:] = [f"inner_{name}" if name in names else name for name in listed]
    return copy


def _branch(_, nodes, ports, results):
    body = helper.make_graph(nodes, "branch", [], ports)
    return [helper.make_node("If", ["go"], results, then_branch=body, else_branch=body)]


def _loop(graph, nodes, ports, results):
    """It runs twice, and the results are those of the second time."""
    graph.initializer.extend(numpy_helper.from_array(np.array(n), name) for name, n in (("trips", 2), ("second", 1)))
    trip = helper.make_tensor_value_info("trip", onnx.TensorProto.INT64, [])
    before, after = (helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, []) for name in ("before", "after"))
    nodes = [*nodes, helper.make_node("Identity", ["before"], ["after"])]
    body = helper.make_graph(nodes, "body", [trip, before], [after, *ports])
    loop = helper.make_node("Loop", ["trips", "go"], [f"all_{name}" for name in results], body=body)
    return [loop, *(helper.make_node("Gather", [f"all_{name}", "second"], [name]) for name in results)]
