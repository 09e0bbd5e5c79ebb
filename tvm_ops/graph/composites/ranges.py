"""Range, whose length follows from sizes where it can, and is read from data where not."""

import onnx_ir as ir

from tvm_ops.expr import dtypes
from tvm_ops.graph import values
from tvm_ops.graph.building import cast_to, narrowed_like
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern, operator


@operator("Range", Pattern.COMPOSITE)
def range_(op: Builder, start: ir.Value, limit: ir.Value, delta: ir.Value, *, stash_type: int = 1) -> ir.Value:
    """Each element is computed from its position in float64, which is at least what any `stash_type` asks for."""
    if not dtypes.is_float(values.info(start).dtype):
        return narrowed_like(op, op(f"{DIALECT}.IntegerRange", start, limit, delta), start)
    first, end, step = (cast_to(op, x, "float64") for x in (start, limit, delta))
    steps = cast_to(op, op("Ceil", op("Div", op("Sub", end, first), step)), "int64")
    return op(f"{DIALECT}.RealRange", start, delta, op("Reshape", steps, [1]))
