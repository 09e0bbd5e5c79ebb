"""Computing a math function for several vectors of a register tile at once.

A polynomial is one long chain of dependent instructions, and a core's scheduler holds too few such chains to keep its
units busy. LLVM splits a vector of several registers into instructions that take turns.
"""

import math
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.walk import Expr, dtype_of, find_all, substitute
from tvm_ops.targets import Cpu

_REGISTERS_PER_CHAIN = 8
_POLYNOMIALS = ("exp", "expm1", "tanh", "erf", "log", "log1p", "sigmoid", *intrinsics.OWN_FUNCTIONS)


def interleave(body: tirx.Stmt, cpu: Cpu) -> tirx.Stmt:
    def visit(loop: tirx.For, mutator: Any) -> tirx.Stmt:
        unrolled, inner = [], loop
        while isinstance(inner, tirx.For) and inner.kind == tirx.ForKind.UNROLLED:
            unrolled.append(inner)
            inner = inner.body
        is_tile = unrolled and isinstance(inner, tirx.For) and inner.kind == tirx.ForKind.VECTORIZED
        if not is_tile:
            return mutator.default_mutate(loop)
        return _interleaved(unrolled, inner, cpu.registers // _REGISTERS_PER_CHAIN) or loop

    return tvm_ffi.structural_mutate(body, (tirx.For, visit))


def _interleaved(unrolled: list[tirx.For], vector: tirx.For, chains: int) -> tirx.Stmt | None:
    """For each few vectors: the function's arguments, the function on all of them, and then the stores."""
    guard = vector.body if isinstance(vector.body, tirx.IfThenElse) and vector.body.else_case is None else None
    store, lanes = guard.then_case if guard else vector.body, int(vector.extent)
    found = _only_function(store.value) if isinstance(store, tirx.BufferStore) and lanes.bit_count() == 1 else None
    if found is None:
        return None
    function, argument = found
    extents = [int(loop.extent) for loop in unrolled]
    count, width = math.prod(extents), chains * lanes
    turn, chain, wide_lane = (tirx.Var(name, "int64") for name in ("turn", "chain", "lane"))
    arguments, results = (tirx.decl_buffer([width], "float32", name, layout=None) for name in ("arguments", "results"))
    number, slot = turn * chains + chain, [chain * lanes + vector.loop_var]

    def for_each_chain(statement: tirx.Stmt) -> tirx.Stmt:
        statement = tirx.IfThenElse(guard.condition, statement, None) if guard else statement
        statement = _loop(vector.loop_var, lanes, vector.kind, statement)
        places = dict(zip((loop.loop_var for loop in unrolled), dims.unravel(number, extents)))
        statement = substitute(statement, places)
        statement = tirx.IfThenElse(number < count, statement, None) if count % chains else statement
        return _loop(chain, chains, tirx.ForKind.UNROLLED, statement)

    def with_result(call: Expr) -> Expr:
        return results[slot] if _is_polynomial(call) else call

    def for_all_lanes(buffer: Any, value: Expr) -> tirx.Stmt:
        return _loop(wide_lane, width, vector.kind, tirx.BufferStore(buffer, value, [wide_lane]))

    steps = tirx.stmt_seq(
        tirx.AllocBuffer(arguments),
        tirx.AllocBuffer(results),
        for_all_lanes(arguments, tirx.const(0, "float32")),
        for_each_chain(tirx.BufferStore(arguments, argument, slot)),
        for_all_lanes(results, intrinsics.math(function, arguments[wide_lane])),
        for_each_chain(tvm_ffi.structural_map(store, (ir.Call, with_result))),
    )
    return _loop(turn, math.ceil(count / chains), tirx.ForKind.UNROLLED, steps)


def _is_polynomial(call: Expr) -> bool:
    return call.op.name == intrinsics.MATH and call.args[0].value in _POLYNOMIALS and dtype_of(call) == "float32"


def _only_function(value: Expr) -> tuple[str, Expr] | None:
    """The one polynomial that a value always computes, and its argument with the names that it needs."""
    if sum(map(_is_polynomial, find_all(value, ir.Call))) != 1:
        return None
    found: list[tuple[str, Expr]] = []
    scope: list[Expr] = []

    def on_let(binding: Expr, mutator: Any) -> Expr:
        mutator.mutate(binding.value)
        scope.append(binding)
        mutator.mutate(binding.body)
        return scope.pop()

    def on_call(call: Expr, mutator: Any) -> Expr:
        if _is_polynomial(call):
            argument = call.args[1]
            for binding in reversed(scope):
                argument = tirx.Let(binding.var, binding.value, argument)
            found.append((call.args[0].value, argument))
        is_conditional = call.op.name in (intrinsics.IF_THEN_ELSE, intrinsics.CHECKED)
        return call if is_conditional else mutator.default_mutate(call)

    tvm_ffi.structural_mutate(value, [(tirx.Let, on_let), (ir.Call, on_call)])
    return found[0] if found else None


def _loop(index: Any, extent: int, kind: Any, body: tirx.Stmt) -> tirx.For:
    return tirx.For(index, dims.as_expr(0), dims.as_expr(extent), kind, body)
