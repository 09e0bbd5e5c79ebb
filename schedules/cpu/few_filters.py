"""Convolutions with too few filters to fill a vector, as the last layer of a vocoder or of a segmenter has.

Vectors run along the channels instead, and each output is the sum of a vector's lanes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.schedules.cpu.convolution import DirectConvolution, is_planar
from tvm_ops.schedules.cpu.lanes import QUAD, schedule_sum_of_lanes, sum_of_lanes
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Schedule,
    below,
    clamped,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.product import Factors, Grid
from tvm_ops.schedules.cpu.tile import LOADS_PER_CYCLE, Tile
from tvm_ops.schedules.problem import Problem

_ROWS = 8  # Independent sums, to cover the latency of two FMA units.
_MOST_FILTERS = 4
_CYCLES_TO_ADD_LANES = 5


@dataclass(frozen=True)
class FewFilters(DirectConvolution):
    """The tile has one column, so a packed panel is one filter's weights in the order of the depth."""

    name = "few_filters"

    lanes: int

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        sizes = cls.sizes(problem)
        if not dims.is_static(sizes.columns, sizes.depth[-1]) or sizes.columns > _MOST_FILTERS:
            return "it has enough filters for vectors"
        is_whole = sizes.depth[-1] % QUAD == 0 and not is_planar(problem.operands[0])
        return super().validate(problem) if is_whole else "the channels are no whole vectors"

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        channels = cls.sizes(problem).depth[-1]
        yield cls(Tile(_ROWS, 1, 1), 1, lanes=min(problem.target.lanes, channels & -channels))

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        return {"unroll": super().alternatives(problem)["unroll"]}

    def cost(self, problem: Problem) -> float:
        batch, rows, columns, depth = self.sizes(problem).estimates()
        return batch * rows * columns * (depth / self.lanes * (1 + 1 / _ROWS) / LOADS_PER_CYCLE + _CYCLES_TO_ADD_LANES)

    def nest(self, grid: Grid, factors: Factors) -> Tensor:
        sizes, lanes = grid.sizes, self.lanes
        blocks = dims.ceil_div(sizes.rows, _ROWS)
        shape, covered = [sizes.batch, blocks, sizes.columns, _ROWS], blocks * _ROWS

        def partial(batch: Expr, block: Expr, column: Expr, within: Expr, lane: Expr) -> Expr:
            def term(*k: Expr) -> Expr:
                depth = [*k[:-1], k[-1] * lanes + lane]
                pixel = factors.left(batch, clamped(block * _ROWS + within, sizes.rows, covered), depth)
                return pixel * factors.right.at([*factors.matrix(batch), column], depth, 0)

            return over(SUM, [*sizes.depth[:-1], sizes.depth[-1] // lanes], term)

        total = sum_of_lanes(compute([*shape, lanes], partial, "sums"))

        def finish(*i: Expr) -> Expr:
            batch, block, column, within = i
            row = block * _ROWS + within
            return factors.finish(batch, row, column, total(*i), below(row, sizes.rows, covered))

        return compute(shape, finish, OUTPUT)

    def schedule(self, sch: Schedule) -> None:
        *tasks, row = loops_of(sch, OUTPUT)
        run_in_parallel(sch, tasks[:-1])
        sch.vectorize(row)
        schedule_sum_of_lanes(sch, "sums", at=tasks[-1], unroll=self.unroll)
