"""Any operator at all, a stage at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, te, tirx
from tvm.script.ir_builder import tirx as T

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.inline import Sources
from tvm_ops.expr.walk import Expr, Var, find_all, substitute
from tvm_ops.ops.sequential import bind, loop, when
from tvm_ops.schedules.cpu import generic, statements
from tvm_ops.schedules.cuda import elementwise, reduction
from tvm_ops.schedules.cuda.kernel import GpuImplementation, each_thread, unravel
from tvm_ops.schedules.problem import Operand, Problem
from tvm_ops.schedules.sizes import named

# The driver reserves a thread's own memory for every thread that the GPU can hold, so larger arrays go to the arena.
_LARGEST_LOCAL_BYTES = 256
_MOST_THREADS_WITH_SCRATCH = 2048


@dataclass(frozen=True)
class GpuGeneric(GpuImplementation):
    name = "cuda_generic"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return None

    def emit(self, problem: Problem) -> None:
        generic.add_stages(problem, generic.Nests(elementwise.add_result, reduction.add_rows, _add_statements))


def _add_statements(problem: Problem, op: te.ExternOp, sources: Sources, outputs: Sequence[Operand]) -> None:
    """A thread runs each of a sequential stage's tasks. One without tasks is a single thread."""
    body, tasks = statements.on_operands(op, sources, outputs, _store), []
    while isinstance(body, tirx.For) and body.kind == tirx.ForKind.PARALLEL:
        tasks.append(body)
        body = body.body
    extents = [dims.simplify(each.extent) for each in tasks]
    count = named(dims.product(extents))
    large = [each.buffer for each in find_all(body, tirx.AllocBuffer) if _is_large(each.buffer)]
    threads = named(dims.minimum(count, _MOST_THREADS_WITH_SCRATCH)) if large else count
    # With the thread as the last axis, a warp reads neighbouring addresses.
    scratch = {buffer: problem.temporary([*buffer.shape, threads], str(buffer.dtype)) for buffer in large}
    with (
        each_thread(problem, GpuGeneric(), [threads], outputs) as (thread,),
        loop(named(dims.ceil_div(count, _MOST_THREADS_WITH_SCRATCH)) if large else 1) as turn,
    ):
        task = bind(turn * _MOST_THREADS_WITH_SCRATCH + thread)
        with when(task < count):
            indices = dict(zip((each.loop_var for each in tasks), unravel(task, extents)))
            T.add_to_parent(_in_scratch(substitute(body, indices), scratch, thread))


def _store(operand: Operand, indices: Sequence[Expr], value: Expr) -> tirx.Stmt:
    return tirx.Evaluate(operand.store(indices, value))


def _is_large(buffer: Var) -> bool:
    size = dims.product([*buffer.shape, dtypes.itemsize(str(buffer.dtype))])
    return not isinstance(size, int) or size > _LARGEST_LOCAL_BYTES


def _in_scratch(body: tirx.Stmt, scratch: dict[Var, Operand], thread: Expr) -> Any:
    def allocate(allocation: tirx.AllocBuffer) -> tirx.Stmt:
        return tirx.Evaluate(0) if allocation.buffer in scratch else allocation

    def read(load: ir.TensorLoad) -> Expr:
        return scratch[load.source](*load.indices, thread) if load.source in scratch else load

    def write(store: tirx.BufferStore) -> tirx.Stmt:
        if (operand := scratch.get(store.buffer)) is None:
            return store
        return _store(operand, [*store.indices, thread], dtypes.encode(store.value, operand.info.dtype))

    callbacks = [(tirx.AllocBuffer, allocate), (ir.TensorLoad, read), (tirx.BufferStore, write)]
    return tvm_ffi.structural_map(body, callbacks)
