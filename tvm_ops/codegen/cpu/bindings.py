"""Hiding long chains of named values from TVM's analyzer.

It expands each name into its definition, which takes exponential time where every step reuses the last, as those
of a polynomial do. A value that has passed through a stack slot has no definition, and LLVM removes the slot.
"""

from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import intrinsics
from tvm_ops.expr.walk import Expr, dtype_of, find_all

_LONGEST_OPEN_CHAIN = 8


def cut_chains(body: tirx.Stmt) -> tirx.Stmt:
    """Each name in `body` must be bound only once."""
    return tvm_ffi.structural_map(body, ((tirx.BufferStore, tirx.Bind), _cut))


def _cut(statement: tirx.BufferStore | tirx.Bind) -> tirx.Stmt:
    if len(find_all(statement.value, tirx.Let)) <= _LONGEST_OPEN_CHAIN:
        return statement
    statements: list[tirx.Stmt] = []

    def hoist(binding: Expr, mutator: Any) -> Expr:
        value = mutator.mutate(binding.value)
        if not dtype_of(value).startswith("bool"):
            slot = tirx.decl_buffer([1], dtype_of(value), "slot", scope="local", layout=None)
            statements.extend([tirx.AllocBuffer(slot), tirx.BufferStore(slot, value, [0])])
            value = slot[0]
        statements.append(tirx.Bind(binding.var, value))
        return mutator.mutate(binding.body)

    def unless_guarded(call: Expr, mutator: Any) -> Expr:
        return call if call.op.name == intrinsics.IF_THEN_ELSE else mutator.default_mutate(call)

    value = tvm_ffi.structural_mutate(statement.value, [(tirx.Let, hoist), (ir.Call, unless_guarded)])
    if isinstance(statement, tirx.Bind):
        return tirx.stmt_seq(*statements, tirx.Bind(statement.var, value))
    return tirx.stmt_seq(*statements, tirx.BufferStore(statement.buffer, value, statement.indices))
