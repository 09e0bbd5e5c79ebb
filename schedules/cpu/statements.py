"""The nest of a sequential stage: its own statements, on the memory where its operands already are."""

from collections.abc import Callable, Sequence

import tvm_ffi
from tvm import ir, te, tirx

from tvm_ops.expr import dtypes, intrinsics
from tvm_ops.expr.inline import Sources, inline
from tvm_ops.expr.walk import Expr, Var, dtype_of, identity, is_call
from tvm_ops.schedules.problem import Operand, Problem


def add_statements(problem: Problem, op: te.ExternOp, sources: Sources, outputs: Sequence[Operand]) -> None:
    known = {identity(operand.flat): operand for operand in (*problem.buffers, *problem.temporaries)}
    buffers: dict[Operand, Var] = {}

    def buffer_of(operand: Operand) -> Var:
        return buffers.setdefault(operand, tirx.decl_buffer(operand.flat.shape, dtype_of(operand.flat), layout=None))

    def from_buffer(call: Expr) -> Expr:
        is_load = is_call(call, intrinsics.TENSOR_LOAD)
        return buffer_of(known[identity(call.args[0])])[call.args[1]] if is_load else call

    def write(output: Operand, indices: Sequence[Expr], value: Expr) -> tirx.Stmt:
        _, position = output.stored(*indices).args
        return tirx.BufferStore(buffer_of(output), value, [position])

    for output in outputs:
        buffer_of(output)
    body = tvm_ffi.structural_map(on_operands(op, sources, outputs, write), (ir.Call, from_buffer))
    problem.add_function(tirx.PrimFunc(list(buffers.values()), body), list(buffers), list(outputs))


def on_operands(
    op: te.ExternOp, sources: Sources, outputs: Sequence[Operand], write: Callable[..., tirx.Stmt]
) -> tirx.Stmt:
    """The stage's statements, which store an output's element by `write(output, indices, stored value)`."""
    written = dict(zip(op.output_placeholders, outputs, strict=True))

    def read(call: Expr) -> Expr:
        return inline(call, sources) if is_call(call, intrinsics.TENSOR_LOAD) else call

    def read_back(load: ir.TensorLoad) -> Expr:
        return written[load.source](*load.indices) if load.source in written else load

    def redirect(store: tirx.BufferStore) -> tirx.Stmt:
        if (output := written.get(store.buffer)) is None:
            return store
        return write(output, store.indices, dtypes.encode(store.value, output.info.dtype))

    body = tvm_ffi.structural_map(op.body, (ir.Call, read))
    return tvm_ffi.structural_map(body, [(ir.TensorLoad, read_back), (tirx.BufferStore, redirect)])
