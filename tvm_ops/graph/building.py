"""The small steps that composites and passes build with."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.graph import values
from tvm_ops.graph.values import Builder


def number_like(number: float, other: ir.Value | None) -> values.Array:
    return np.array(number, values.info(other).dtype)


def reshape(op: Builder, x: ir.Value | None, shape: Sequence[Dim]) -> ir.Value:
    """To exactly that shape: a 0 is a size, and does not copy one."""
    return op("Reshape", x, list(shape), allowzero=1)


def cast_to(op: Builder, x: ir.Value, dtype: str) -> ir.Value:
    return x if values.info(x).dtype == dtype else op("Cast", x, to=dtypes.onnx_code(dtype))


def widened(op: Builder, x: ir.Value) -> ir.Value:
    """In its arithmetic type, so that the steps after it do not round to a narrow type one by one."""
    return cast_to(op, x, dtypes.arithmetic(values.info(x).dtype))


def narrowed_like(op: Builder, x: ir.Value, original: ir.Value) -> ir.Value:
    return cast_to(op, x, values.info(original).dtype)
