"""The dot-product steps of NEON. Each takes its left factor from a lane of a register."""

from dataclasses import dataclass

from tvm import tirx

from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.schedules.arm.by_element import lane_of
from tvm_ops.schedules.cpu.dot import Step, as_elements


@dataclass(frozen=True)
class _NeonStep(Step):
    """A lone pixel is multiplied by `smlal`, which widens: a multiply of 32-bit lanes runs at half its rate."""

    def tap(self, weight: Expr) -> Expr:
        return weight.astype("int16")

    def times(self, pixel: Expr, tap: Expr) -> Expr:
        return pixel.astype("int32") * tap.astype("int32")


def _sdot(total: Expr, left: Expr, right: Expr) -> Expr:
    operands = as_elements("int8", 4, right), as_elements("int8", 4, left)
    return tirx.call_llvm_pure_intrin(dtype_of(total), "llvm.aarch64.neon.sdot", total, *operands)


def _smlal(total: Expr, left: Expr, right: Expr) -> Expr:
    """All rows of a tile share the work of taking the right words apart."""
    for position in range(2):
        halves = _halves(right, position), _halves(left, position)
        total += tirx.call_llvm_pure_intrin(dtype_of(total), "llvm.aarch64.neon.smull", *halves)
    return total


def _halves(words: Expr, position: int) -> Expr:
    """One half of each word. That of a broadcast word is a lane of the register that it was loaded to."""
    if isinstance(words, tirx.Broadcast):
        return lane_of(as_elements("int16", 2, words.value), position, 4)
    return (words >> tirx.const(16 * position, "int32").astype("int32x4")).astype("int16x4")


# `udot` takes no signed weights, and the mixed `usdot` is of ARMv8.6. The spare register holds the offset.
SDOT = _NeonStep(4, 1, {2: _sdot, 4: _sdot}, unroll=4, left_offset=128)
# Unrolled, LLVM would regroup the additions and spill. The spare registers hold the right words' second halves.
SMLAL = _NeonStep(2, 4, {4: _smlal}, multiplies=2)
