"""The nest of a matrix product. MatMul and direct convolution differ only in how they address its operands."""

import abc
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add
from typing import Any, ClassVar, Self

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, replaced
from tvm_ops.ops.reducers import SUM, Reducer
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Loop,
    Schedule,
    balanced,
    below,
    clamped,
    keep_in_registers,
    loops_of,
    run_in_parallel,
    uneven,
)
from tvm_ops.schedules.cpu.tile import (
    DRAM_BYTES_PER_CYCLE,
    Packed,
    Tile,
    Visit,
    multiply,
    register_tiles,
    schedule_multiply,
    stays_narrow,
)
from tvm_ops.schedules.problem import Implementation, Problem
from tvm_ops.schedules.sizes import named
from tvm_ops.targets import Cpu

# In bytes of prefetched weights, for a byte of activations that another core has written.
_PRICE_OF_SHARING = 4
# With fewer, a thread would use up the weights faster than L3 delivers them.
FEWEST_HALVED_ROWS = 48
_MOST_SLABS = 8
_FEWEST_PANELS = 16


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
    summing: Callable[[Expr], Reducer] = lambda _: SUM  # By column. Slabs always start at 0.


@dataclass(frozen=True)
class Grid:
    """The tiles that cover a product. Each is a task, with the indices (batch, block, panel, step in the block)."""

    sizes: Sizes
    tile: Tile
    blocks: Dim
    steps: Dim
    runs: Any = True  # It has no tasks unless this condition holds.

    @property
    def panels(self) -> Dim:
        return dims.ceil_div(self.sizes.columns, self.tile.columns)

    @property
    def tasks(self) -> list[Dim]:
        return [self.sizes.batch, dims.choose(self.runs, self.blocks, 0), self.panels, self.steps]

    @property
    def covered_rows(self) -> Dim:
        return dims.simplify(self.blocks * self.steps * self.tile.rows)

    def row(self, block: Expr, step: Expr, within: Dim) -> Dim:
        return (block * self.steps + step) * self.tile.rows + within

    def readable(self, row: Dim) -> Dim:
        return clamped(row, self.sizes.rows, self.covered_rows)

    def output(self, factors: Factors, sums: Callable[..., Expr]) -> Tensor:
        """The last stage, which finishes `sums(*task, row, vector, lane)`."""

        def finish(*indices: Expr) -> Expr:
            batch, block, panel, step, within, vector, lane = indices
            row, column = self.row(block, step, within), panel * self.tile.columns + vector * self.tile.lanes + lane
            exists = below(row, self.sizes.rows, self.covered_rows)
            exists += below(column, self.sizes.columns, self.panels * self.tile.columns)
            return factors.finish(batch, row, column, sums(*indices), exists)

        return compute([*self.tasks, *self.tile.shape], finish, OUTPUT)


