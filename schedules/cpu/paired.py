"""Products that put idle adders to work, by Winograd's identity for inner products (1968):

    x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are summed once for each row and each column. So two products take two additions and one
multiply-add. With a plain third product, a core with two units of each kind finishes three in a cycle, and not two.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tvm import tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, literal, select
from tvm_ops.schedules.cpu.balance import Chunks, Weights, balanced_rows, schedule_balanced_rows
from tvm_ops.schedules.cpu.convolution import DirectConvolution
from tvm_ops.schedules.cpu.loops import Schedule, mark_prologue
from tvm_ops.schedules.cpu.matmul import MatMul
from tvm_ops.schedules.cpu.product import FEWEST_HALVED_ROWS, Factors, Grid, Product, Sizes
from tvm_ops.schedules.cpu.tile import DRAM_BYTES_PER_CYCLE, FMAS_PER_CYCLE, Panels, Tile, Visit
from tvm_ops.schedules.problem import Problem
from tvm_ops.targets import Cpu

# Two scalars, and two sums of a scalar and a vector.
_OPERANDS_IN_FLIGHT = 4
_CYCLES_TO_BALANCE_A_VECTOR, _CYCLES_TO_BALANCE_A_ROW = 4, 70
# So many rows take longer to multiply than their weights take to stream from memory.
_ROWS_PER_STREAM = 104
_UNHIDDEN_LOADING = 0.35


@dataclass(frozen=True)
class _Original:
    """Stands for panels of the weights as they were."""

    weights: Weights
    depth: Sequence[Dim]

    def at(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim) -> Expr:
        return self.weights.original(panel[-1], dims.ravel(k, self.depth), column)

    def streamed(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim, visit: Visit) -> Expr:
        return self.at(panel, k, column)


@dataclass(frozen=True)
class Paired(Product):
    """The identity adds activations to weights, so it runs on a balanced copy of each row.

    It would turn an infinity into NaN. If a row has one, or is beyond balancing, the layer runs again plainly.
    Each thread that works on a block balances its rows: that is cheaper than fetching them from another core.
    """

    slab_share = 0.2  # It has less slack to wait for L3 than a plain loop.

    unroll: int = field(default=2, kw_only=True)  # The two phases of a step.

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        if reason := super().validate(problem):
            return reason
        (left, right, *_), sizes, lanes = problem.operands, cls.sizes(problem), problem.target.lanes
        if not right.is_dense or left.info.dtype != "float32":
            return "the weights are not dense float32 constants of both signs"
        if not dims.is_constant(sizes.batch, 1) or not dims.is_constant(left.info.steps[-1], 1):
            return "it has groups, or its rows are strided"
        # Each vector of a row must lie in one of its pieces, such as the taps of a window.
        (*pieces, piece), chunks = sizes.depth, Chunks(math.prod(sizes.depth), lanes)
        fits = math.prod(pieces) == 1 or (piece % lanes == 0 and 2 * chunks.last_steps + lanes <= piece)
        return None if fits and chunks.whole else "its rows are short, or in pieces that end inside a vector"

    @classmethod
    def tiles(cls, cpu: Cpu, sizes: Sizes) -> Iterator[Tile]:
        """A pair needs two rows of vectors at once."""
        spare = cpu.registers - _OPERANDS_IN_FLIGHT
        return (tile for tile in super().tiles(cpu, sizes) if (tile.rows + 2) * tile.vectors <= spare)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        """Threads that split a block each balance all of it, so they rather take a block each."""
        sizes = cls.sizes(problem)
        most_rows = max(_ROWS_PER_STREAM, problem.target.l2_bytes // 2 // (4 * math.prod(sizes.depth)))
        tallest = max(tile.rows for tile in cls.tiles(problem.target, sizes))
        for each in super().candidates(problem):
            block, halves_from = math.ceil(most_rows / each.tile.rows), (each.halves_from or 0) * 3 // 4
            halves_from = min(max(halves_from, FEWEST_HALVED_ROWS), _ROWS_PER_STREAM)
            if each.block == 1:
                yield each
            elif isinstance(sizes.rows, int) or each.tile.rows == tallest:
                # Open rows may be few, and then a lower tile's passes over L2 hold up the stream of weights.
                yield replace(each, block=block, halves_from=halves_from)

    @classmethod
    def slab_counts(cls, sizes: Sizes) -> list[int]:
        """These divide a whole number of chunks, so the last chunk has room for the steps that even them out."""
        return [1, 2, 4]

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        return {**super().alternatives(problem), "unroll": ()}

    def cost(self, problem: Problem) -> float:
        """Its busier loop hides less of the weights' loading than a plain one."""
        _, _, columns, depth = self.sizes(problem).estimates()
        return super().cost(problem) + _UNHIDDEN_LOADING * 4 * columns * depth / DRAM_BYTES_PER_CYCLE

    def cycles(self, cpu: Cpu, rows: int, columns: int, depth: int) -> float:
        tile = self.tile
        sums, loads = tile.rows * tile.vectors, 3 * (tile.rows + tile.vectors)
        arithmetic = 4 * sums / (2 * FMAS_PER_CYCLE if cpu.has_spare_adders else FMAS_PER_CYCLE)
        # Half of a step's issue slots are its loads' too, and its vectors come from L2 at half the rate of L1.
        step = max(arithmetic, 2 * loads / 3, 8) + 0.06 * loads + 0.12 * tile.vectors**2
        balancing = rows * (depth / cpu.lanes * _CYCLES_TO_BALANCE_A_VECTOR + _CYCLES_TO_BALANCE_A_ROW)
        tiles = math.ceil(rows / tile.rows) * math.ceil(columns / tile.columns)
        return tiles * (math.ceil(depth / 3) * step + 4 * sums + 40) + balancing

    def emit(self, problem: Problem) -> None:
        plain, sizes = self.factors(problem), self.sizes(problem)
        assert isinstance(plain.right, Panels)
        chunks = Chunks(math.prod(sizes.depth), problem.target.lanes, self.slabs)
        weights = Weights.prepare(problem, plain.right.buffer, chunks)
        factors = replace(plain, right=Panels(weights.panels, 1, problem.target.cache_line), matrix=lambda _: [])
        # It is rare, and so is made to compile quickly.
        low = replace(self.tile, rows=min(self.tile.rows, 2))
        retry = replace(self, tile=low, block=1, halves_from=None, slabs=1, unroll=1)
        for product, grid in self.parts(problem):
            rows = product._rows(grid, weights, plain)
            problem.add(product._paired_nest(grid, factors, weights, rows), product._schedule_pairs, product)
            with problem.retrying():
                nest = retry.nest(retry.grid(sizes), replace(plain, right=_Original(weights, sizes.depth)))
                problem.add(nest, retry.schedule, f"Unpaired({retry.tile})")

    def _rows(self, grid: Grid, weights: Weights, plain: Factors) -> Callable[..., Expr]:
        """The balanced rows, by (task, chunk, row in the tile, third, lane)."""
        lanes, (*pieces, piece) = weights.chunks.lanes, grid.sizes.depth

        def left(tile: Sequence[Expr], row: Expr, vector: Dim, offset: Dim) -> Expr:
            is_whole = math.prod(pieces) == 1
            *k, within = [*[0] * len(pieces), vector] if is_whole else dims.unravel(vector, [*pieces, piece // lanes])
            batch, block, step = tile
            return plain.left(batch, grid.readable(grid.row(block, step, row)), [*k, within * lanes + offset])

        rows = balanced_rows(weights, [*grid.tasks[:2], grid.steps, self.tile.rows], left)
        return lambda task, *i: at(rows, *task[:2], task[3], *i)

    def _paired_nest(self, grid: Grid, factors: Factors, weights: Weights, rows: Callable[..., Expr]) -> Tensor:
        tile, chunks = self.tile, weights.chunks

        def pair(task: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            """All pairs of a step come before its single products, so that fewer operands are in registers at once."""
            step, is_pair = k[0], k[1] == 0
            x0, x1, x2 = (rows(task, step // chunks.lanes, row, third, step % chunks.lanes) for third in range(3))
            w0, w1, w2 = (self.right(grid, factors, task, [step], third * tile.columns + column) for third in range(3))
            return select(is_pair, intrinsics.shield(x0 + w1), x2), select(is_pair, intrinsics.shield(x1 + w0), w2)

        sums = self.sums(grid, [chunks.steps, 2], pair)

        def unbalanced(*indices: Expr) -> Expr:
            *task, row, vector, lane = indices
            column = task[2], vector * tile.lanes + lane
            balanced = sums(*indices) - rows(task, chunks.count, row, 0, 0) - weights.column_pairs(*column)
            # A row or column of zeros has the scale 0, and adding 0 gives its results the sign of a plain sum.
            value = balanced * rows(task, chunks.count, row, 1, 0) * weights.column_scales(*column)
            return intrinsics.shield(tirx.Add(value, literal(0, "float32")))

        return grid.output(factors, unbalanced)

    def _schedule_pairs(self, sch: Schedule) -> None:
        tasks = self.schedule_tiles(sch, parallel=2 if self.block == 1 else 4)
        schedule_balanced_rows(sch, at=tasks[1])
        mark_prologue(sch, tasks[1])


@dataclass(frozen=True)
class PairedMatMul(Paired, MatMul):
    name = "paired_matmul"


@dataclass(frozen=True)
class PairedConvolution(Paired, DirectConvolution):
    name = "paired_convolution"
