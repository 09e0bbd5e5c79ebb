"""The invariants that every pass keeps."""

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import calls, support, values


def verify(graph: ir.Graph, outer: frozenset[ir.Value] = frozenset()) -> None:
    """Assert that values are defined before their uses, and have the shapes and types that their operators give."""
    defined = {*outer, *graph.inputs}
    for node in graph:
        for value in values.operands(node):
            assert value in defined or values.is_constant(value), f"{values.label(node)} uses an undefined value"
        for body in values.bodies(node):
            verify(body, frozenset(defined))
        if support.operator_of(node) is not None:
            for value, result in zip(node.outputs, calls.bind(node).trace().outputs):
                recorded, traced = values.info(value), result.info
                agree = all(dims.decide(a == b) is not False for a, b in zip(recorded.shape, traced.shape, strict=True))
                assert agree and recorded.dtype == traced.dtype, f"{values.label(node)} gives {traced}, not {recorded}"
        defined.update(node.outputs)
    assert all(value in defined or values.is_constant(value) for value in graph.outputs), "an output is undefined"
