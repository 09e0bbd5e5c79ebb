"""Vector loops whose conditions change from one lane to the next, as at the end of a row or at a border.

TVM would run such a loop a scalar at a time, everywhere. Here it is one vector wherever the lanes agree. Elsewhere
it is a few shorter vectors if the lanes at which conditions change are known, and only otherwise scalars.
"""

import itertools
from collections.abc import Iterator

import tvm_ffi
from tvm import ir, sym, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, substitute, variables

_NARROWEST_VECTOR = 4
_ORDERINGS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)


def split_vectors(body: tirx.Stmt) -> tirx.Stmt:
    def visit(loop: tirx.For) -> tirx.Stmt:
        if loop.kind != tirx.ForKind.VECTORIZED:
            return loop
        extent = int(loop.extent)
        lanes = extent & -extent
        if lanes == extent or lanes < _NARROWEST_VECTOR:
            return _split(loop)
        # LLVM halves a long vector until it fits, and takes one of three or five registers apart into scalars.
        vector = tirx.Var("vector", "int64")
        inner = substitute(loop.body, {loop.loop_var: vector * lanes + loop.loop_var})
        inner = _split(tirx.For(loop.loop_var, loop.min, dims.as_expr(lanes), loop.kind, inner))
        return tirx.For(vector, loop.min, dims.as_expr(extent // lanes), tirx.ForKind.UNROLLED, inner)

    return tvm_ffi.structural_map(body, (tirx.For, visit))


def _split(loop: tirx.For) -> tirx.Stmt:
    lane, lanes = loop.loop_var, int(loop.extent)
    thresholds = dict(_thresholds(loop))
    if not thresholds:
        return loop

    def piece(start: int, stop: int) -> tirx.Stmt:
        """Lanes that agree on each comparison, so that the first one's answer serves all."""

        def decide(test: Expr) -> Expr:
            return substitute(test, {lane: dims.as_expr(start)}) if tvm_ffi.StructuralKey(test) in thresholds else test

        body = tvm_ffi.structural_map(loop.body, (_ORDERINGS, decide))
        if stop - start == 1:
            return substitute(body, {lane: dims.as_expr(start)})
        return tirx.For(lane, loop.min, dims.as_expr(stop - start), loop.kind, substitute(body, {lane: lane + start}))

    remainders = [sym.Analyzer().modular_set(threshold) for threshold in thresholds.values()]
    if all(each.coeff % lanes == 0 for each in remainders):
        cuts = sorted({0, lanes, *(each.base % lanes for each in remainders)})
        if len(cuts) == 2:
            return piece(0, lanes)
        otherwise = tirx.SeqStmt([piece(*bounds) for bounds in itertools.pairwise(cuts)])
    else:
        otherwise = tirx.For(lane, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body)
    agree = tirx.all(*(tirx.any(threshold >= lanes, threshold <= 0) for threshold in thresholds.values()))
    return tirx.IfThenElse(agree, piece(0, lanes), otherwise)


def _thresholds(loop: tirx.For) -> Iterator[tuple[tvm_ffi.StructuralKey, Expr]]:
    """Each comparison in a branch's condition that changes at one lane, and that lane."""
    conditions = [branch.condition for branch in find_all(loop.body, tirx.IfThenElse)]
    conditions += [call.args[0] for call in find_all(loop.body, ir.Call) if call.op.name == intrinsics.IF_THEN_ELSE]
    inner: set[Var] = {binding.var for kind in (tirx.Let, tirx.Bind) for binding in find_all(loop.body, kind)}
    for test in find_all(conditions, _ORDERINGS):
        used = variables(test)
        if dtype_of(test.a) != "int64" or loop.loop_var not in used or not inner.isdisjoint(used):
            continue
        if find_all(test, ir.TensorLoad):
            continue
        low, high = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
        # The test is `margin > 0`.
        margin = high - low + int(isinstance(test, tirx.LE | tirx.GE))
        (slope,), others = dims.linear_terms(margin, [loop.loop_var])
        if not others and isinstance(slope, int) and abs(slope) == 1:
            start = substitute(margin, {loop.loop_var: dims.as_expr(0)})
            yield tvm_ffi.StructuralKey(test), start if slope < 0 else 1 - start
