"""Giving names to sizes whose expressions have grown long, so that a chain of nodes takes linear time.

The entry point computes such a size once, and later nodes see only a symbol, as for a size that comes from data.
"""

import onnx_ir as ir
import tvm_ffi

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.graph import edit, values
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT


def shorten(node: ir.Node, op: Builder) -> None:
    """Have a node take each such input through a view whose long sizes are symbols."""
    if node.domain == DIALECT:  # The view is one of these.
        return
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        for axis, size in enumerate(values.info(value).shape):
            if dims.is_long(size):
                value = op(f"{DIALECT}.Narrow", value, [0], [_named(node, size)], axis=axis)
                node.replace_input_with(position, value)


def _named(before: ir.Node, size: Dim) -> Dim:
    """Equal sizes get one symbol, and so are still known to be equal."""
    assert before.graph is not None
    names, key = before.graph.meta.setdefault("named sizes", {}), tvm_ffi.StructuralKey(size)
    if key not in names:
        values.set_info(holder := ir.Value(name=f"a size that {values.label(before)} takes"), TensorInfo((1,), "int64"))
        edit.bind_numbers(before, holder, [size])
        (symbol,) = values.numbers(edit.read(before, edit.current(holder))) or []
        names[key] = dims.maximum(symbol, 0)
    return names[key]
