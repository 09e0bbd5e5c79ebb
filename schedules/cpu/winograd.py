"""Winograd convolution: a 3x3 filter on a 4x4 tile of outputs takes 36 multiplications where direct takes 144."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, guarded, literal
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.shape import listed
from tvm_ops.schedules.cpu.convolution import DirectConvolution, window_of
from tvm_ops.schedules.cpu.cook_toom import transforms
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Loop,
    Schedule,
    accumulate,
    balanced,
    below,
    keep_in_registers,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.product import overlapped
from tvm_ops.schedules.cpu.tile import (
    DRAM_BYTES_PER_CYCLE,
    Panels,
    Tile,
    Visit,
    multiply,
    register_tiles,
    schedule_multiply,
)
from tvm_ops.schedules.problem import Problem, TiledImplementation, decline_unless_float32
from tvm_ops.schedules.sizes import named

_TAPS = 3
_FEWEST_CHANNELS = 16
# The fewest that keep up with weights from L2, which delivers half a vector in a cycle.
_OPEN_TILE_ROWS = 4


@dataclass(frozen=True)
class Winograd(TiledImplementation):
    """Each patch of the image is transformed, multiplied position by position in register tiles, and transformed back.

    The transforms would smear a NaN or an infinity over a whole patch. So the products are checked, and if one is
    not finite the layer runs again in the direct form.
    """

    name = "winograd"

    outputs: int  # The side of a patch of outputs.
    tile: Tile  # Its rows are patches.
    block: int  # The most tiles in a block of patches, whose products stay in L2.
    shares_input: bool  # Whether threads split the filters, not the patches, and so transform the input beforehand.

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        window, weights = window_of(problem), problem.operands[1]
        if not dims.same_shape(window.kernel, (_TAPS, _TAPS)) or {*window.strides, *window.dilations} != {1}:
            return "the window is not 3x3 with stride 1 and no dilation"
        if problem.attributes.get("group", 1) != 1 or not weights.is_constant:
            return "it has groups, or weights that are computed at run time"
        if min(weights.shape[:2]) < _FEWEST_CHANNELS:
            return "with so few channels the transforms cost more than they save"
        return decline_unless_float32(problem)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        cpu, (filters, channels, *_) = problem.target, problem.operands[1].shape
        for outputs in (4, 2):
            positions, patches = (outputs + _TAPS - 1) ** 2, dims.product(_grid(problem, outputs))
            weight_bytes = 4 * positions * channels * filters
            # Handing the transformed input to another core can cost more than reading all weights on each.
            is_heavy, is_open = weight_bytes > 5 * cpu.l2_bytes, not isinstance(patches, int)
            shares_input = is_heavy and dims.estimate(patches) < 2 * filters
            if is_heavy and is_open and outputs > 2:
                continue  # An open image may be small, and then such weights take longer to load than they save.
            # Weights that don't stay in L2 are read again for each block, so then a block takes most of it.
            room = cpu.l2_bytes // 4 if weight_bytes <= cpu.l2_bytes else cpu.l2_bytes * 3 // 4
            # Where the count of patches is open, short tiles waste the least at its end.
            tiles = register_tiles(cpu, patches, filters)
            for tile in (each for each in tiles if not is_open or each.rows == _OPEN_TILE_ROWS):
                tile_bytes = 4 * positions * tile.rows * (tile.columns + (0 if shares_input else channels))
                yield cls(outputs, tile, max(2, room // tile_bytes), shares_input)

    def cost(self, problem: Problem) -> float:
        filters, channels, *_ = problem.operands[1].shape
        positions = (self.outputs + _TAPS - 1) ** 2
        blocks, tiles = balanced(
            math.ceil(dims.estimate(dims.product(_grid(problem, self.outputs))) / self.tile.rows), self.block
        )
        patches = blocks * tiles * self.tile.rows
        transforming = 4 * positions * patches * (channels + filters) / problem.target.lanes
        weights = 4 * positions * channels * math.ceil(filters / self.tile.columns) * self.tile.columns
        # The direct form's weights are smaller, and so more often still in L3 from the previous call.
        multiplying = overlapped(
            positions * self.tile.cycles(patches, filters, channels), weights / DRAM_BYTES_PER_CYCLE
        )
        # With few tasks, an odd one leaves a core idle.
        tasks = blocks * (math.ceil(filters / self.tile.columns) if self.shares_input else 1)
        idle = tasks % 2 if dims.is_static(*problem.result.destination.shape) else 0
        return float((transforming + multiplying) * (tasks + idle) / tasks)

    def emit(self, problem: Problem) -> None:
        super().emit(problem)
        with problem.retrying():
            min(DirectConvolution.candidates(problem), key=lambda direct: direct.cost(problem)).emit(problem)

    def compute(self, problem: Problem) -> Tensor:
        tile, matrices, finisher = self.tile, transforms(self.outputs, _TAPS), problem.finisher()
        filters, channels, *_ = problem.operands[1].shape
        size, grid, lanes = matrices.size, _grid(problem, self.outputs), problem.target.lanes
        blocks, tiles = balanced(dims.ceil_div(dims.product(grid), tile.rows), self.block)
        patches, panels, vectors = tiles * tile.rows, math.ceil(filters / tile.columns), math.ceil(channels / lanes)
        inputs = self._transformed_input(problem, blocks, patches)
        weights = self._transformed_weights(problem, vectors)
        tasks = [panels, blocks] if self.shares_input else [blocks, panels]

        def block_and_panel(task: Sequence[Expr]) -> Sequence[Expr]:
            return task[1::-1] if self.shares_input else task[:2]

        def pair(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            (block, panel), (y, x, step) = block_and_panel(place), place[2:]
            sample = inputs(block, step * tile.rows + row, k[0], y, x, k[1])
            return sample, weights.streamed([panel, y, x], k, column, Visit(step, tiles))

        sums = multiply("sums", [*tasks, size, size, tiles], tile, [vectors, lanes], pair)
        products = compute(sums.shape, sums, "products")
        all_finite = _all_finite(products)

        def half(a: Expr, b: Expr, step: Expr, row: Expr, vector: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
            return matrices.of_output(y, lambda j: at(products, a, b, j, x, step, row, vector, lane))

        outer = [*tasks, tiles, tile.rows, tile.vectors]
        halves = compute([*outer, self.outputs, size, tile.lanes], half, "output_rows")

        def finish(*indices: Expr) -> Expr:
            (block, panel), (step, row, vector, y, x, lane) = block_and_panel(indices), indices[2:]
            n, top, left = dims.unravel(block * patches + step * tile.rows + row, grid)
            place = [
                n,
                top * self.outputs + y,
                left * self.outputs + x,
                panel * tile.columns + vector * tile.lanes + lane,
            ]
            covered = [grid[1] * self.outputs, grid[2] * self.outputs, panels * tile.columns]
            shape = problem.result.destination.shape
            exists = [n < shape[0], *(test for each in zip(place[1:], shape[1:], covered) for test in below(*each))]
            value = matrices.of_output(x, lambda j: at(halves, *indices[:5], y, j, lane))
            return finisher(
                place, intrinsics.checked(all_finite(*indices[:2]), value, "a product is not finite"), exists
            )

        return compute([*outer, self.outputs, self.outputs, tile.lanes], finish, OUTPUT)

    def _transformed_input(self, problem: Problem, blocks: Dim, patches: Dim) -> Callable[..., Expr]:
        """By (block, patch, channel vector, y, x, lane)."""
        image, window, lanes = problem.operands[0], window_of(problem), problem.target.lanes
        matrices, grid, channels = transforms(self.outputs, _TAPS), _grid(problem, self.outputs), image.shape[-1]
        shape = [blocks, patches, dims.ceil_div(channels, lanes), matrices.size, matrices.size, lanes]

        def sample(block: Expr, patch: Expr, vector: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
            n, top, left = dims.unravel(block * patches + patch, grid)
            position, channel = [top * self.outputs + y, left * self.outputs + x], vector * lanes + lane
            exists = [n < grid[0], *window.inside(position), *below(channel, channels, shape[2] * lanes)]
            return guarded(exists, image(n, *window.unpadded(position), channel), 0)

        samples = compute(shape, sample, "samples")
        rows = compute(shape, lambda *i: matrices.of_input(i[4], lambda j: at(samples, *i[:4], j, i[5])), "input_rows")

        def transformed(*i: Expr) -> Expr:
            return matrices.of_input(i[3], lambda j: at(rows, *i[:3], j, *i[4:]))

        if not self.shares_input:
            return compute(shape, transformed, "inputs")  # type: ignore[no-any-return]
        buffer = problem.temporary(shape, "float32")
        nest = compute(shape, lambda *i: buffer.store(i, transformed(*i)), "inputs")
        problem.add(nest, _schedule_input, "winograd input")
        return buffer

    def _transformed_weights(self, problem: Problem, vectors: int) -> Panels:
        """By (panel, y, x, channel vector, lane, column), computed in float64 and rounded once."""
        weights, lanes, width = problem.operands[1], problem.target.lanes, self.tile.columns
        matrices, (filters, channels, *_) = transforms(self.outputs, _TAPS), weights.shape

        def factor(row: Expr, tap: int) -> Expr:
            return listed([literal(each[tap], "float64") for each in matrices.weights], row)

        def element(_: Sequence[Expr], k: Sequence[Expr], column: Expr) -> Expr:
            y, x, vector, lane = k
            channel, taps = vector * lanes + lane, range(_TAPS)
            terms = (factor(y, a) * factor(x, b) * weights(column, channel, a, b) for a in taps for b in taps)
            return guarded([channel < channels], intrinsics.shield(sum(terms)).astype("float32"), 0)

        packed = Panels.pack(problem, [], [matrices.size, matrices.size, vectors, lanes], filters, width, element)
        return Panels(packed.buffer, 2, packed.cache_line)

    def schedule(self, sch: Schedule) -> None:
        first, second, _, _, vector, *patch = loops_of(sch, OUTPUT)
        run_in_parallel(sch, [first, second] if self.shares_input else [first])
        keep_in_registers(sch, patch)
        keep_in_registers(sch, loops_of(sch, "output_rows", at=vector)[-3:])
        accumulate(sch, "energy", at=second, tile_rank=0)
        accumulate(sch, "energies", at=second, tile_rank=2)
        *_, step, row, column, lane = loops_of(sch, "products", at=second)
        keep_in_registers(sch, [row, column, lane])
        schedule_multiply(sch, "sums", at=step)
        if not self.shares_input:
            _schedule_input(sch, at=first)


def _schedule_input(sch: Schedule, at: Loop | None = None) -> None:
    block, patch, vector, y, x, lane = loops_of(sch, "inputs", at)
    if at is None:
        run_in_parallel(sch, [block, patch])
    # Column by column, so that a finished column leaves its registers.
    sch.reorder(x, y)
    keep_in_registers(sch, [x, y, lane])
    *_, row, column, lane = loops_of(sch, "input_rows", at=vector)
    keep_in_registers(sch, [row, column, lane])
    keep_in_registers(sch, loops_of(sch, "samples", at=row)[-2:])


def _grid(problem: Problem, outputs: int) -> list[Dim]:
    """The images, and the patches down and across each."""
    batch, height, width, _ = problem.result.destination.shape
    return [*map(named, (batch, dims.ceil_div(height, outputs), dims.ceil_div(width, outputs)))]


def _all_finite(products: Tensor) -> Callable[[Expr, Expr], Expr]:
    """Whether a task's products have a finite sum of squares, which also leaves the output transform room to add."""
    first, second, *positions, vectors, lanes = products.shape

    def squares(a: Expr, b: Expr, vector: Expr, lane: Expr) -> Expr:
        return over(SUM, positions, lambda *k: products(a, b, *k, vector, lane) * products(a, b, *k, vector, lane))

    partial = compute([first, second, vectors, lanes], squares, "energies")
    total = compute([first, second], lambda a, b: over(SUM, [vectors, lanes], lambda *k: partial(a, b, *k)), "energy")
    return lambda a, b: intrinsics.shield(total(a, b) < literal(math.inf, "float32"))