@dataclass(frozen=True)
class Product(Implementation):
    """Tasks are tiles. They run through a block of rows for one panel of columns, then on to the next panel."""

    slab_share: ClassVar[float] = 0.4  # Of L2.

    tile: Tile
    block: int  # The most tiles in a block of rows.
    halves_from: int | None = field(default=None, kw_only=True)  # The rows from which blocks come in pairs.
    slabs: int = field(default=1, kw_only=True)  # A block runs through so many parts of the depth, one by one.
    unroll: int = field(default=4, kw_only=True)  # The most steps in a turn of the inner loop.

    @classmethod
    @abc.abstractmethod
    def sizes(cls, problem: Problem) -> Sizes: ...

    @abc.abstractmethod
    def factors(self, problem: Problem) -> Factors: ...

    @classmethod
    def tiles(cls, cpu: Cpu, sizes: Sizes) -> Iterator[Tile]:
        return register_tiles(cpu, sizes.rows, sizes.columns)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        sizes, cpu = cls.sizes(problem), problem.target
        _, rows, columns, depth = sizes.estimates()
        # Threads that split the columns read half of the weights each, but pass their results between them. That is
        # dearer than prefetched weights, so given enough rows each thread keeps its own from layer to layer.
        row_length = dims.estimate(sizes.depth[-1]) + columns
        halves_from = max(FEWEST_HALVED_ROWS, depth * columns // (_PRICE_OF_SHARING * row_length))
        for tile in cls.tiles(cpu, sizes):
            # Small weights stay in L2. Large ones are read once for as many rows as L2 holds, and prefetched. But each
            # thread prefetches one panel in vain, which one tile of rows does not make up for on a few panels.
            is_brief = isinstance(sizes.rows, int) and rows <= tile.rows and columns < _FEWEST_PANELS * tile.columns
            if is_brief or (4 * depth * columns <= cpu.l2_bytes // 2 and rows >= columns // 2):
                yield cls(tile, 1)
            else:
                # A slab and the next one, which is being prefetched, must share L2 with the rows.
                wanted = 4 * depth * tile.columns / (cpu.l2_bytes * cls.slab_share) if rows > 2 * tile.rows else 1
                slabs = min(cls.slab_counts(sizes), key=lambda count: (count < wanted, abs(count - wanted)))
                block = max(64, cpu.l2_bytes // (4 * depth * tile.rows))
                yield cls(tile, block, halves_from=halves_from, slabs=slabs)

    @classmethod
    def slab_counts(cls, sizes: Sizes) -> list[int]:
        outermost = sizes.depth[_outermost(sizes.depth)]
        return [n for n in range(1, _MOST_SLABS + 1) if outermost % n == 0] if dims.is_static(*sizes.depth) else [1]

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        tiles = math.ceil(dims.estimate(self.sizes(problem).rows) / self.tile.rows)
        blocks = [*(count for count in (1, 4, 16, 64) if count < tiles), tiles]
        slabs = self.slab_counts(self.sizes(problem)) if self.slabs > 1 else []
        return {"block": blocks, "halves_from": (None, 0), "slabs": slabs, "unroll": (2, 4, 8)}

    def parts(self, problem: Problem) -> list[tuple[Self, Grid]]:
        """The nests between which a call chooses by its sizes."""
        return [(self, self.grid(self.sizes(problem)))]

    def emit(self, problem: Problem) -> None:
        factors = self.factors(problem)
        for product, grid in self.parts(problem):
            problem.add(product.nest(grid, factors), product.schedule, product)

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
        crowding = 1.03 if 4 * depth * self.tile.columns / self.slabs > problem.target.l2_bytes * 0.4 else 1
        computing = crowding * self.cycles(problem.target, rows, columns, depth)
        if stays_narrow(problem.operands[1], problem.target):
            # Each tile widens each vector of weights, in about a cycle, on a unit that would multiply.
            computing += math.ceil(rows / self.tile.rows) * math.ceil(columns / self.tile.lanes) * depth
        tasks = batch * math.ceil(columns / self.tile.columns) * (rows // self.tile.rows)
        idling = uneven(tasks) if weights > problem.target.l1_bytes else 1
        return batch * overlapped(computing, weights / DRAM_BYTES_PER_CYCLE) * idling

    def cycles(self, cpu: Cpu, rows: int, columns: int, depth: int) -> float:
        """The modelled time of the arithmetic."""
        return self.tile.cycles(rows, columns, depth)

    def grid(self, sizes: Sizes, runs: Any = True) -> Grid:
        return Grid(sizes, self.tile, *self.blocks(sizes.rows), runs)

    def right(self, grid: Grid, factors: Factors, task: Sequence[Expr], k: Sequence[Dim], column: Dim) -> Expr:
        batch, _, panel, step = task
        where = [*factors.matrix(batch), panel]
        if self.block == 1:
            return factors.right.at(where, k, column)
        return factors.right.streamed(where, k, column, Visit(step, grid.steps, self.slabs))

    def nest(self, grid: Grid, factors: Factors) -> Tensor:
        def pair(task: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            left = factors.left(task[0], grid.readable(grid.row(task[1], task[3], row)), k)
            return left, self.right(grid, factors, task, k, column)

        return grid.output(factors, self.sums(grid, grid.sizes.depth, pair, factors.summing))

    def sums(
        self,
        grid: Grid,
        depth: Sequence[Dim],
        pair: Callable[..., tuple[Expr, Expr]],
        summing: Callable[[Expr], Reducer] = lambda _: SUM,
    ) -> Callable[..., Expr]:
        """As `multiply` on the grid's tasks, slab by slab."""
        if self.slabs == 1:

            def of_column(task: Sequence[Expr], column: Expr) -> Reducer:
                return summing(task[2] * self.tile.columns + column)

            return multiply("sums", grid.tasks, self.tile, depth, pair, summing=of_column)  # type: ignore[no-any-return]
        axis, (*outer, steps) = _outermost(depth), grid.tasks
        thickness = depth[axis] // self.slabs
        assert thickness * self.slabs == depth[axis]

        def in_slab(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            *panel, slab, step = place
            return pair([*panel, step], row, column, replaced(k, axis, slab * thickness + k[axis]))

        sums = multiply("sums", [*outer, self.slabs, steps], self.tile, replaced(depth, axis, thickness), in_slab)
        partials = compute(sums.shape, sums, "partials")
        return lambda *i: functools.reduce(add, (at(partials, *i[:3], slab, *i[3:]) for slab in range(self.slabs)))

    def schedule(self, sch: Schedule) -> None:
        self.schedule_tiles(sch, parallel=4)

    def schedule_tiles(self, sch: Schedule, parallel: int) -> list[Loop]:
        """Return the loops over the grid's tasks, of which at most the first `parallel` are shared out."""
        *tasks, row, vector, lane = loops_of(sch, OUTPUT)
        keep_in_registers(sch, [row, vector, lane])
        step = tasks[-1]
        if self.slabs > 1:
            *_, step, row, vector, lane = loops_of(sch, "partials", at=tasks[2])
            keep_in_registers(sch, [row, vector, lane])
        run_in_parallel(sch, tasks[: min(parallel, 3 if self.slabs > 1 else 4)])
        schedule_multiply(sch, "sums", at=step, unroll=self.unroll)
        return tasks


def _outermost(depth: Sequence[Dim]) -> int:
    return next((axis for axis, size in enumerate(depth) if not dims.is_constant(size, 1)), 0)


def overlapped(computing: float, loading: float) -> float:
    """The time of two activities that prefetching overlaps, though never perfectly."""
    return max(computing, loading) + 0.2 * min(computing, loading)
