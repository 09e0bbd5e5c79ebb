"""The dot-product steps of x86. `vpmaddubsw` is not among them, since it saturates at 16 bits."""

from functools import partial

from tvm import tirx

from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.schedules.cpu.dot import Step, as_elements


def _vpdpbusd(bits: int, total: Expr, left: Expr, right: Expr) -> Expr:
    name = f"llvm.x86.avx512.vpdpbusd.{bits}"
    return tirx.call_llvm_pure_intrin(
        dtype_of(total), name, total, as_elements("uint8", 4, left), as_elements("int8", 4, right)
    )


def _vpdpwssd(bits: int, total: Expr, left: Expr, right: Expr) -> Expr:
    name = f"llvm.x86.avx512.vpdpwssd.{bits}"
    return tirx.call_llvm_pure_intrin(
        dtype_of(total), name, total, as_elements("int16", 2, left), as_elements("int16", 2, right)
    )


def _vpmaddwd(name: str, total: Expr, left: Expr, right: Expr) -> Expr:
    return total + tirx.call_llvm_pure_intrin(
        dtype_of(total), name, as_elements("int16", 2, left), as_elements("int16", 2, right)
    )


_MADD = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}

VPDPBUSD = Step(4, 0, {lanes: partial(_vpdpbusd, 32 * lanes) for lanes in (4, 8, 16)})
VPDPWSSD = Step(2, 0, {lanes: partial(_vpdpwssd, 32 * lanes) for lanes in (4, 8, 16)})
VPMADDWD = Step(2, 1, {lanes: partial(_vpmaddwd, name) for lanes, name in _MADD.items()})
PMADDWD = Step(2, 0, {4: VPMADDWD.instructions[4]})  # All tiles of SSE2 have a register for products.
