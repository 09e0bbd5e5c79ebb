"""Element types inside a composite, whose parts would otherwise round to a narrow type one by one."""

import onnx_ir as ir

from tvm_ops.expr import dtypes
from tvm_ops.graph import values
from tvm_ops.graph.values import Builder


def cast_to(op: Builder, x: ir.Value, dtype: str) -> ir.Value:
    return x if values.info(x).dtype == dtype else op("Cast", x, to=dtypes.onnx_code(dtype))


def widened(op: Builder, x: ir.Value) -> ir.Value:
    return cast_to(op, x, dtypes.arithmetic(values.info(x).dtype))


def narrowed_like(op: Builder, x: ir.Value, original: ir.Value) -> ir.Value:
    return cast_to(op, x, values.info(original).dtype)
