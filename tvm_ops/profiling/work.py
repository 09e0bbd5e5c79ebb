"""What a group computes and reads, counted in its operators' own tensor expressions."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import onnx_ir
from tvm import ir, te, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Tensor, Var, dtype_of, find_all, identity, is_call, is_reduction, stages
from tvm_ops.graph import values
from tvm_ops.graph.calls import Call
from tvm_ops.graph.fuse import Group
from tvm_ops.ops.trace import Stored

_ARITHMETIC = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max),
    *(tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE),
)


@dataclass
class Work:
    operations: Dim = 0
    byte_operations: Dim = 0  # Those of the operations that are in sums of products of bytes.
    reads: dict[onnx_ir.Value, Dim] = field(default_factory=lambda: defaultdict(int))  # Elements, with repeats.


def work_of(group: Group) -> Work | None:
    """None if an operator is written as statements or in C, whose counts depend on data."""
    work = Work()
    for call in group.calls:
        inputs = {value: Stored.placeholder(values.info(value)) for value in call.tensors}
        names = {identity(stored.tensor): value for value, stored in inputs.items()}
        results = zip(call.outputs, call.trace(inputs.__getitem__).outputs)
        computed = stages([stored.tensor for value, stored in results if values.is_used(value)], names)
        if any(not isinstance(stage.op, te.ComputeOp) or "function" in stage.op.attrs for stage in computed):
            return None
        for stage in computed:
            _add_stage(work, stage, call, names)
    return work


def _add_stage(work: Work, stage: Tensor, call: Call, names: dict[int, onnx_ir.Value]) -> None:
    body, repeats = stage.op.body[stage.value_index], dims.product(stage.shape)
    if is_reduction(stage):
        repeats = dims.product([repeats, *(axis.dom.extent for axis in body.axis)])
        body = body.source[stage.value_index]
    operations = repeats * (_operations(body) + is_reduction(stage))
    work.operations += operations
    are_bytes = all(values.info(value).itemsize == 1 for value in call.tensors)
    if is_reduction(stage) and are_bytes and dtype_of(stage) == "int32":
        work.byte_operations += operations
    for load in find_all(body, ir.Call):
        if is_call(load, intrinsics.TENSOR_LOAD) and identity(load.args[0]) in names:
            work.reads[names[identity(load.args[0])]] += repeats


def _operations(body: Any) -> int:
    """The distinct steps of arithmetic on tensors' elements. That on indices and constants alone is free."""
    named: set[Var] = set()  # Names that are bound to such elements.

    def is_data(node: Any) -> bool:
        parts = find_all(node, (ir.Call, ir.Var))
        return any(part in named if isinstance(part, ir.Var) else _is_load(part) for part in parts)

    for binding in reversed(find_all(body, tirx.Let)):
        if is_data(binding.value):
            named.add(binding.var)
    steps = [*find_all(body, _ARITHMETIC), *filter(intrinsics.is_arithmetic, find_all(body, ir.Call))]
    return len({hash(step) for step in steps if is_data(step)})


def _is_load(call: Any) -> bool:
    return is_call(call, intrinsics.TENSOR_LOAD)
