"""The nest of a matrix product. MatMul and direct convolution differ only in how they address its operands."""

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Schedule,
    balanced,
    below,
    clamped,
    keep_in_registers,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.tile import (
    DRAM_BYTES_PER_CYCLE,
    Packed,
    Tile,
    multiply,
    register_tiles,
    schedule_multiply,
    stays_narrow,
)
from tvm_ops.schedules.problem import Problem, TiledImplementation
from tvm_ops.schedules.sizes import named

# In bytes of prefetched weights, for a byte of activations that another core has written.
_PRICE_OF_SHARING = 4
# With fewer, a thread would use up the weights faster than L3 delivers them.
_FEWEST_HALVED_ROWS = 48


@dataclass(frozen=True)
class Sizes:
    """`batch` products of a `rows` by `depth` matrix and a `depth` by `columns` one."""

    batch: Dim
    rows: Dim
    columns: Dim
    depth: Shape

    def estimates(self) -> list[int]:
        return [dims.estimate(size) for size in (self.batch, self.rows, self.columns, dims.product(self.depth))]


@dataclass(frozen=True)
class Factors:
    left: Callable[[Expr, Expr, Sequence[Expr]], Expr]  # (batch, row, depth indices)
    right: Packed
    matrix: Callable[[Expr], Sequence[Dim]]  # Which of the packed matrices a batch multiplies by.
    finish: Callable[..., Expr]  # (batch, row, column, sum, conditions)


@dataclass(frozen=True)
class Product(TiledImplementation):
    """Tasks are tiles. They run through a block of rows for one panel of columns, then on to the next panel."""

    tile: Tile
    block: int  # The most tiles in a block of rows.
    halves_from: int | None = field(default=None, kw_only=True)  # The rows from which blocks come in pairs.
    unroll: int = field(default=4, kw_only=True)  # The most steps in a turn of the inner loop.

    @classmethod
    @abc.abstractmethod
    def sizes(cls, problem: Problem) -> Sizes: ...

    @abc.abstractmethod
    def factors(self, problem: Problem) -> Factors: ...

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        sizes, cpu = cls.sizes(problem), problem.target
        _, rows, columns, depth = sizes.estimates()
        # Threads that split the columns read half of the weights each, but pass their results between them. That is
        # dearer than prefetched weights, so given enough rows each thread keeps its own from layer to layer.
        row_length = dims.estimate(sizes.depth[-1]) + columns
        halves_from = max(_FEWEST_HALVED_ROWS, depth * columns // (_PRICE_OF_SHARING * row_length))
        for tile in register_tiles(cpu, sizes.rows, sizes.columns):
            # Small weights stay in L2. Large ones are read once for as many rows as L2 holds.
            if 4 * depth * columns <= cpu.l2_bytes // 2 and rows >= columns // 2:
                yield cls(tile, 1)
            else:
                yield cls(tile, max(64, cpu.l2_bytes // (4 * depth * tile.rows)), halves_from=halves_from)

    def blocks(self, rows: Dim) -> tuple[Dim, Dim]:
        """How many blocks the rows make, and the tiles in each."""
        tiles = dims.ceil_div(rows, self.tile.rows)
        if self.halves_from is None:
            return balanced(tiles, self.block)
        pairs, single = dims.ceil_div(tiles, 2 * self.block), dims.ceil_div(tiles, self.block)
        count = named(dims.choose(rows >= self.halves_from, 2 * pairs, single))
        return count, named(dims.ceil_div(tiles, dims.maximum(count, 1)))

    def cost(self, problem: Problem) -> float:
        batch, rows, columns, depth = self.sizes(problem).estimates()
        rows = math.prod(self.blocks(rows)) * self.tile.rows
        weights = 4 * depth * math.ceil(columns / self.tile.columns) * self.tile.columns
        # A panel and the next one, which is being prefetched, must share L2 with the rows.
        crowding = 1.03 if 4 * depth * self.tile.columns > problem.target.l2_bytes * 0.4 else 1
        computing = crowding * self.tile.cycles(rows, columns, depth)
        if stays_narrow(problem.operands[1], problem.target):
            # Each tile widens each vector of weights, in about a cycle, on a unit that would multiply.
            computing += math.ceil(rows / self.tile.rows) * math.ceil(columns / self.tile.lanes) * depth
        return batch * overlapped(computing, weights / DRAM_BYTES_PER_CYCLE)

    def compute(self, problem: Problem) -> Tensor:
        return self.nest(self.sizes(problem), self.factors(problem))

    def nest(self, sizes: Sizes, factors: Factors, runs: Any = True) -> Tensor:
        """It has no tasks unless the condition `runs` holds."""
        tile = self.tile
        blocks, tiles = self.blocks(sizes.rows)
        panels = dims.ceil_div(sizes.columns, tile.columns)
        tasks = [sizes.batch, dims.choose(runs, blocks, 0), panels, tiles]
        covered_rows = dims.simplify(blocks * tiles * tile.rows)

        def pair(task: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            batch, block, panel, step = task
            left = factors.left(batch, clamped((block * tiles + step) * tile.rows + row, sizes.rows, covered_rows), k)
            where = [*factors.matrix(batch), panel]
            if self.block == 1:
                return left, factors.right.at(where, k, column)
            return left, factors.right.streamed(where, k, column, step, tiles)

        sums = multiply("sums", tasks, tile, sizes.depth, pair)

        def finish(*indices: Expr) -> Expr:
            batch, block, panel, step, within, vector, lane = indices
            row, column = (block * tiles + step) * tile.rows + within, panel * tile.columns + vector * tile.lanes + lane
            exists = below(row, sizes.rows, covered_rows) + below(column, sizes.columns, panels * tile.columns)
            return factors.finish(batch, row, column, sums(*indices), exists)

        return compute([*tasks, *tile.shape], finish, OUTPUT)

    def schedule(self, sch: Schedule) -> None:
        *tasks, row, vector, lane = loops_of(sch, OUTPUT)
        run_in_parallel(sch, tasks)
        keep_in_registers(sch, [row, vector, lane])
        schedule_multiply(sch, "sums", at=tasks[-1], unroll=self.unroll)


def overlapped(computing: float, loading: float) -> float:
    """The time of two activities that prefetching overlaps, though never perfectly."""
    return max(computing, loading) + 0.2 * min(computing, loading)
