"""Making words of bytes that lie apart. Shuffles do that for four vectors of words at once, and shifts for one."""

from collections.abc import Sequence

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import intrinsics
from tvm_ops.expr.walk import Expr

_INTERLEAVED = intrinsics.declare("interleaved")
ir.register_op_attr(_INTERLEAVED, "TVectorizable", True)

_BLOCK_BYTES = 16  # The cheap shuffles of x86 stay within blocks of this size.


def interleaved(values: Sequence[Expr]) -> Expr:
    """The word of four unsigned bytes, or of two that are widened. It must be computed in whole vectors of bytes."""
    padding = [tirx.const(0, "uint8")] * (4 // len(values) - 1)
    return intrinsics.call("int32", _INTERLEAVED, *(each for value in values for each in (value, *padding)))


def lower_interleaving(body: tirx.Stmt) -> tirx.Stmt:
    return tvm_ffi.structural_map(body, (ir.Call, lambda call: _lower(call) if call.op.name == _INTERLEAVED else call))


def _lower(call: Expr) -> Expr:
    count = call.ty.dtype.lanes
    blocks = count // _BLOCK_BYTES
    # Quarter q of each block ends in vector q of the result, so the quarters are first dealt out to match.
    order = [quarter * blocks + block for block in range(blocks) for quarter in range(4)]
    a, b, c, d = (tirx.Shuffle([tirx.reinterpret(f"int32x{count // 4}", each)], order) for each in call.args)
    pairs = [(_zipped(a, b, 1, half), _zipped(c, d, 1, half)) for half in range(2)]
    vectors = [tirx.reinterpret(f"int32x{count // 4}", _zipped(*pair, 2, half)) for pair in pairs for half in range(2)]
    return tirx.Shuffle(vectors, list(range(count)))


def _zipped(a: Expr, b: Expr, itemsize: int, half: int) -> Expr:
    """Elements of that size from `a` and `b` in turn, out of one half of each block."""
    count, per_block = a.ty.dtype.lanes * a.ty.dtype.bits // 8 // itemsize, _BLOCK_BYTES // itemsize
    starts = range(half * per_block // 2, count, per_block)
    indices = [start + step + side for start in starts for step in range(per_block // 2) for side in (0, count)]
    return tirx.Shuffle([tirx.reinterpret(f"uint{8 * itemsize}x{count}", each) for each in (a, b)], indices)
