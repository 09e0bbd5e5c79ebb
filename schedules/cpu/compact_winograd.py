"""Winograd convolution for small images, whose transformed weights would take longer to load than to multiply."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tvm_ops.expr import intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import at, compute, guarded
from tvm_ops.schedules.cpu.cook_toom import transforms
from tvm_ops.schedules.cpu.loops import Loop, Schedule, accumulate, keep_in_registers, loops_of
from tvm_ops.schedules.cpu.minimal_filtering import TAPS, decline_unless_3x3
from tvm_ops.schedules.cpu.product import overlapped
from tvm_ops.schedules.cpu.tile import DRAM_BYTES_PER_CYCLE, LOADS_PER_CYCLE, Panels, Tile, Visit
from tvm_ops.schedules.cpu.winograd import Winograd, schedule_check
from tvm_ops.schedules.problem import Problem

_OUTPUTS = 4
_MATRICES = transforms(_OUTPUTS, TAPS)
_SIZE = _MATRICES.size
# A row of three weights, the transform's constants, and a transformed weight.
_SPARE_REGISTERS = 8
_MOST_PATCHES_IN_A_BLOCK = 16
# The loads of a step beyond its samples: the weights, and constants for which no register is left.
_LOADS_OF_WEIGHTS = 14


@dataclass(frozen=True)
class CompactWinograd(Winograd):
    """The 9 weights stay as they are in memory, and become 36 in registers.

    A step transforms one row of positions for a vector of filters, and multiplies it by a few patches.
    """

    name = "compact_winograd"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return decline_unless_3x3(problem) or super().validate(problem)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        cpu = problem.target
        for rows in range(1, (cpu.registers - _SPARE_REGISTERS) // _SIZE + 1):
            yield cls(_OUTPUTS, Tile(rows, 1, cpu.lanes), _MOST_PATCHES_IN_A_BLOCK // rows)

    def multiplying(self, positions: int, patches: int, filters: int, channels: int) -> float:
        steps = patches // self.tile.rows * math.ceil(filters / self.tile.columns) * channels * _SIZE
        computing = steps * (_SIZE * self.tile.rows + _LOADS_OF_WEIGHTS) / LOADS_PER_CYCLE
        return overlapped(computing, 4 * TAPS * TAPS * channels * filters / DRAM_BYTES_PER_CYCLE)

    def product(self, total: Expr, y: Expr, x: Expr) -> Expr:
        return intrinsics.shield(total * (_MATRICES.scale(y) * _MATRICES.scale(x)))

    def transformed_weights(
        self, problem: Problem, tasks: Sequence[Dim], vectors: int, tiles: Dim
    ) -> Callable[..., Expr]:
        weights, lanes = problem.operands[1], problem.target.lanes
        filters, channels = weights.shape[:2]

        def element(_: Sequence[Expr], k: Sequence[Expr], filter_: Expr) -> Expr:
            channel = k[0] * lanes + k[1]
            return guarded([channel < channels], weights(filter_, channel, *k[2:]), 0)

        packed = Panels.pack(problem, [], [vectors, lanes, TAPS, TAPS], filters, lanes, element)
        # All taps of a channel are one step, for which the next panel is prefetched once.
        panels = packed.merging(2)

        def of_rows(*indices: Expr) -> Expr:
            _, panel, y, step, *k, within, lane = indices
            visit = Visit(y * tiles + step, _SIZE * tiles)
            return _MATRICES.of_weights(
                y, lambda i: panels.streamed([panel], k, (i * TAPS + within) * lanes + lane, visit)
            )

        steps = [*tasks, _SIZE, tiles, vectors, lanes]
        rows = compute([*steps, TAPS, lanes], of_rows, "weight_rows")

        def of_columns(*indices: Expr) -> Expr:
            *step, x, lane = indices
            return _MATRICES.of_weights(x, lambda j: at(rows, *step, j, lane))

        transformed = compute([*steps, _SIZE, lanes], of_columns, "weights")
        return lambda place, k, column: transformed(*place[:3], place[4], *k, place[3], column % lanes)

    def schedule_products(self, sch: Schedule, task: Loop, unroll: int = 1) -> None:
        schedule_check(sch, task)
        *_, y, x, step, row, vector, lane = loops_of(sch, "products", at=task)
        sch.reorder(step, x)
        sch.unroll(y)
        keep_in_registers(sch, [x, row, vector, lane])
        accumulate(sch, "sums", at=step, tile_rank=5)
        channel = loops_of(sch, "sums_update")[-6]
        keep_in_registers(sch, loops_of(sch, "weights", at=channel)[-2:])
        keep_in_registers(sch, loops_of(sch, "weight_rows", at=channel)[-2:])
