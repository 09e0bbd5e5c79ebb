"""Turning the markers of `schedules.markers`, and checks, into statements."""

from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, is_call, substitute, variables
from tvm_ops.schedules import markers

_READ, _INTO_L2, _DATA = 0, 2, 1


def lower_stores(body: tirx.Stmt) -> tirx.Stmt:
    def redirect(store: tirx.BufferStore) -> tirx.Stmt:
        if not is_call(store.value, markers.STORE):
            return store
        place, value, condition = store.value.args
        return tirx.IfThenElse(condition, tirx.BufferStore(place.source, value, place.indices), None)

    return tvm_ffi.structural_map(body, (tirx.BufferStore, redirect))


def lower_prefetches(body: tirx.Stmt, cache_line: int) -> tirx.Stmt:
    """Put each prefetch at the top of the innermost loop that its address depends on."""

    def hoist(loop: tirx.For) -> tirx.Stmt:
        places: list[Expr] = []

        def take(call: Expr) -> Expr:
            if call.op.name != markers.PREFETCH or loop.loop_var not in variables(call.args[1].indices):
                return call
            if _stays_within(loop, call.args[1], cache_line):
                # One request serves all of these steps, so it is left to a loop further out.
                first = (substitute(place, {loop.loop_var: loop.min}) for place in call.args[1:])
                return intrinsics.call(dtype_of(call), markers.PREFETCH, call.args[0], *first)
            places.extend(call.args[1:])
            return call.args[0]

        inner = tvm_ffi.structural_map(loop.body, (ir.Call, take))
        distinct = {tvm_ffi.StructuralKey(place): place for place in places}
        return with_body(loop, tirx.stmt_seq(*map(_prefetch, distinct.values()), inner))

    if not any(call.op.name == markers.PREFETCH for call in find_all(body, ir.Call)):
        return body
    hoisted = tvm_ffi.structural_map(body, (tirx.For, hoist))
    return tvm_ffi.structural_map(
        hoisted, (ir.Call, lambda call: call.args[0] if call.op.name == markers.PREFETCH else call)
    )


def _stays_within(loop: tirx.For, place: Expr, cache_line: int) -> bool:
    """Whether an unrolled loop moves the address by a cache line at most."""
    (slope,), others = dims.linear_terms(place.indices[0], [loop.loop_var])
    if loop.kind != tirx.ForKind.UNROLLED or others or not isinstance(slope, int):
        return False
    return bool(abs(slope) * int(loop.extent) * place.ty.dtype.bits <= 8 * cache_line)


def _prefetch(place: Expr) -> tirx.Stmt:
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", tirx.address_of(place), _READ, _INTO_L2, _DATA))


def lower_checks(body: tirx.Stmt, status: Var) -> tuple[tirx.Stmt, list[str]]:
    """A check that fails sets the byte at `status`, and the kernel runs on with a 0 for that value."""
    complaints: list[str] = []

    def lower(call: Expr) -> Expr:
        if call.op.name != intrinsics.CHECKED:
            return call
        condition, value, complaint = call.args
        if complaint.value not in complaints:
            complaints.append(complaint.value)
        # An expression can't store, but it can call.
        code, one = complaints.index(complaint.value) + 1, tirx.const(1, "int64")
        report = tirx.call_extern("int64", "memset", status, code, one)
        failed = tirx.Let(tirx.Var("reported", "int64"), report, tirx.const(0, dtype_of(value)))
        return tirx.if_then_else(condition, value, failed)

    return tvm_ffi.structural_map(body, (ir.Call, lower)), complaints


def with_body(loop: tirx.For, body: Any) -> tirx.For:
    return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, body, annotations=loop.annotations)
