"""The dot-product steps of x86. `vpmaddubsw` is not among them, since it saturates at 16 bits."""

from functools import partial

from tvm import tirx

from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.schedules.cpu.dot import Step


def _as(element: str, count: int, words: Expr) -> Expr:
    """Each word of a vector as `count` elements."""
    return tirx.reinterpret(f"{element}x{count * words.ty.dtype.lanes}", words)


def _vpdpbusd(bits: int, total: Expr, left: Expr, right: Expr) -> Expr:
    name = f"llvm.x86.avx512.vpdpbusd.{bits}"
    return tirx.call_llvm_pure_intrin(dtype_of(total), name, total, _as("uint8", 4, left), _as("int8", 4, right))


def _vpmaddwd(name: str, total: Expr, left: Expr, right: Expr) -> Expr:
    return total + tirx.call_llvm_pure_intrin(dtype_of(total), name, _as("int16", 2, left), _as("int16", 2, right))


_MADD = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}

VPDPBUSD = Step(4, 0, {lanes: partial(_vpdpbusd, 32 * lanes) for lanes in (4, 8, 16)})
VPMADDWD = Step(2, 1, {lanes: partial(_vpmaddwd, name) for lanes, name in _MADD.items()})
