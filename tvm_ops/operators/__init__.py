"""The operator registry: listing it, looking an operator up, and all that is needed to write one."""

from tvm_ops.expr.intrinsics import math
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Tensor
from tvm_ops.operators.catalog import Argument, Entry, entries, lookup
from tvm_ops.operators.define import c_operator, operator
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import at, compute, guarded, kept, like, select, shape_of, typed
from tvm_ops.ops.reducers import MAX, MIN, SUM, over, reduce
from tvm_ops.ops.registry import Constant, Dims, Reals

__all__ = [
    "MAX",
    "MIN",
    "SUM",
    "Argument",
    "Constant",
    "Dims",
    "Entry",
    "Reals",
    "Tensor",
    "TensorInfo",
    "at",
    "c_operator",
    "compute",
    "elementwise",
    "entries",
    "guarded",
    "kept",
    "like",
    "lookup",
    "math",
    "operator",
    "over",
    "reduce",
    "require",
    "require_equal",
    "select",
    "shape_of",
    "typed",
]
