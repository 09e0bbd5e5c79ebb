"""Taking a tile's scalars from the lanes of a vector.

NEON multiplies by any one lane of a register at no cost, and its load that broadcasts takes an arithmetic unit too.
So where unrolled steps broadcast neighbours in memory, one load fetches, and one instruction converts, all of them.
"""

import math

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, is_call, substitute, variables

_GROUPS = (4, 2)  # The 32-bit lanes of a register, and of half of one.


def load_scalars_together(body: tirx.Stmt) -> tirx.Stmt:
    """`body` has its vectors already, and its unrolled loops are still loops."""
    return tvm_ffi.structural_map(body, (tirx.For, _regroup))


def lane_of(vector: Expr, lane: int, lanes: int) -> Expr:
    """One lane, repeated. TVM's shuffle gives no more lanes than it is given."""
    return tirx.Shuffle([vector] * math.ceil(lanes / vector.ty.dtype.lanes), [lane] * lanes)


def _regroup(loop: tirx.For) -> tirx.Stmt:
    if loop.kind != tirx.ForKind.UNROLLED or _has_branches(loop):
        return loop
    count = next((each for each in _GROUPS if int(loop.extent) % each == 0), None)
    if count is None:
        return loop
    named = {binding.var for binding in find_all(loop.body, (tirx.Let, tirx.Bind))}
    first, vectors = tirx.Var("first_step", "int64"), {}
    for broadcast in find_all(loop.body, tirx.Broadcast):
        scalar = substitute(broadcast.value, {loop.loop_var: first})
        if named.isdisjoint(variables(scalar)) and (vector := _neighbours(scalar, first, count)) is not None:
            vectors[tvm_ffi.StructuralKey(broadcast)] = vector

    def step(index: int) -> tirx.Stmt:
        def from_lane(broadcast: Expr) -> Expr:
            vector = vectors.get(tvm_ffi.StructuralKey(broadcast))
            return broadcast if vector is None else lane_of(vector, index % count, broadcast.ty.dtype.lanes)

        body = tvm_ffi.structural_map(loop.body, (tirx.Broadcast, from_lane))
        return substitute(body, {loop.loop_var: loop.min + index, first: loop.min + index // count * count})

    return tirx.SeqStmt([step(index) for index in range(int(loop.extent))]) if vectors else loop


def _has_branches(loop: tirx.For) -> bool:
    """Then some step's scalar may not be there to read."""
    calls = find_all(loop.body, ir.Call)
    return bool(find_all(loop.body, tirx.IfThenElse)) or any(call.op.name == intrinsics.IF_THEN_ELSE for call in calls)


def _neighbours(scalar: Expr, step: Var, count: int) -> Expr | None:
    """The scalar at this step and the next ones, if one dense load gives them all."""
    dtype = f"{dtype_of(scalar)}x{count}"
    if isinstance(scalar, ir.TensorLoad):
        (index,) = scalar.indices
        start, width = (
            (index.base, int(index.lanes)) if isinstance(index, tirx.Ramp) else (index, 1)
        )  # A word has several.
        (slope,), others = dims.linear_terms(start, [step])
        is_dense = dims.is_constant(slope, width) and not others
        return scalar.source[tirx.Ramp(start, dims.as_expr(1), width * count)] if is_dense else None
    # What follows are the conversions from a stored value to a factor.
    if isinstance(scalar, tirx.Cast) and (vector := _neighbours(scalar.value, step, count)) is not None:
        return tirx.Cast(dtype, vector)
    if is_call(scalar, "tirx.reinterpret") and (vector := _neighbours(scalar.args[0], step, count)) is not None:
        return tirx.reinterpret(dtype, vector)
    has_constant = isinstance(scalar, tirx.BitwiseXor | tirx.LShift) and isinstance(scalar.b, tirx.IntImm)
    if has_constant and (vector := _neighbours(scalar.a, step, count)) is not None:
        return type(scalar)(vector, tirx.Broadcast(scalar.b, count))
    return None
