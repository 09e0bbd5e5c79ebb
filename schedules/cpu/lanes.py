"""Sums that run along the lanes of vectors, for a few rows at a time."""

from collections.abc import Callable

from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, shape_of
from tvm_ops.schedules.cpu.loops import Loop, Schedule, accumulate, keep_in_registers, loops_of

# Every CPU has vectors of so many floats.
QUAD = 4


def sum_of_lanes(partial: Tensor) -> Callable[..., Expr]:
    """The total over the last axis of a reduction whose last two axes are rows and lanes."""
    *outer, lanes = shape_of(partial)

    def folded(*i: Expr) -> Expr:
        return sum((partial(*i[:-1], i[-1] + k) for k in range(QUAD, lanes, QUAD)), partial(*i))

    quads = compute([*outer, QUAD], folded, f"{partial.op.name}_quads")

    def total(*i: Expr) -> Expr:
        a, b, c, d = (at(quads, *i, k) for k in range(QUAD))
        return (a + c) + (b + d)

    return total


def schedule_sum_of_lanes(sch: Schedule, name: str, at: Loop, unroll: int = 1) -> None:
    keep_in_registers(sch, loops_of(sch, f"{name}_quads", at)[-2:])
    accumulate(sch, name, at, tile_rank=2, unroll=unroll)
