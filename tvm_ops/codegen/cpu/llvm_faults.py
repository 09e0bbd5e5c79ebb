"""Keeping clear of code that LLVM 22 compiles wrongly."""

import tvm_ffi
from tvm import tirx

from tvm_ops.expr.walk import find_all
from tvm_ops.targets import Cpu


def avoid(body: tirx.Stmt, cpu: Cpu) -> tirx.Stmt:
    """`body` still has loops where it will have vectors."""
    return tvm_ffi.structural_map(body, (tirx.For, _unroll_three_bytes)) if cpu.architecture == "aarch64" else body


def _unroll_three_bytes(loop: tirx.For) -> tirx.For:
    """A store of `trunc <3 x i64> to <3 x i8>` takes the wrong lanes. LLVM merges casts, so any bytes may be that."""
    if loop.kind != tirx.ForKind.VECTORIZED or int(loop.extent) != 3:
        return loop
    if all(store.value.ty.dtype.bits != 8 for store in find_all(loop.body, tirx.BufferStore)):
        return loop
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.UNROLLED, loop.body)
