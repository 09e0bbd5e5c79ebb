"""Operators on floats of different widths, which the standard's own do not take."""

from tvm_ops.expr.walk import Tensor, dtype_of
from tvm_ops.ops.build import typed
from tvm_ops.ops.matmul import matmul
from tvm_ops.ops.registry import DIALECT, operator


@operator("WideMatMul", domain=DIALECT)
def wide_matmul(a: Tensor, b: Tensor) -> Tensor:
    """A product whose sums stay in the type that they are accumulated in."""
    return typed(matmul(a, b), dtype_of(a))
