"""Winograd convolution: a 3x3 filter on a 4x4 tile of outputs takes 36 multiplications where direct takes 144."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, guarded, literal
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.shape import listed
from tvm_ops.schedules.cpu.convolution import DirectConvolution, window_of
from tvm_ops.schedules.cpu.cook_toom import Transforms, transforms
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Loop,
    Schedule,
    accumulate,
    balanced,
    below,
    keep_in_registers,
    loops_of,
    mark_prologue,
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
from tvm_ops.targets import Cpu

TAPS = 3
_FEWEST_CHANNELS = 16
# The fewest that keep up with weights from L2, which delivers half a vector in a cycle.
_OPEN_TILE_ROWS = 4


class Matrices(Protocol):
    @property
    def size(self) -> int: ...

    def of_input(self, row: Expr, sample: Callable[[int], Expr]) -> Expr: ...

    def of_output(self, row: Expr, product: Callable[[int], Expr]) -> Expr: ...


@dataclass(frozen=True)
class MinimalFiltering(TiledImplementation):
    """Each patch of the image is transformed, multiplied position by position in register tiles, and transformed back.

    The depth of the products is counted in words of 32 bits.
    """

    per_word: ClassVar[int] = 1  # Channels.

    outputs: int  # The side of a patch of outputs.
    tile: Tile  # Its rows are patches.
    block: int  # The most tiles in a block of patches, whose products stay in L2.

    @property
    @abc.abstractmethod
    def matrices(self) -> Matrices: ...

    @abc.abstractmethod
    def sample(self, problem: Problem, exists: Sequence[Expr], pixel: Expr) -> Expr:
        """An element of the padded image, in the type in which it is transformed."""

    @abc.abstractmethod
    def weight(self, problem: Problem, y: Expr, x: Expr, word: Expr, filter_: Expr) -> Expr:
        """A word of the transformed weights, with zeros after the last channel."""

    @abc.abstractmethod
    def term(self, samples: Expr, weights: Expr) -> Expr:
        """The product of the word that starts at a transformed sample, and a word of the weights."""

    @abc.abstractmethod
    def finishing(self, products: Tensor) -> Callable[[Sequence[Expr], Expr], Expr]:
        """What makes the convolution's element of a task's transformed products."""

    @classmethod
    def tiles(cls, cpu: Cpu, patches: Dim, filters: Dim) -> Iterator[Tile]:
        return register_tiles(cpu, patches, filters)

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        window, weights = window_of(problem), problem.operands[1]
        if not dims.same_shape(window.kernel, (TAPS, TAPS)) or {*window.strides, *window.dilations} != {1}:
            return "the window is not 3x3 with stride 1 and no dilation"
        if problem.attributes.get("group", 1) != 1 or not weights.is_constant:
            return "it has groups, or weights that are computed at run time"
        if min(weights.shape[:2]) < _FEWEST_CHANNELS:
            return "with so few channels the transforms cost more than they save"
        return None

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        cpu, (filters, channels) = problem.target, cls._filters_and_words(problem)
        for outputs in (4, 2):
            positions, patches = (outputs + TAPS - 1) ** 2, dims.product(patch_grid(problem, outputs))
            weight_bytes = 4 * positions * channels * filters
            is_heavy, is_open = weight_bytes > 5 * cpu.l2_bytes, not isinstance(patches, int)
            if is_heavy and is_open and outputs > 2:
                continue  # An open image may be small, and then such weights take longer to load than they save.
            # Weights that don't stay in L2 are read again for each block, so then a block takes most of it.
            room = cpu.l2_bytes // 4 if weight_bytes <= cpu.l2_bytes else cpu.l2_bytes * 3 // 4
            # Where the count of patches is open, short tiles waste the least at its end.
            tiles = cls.tiles(cpu, patches, filters)
            for tile in (each for each in tiles if not is_open or each.rows == _OPEN_TILE_ROWS):
                tile_bytes = 4 * positions * tile.rows * (tile.columns + (0 if is_heavy else channels))
                yield cls(outputs, tile, max(2, room // tile_bytes // (1 + is_heavy)))

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        tiles = math.ceil(dims.estimate(dims.product(patch_grid(problem, self.outputs))) / self.tile.rows)
        return {"block": sorted({balanced(tiles, most)[1] for most in (1, 2, 3, 4, 6, 8, 12, 16, 32)})}

    @classmethod
    def _filters_and_words(cls, problem: Problem) -> tuple[int, int]:
        filters, channels, *_ = problem.operands[1].shape
        return filters, math.ceil(channels / cls.per_word)

    def _depth(self, problem: Problem) -> list[int]:
        """The vectors of words, and the words in each that are multiplied. Zeros fill up the last of several."""
        (_, words), lanes = self._filters_and_words(problem), problem.target.lanes
        return [math.ceil(words / lanes), min(words, lanes)]

    def cost(self, problem: Problem) -> float:
        filters, channels = problem.operands[1].shape[0], math.prod(self._depth(problem))
        positions = (self.outputs + TAPS - 1) ** 2
        blocks, tiles = balanced(
            math.ceil(dims.estimate(dims.product(patch_grid(problem, self.outputs))) / self.tile.rows), self.block
        )
        patches = blocks * tiles * self.tile.rows
        transforming = 4 * positions * patches * (channels + filters) / problem.target.lanes
        # With few tasks, an odd one leaves a core idle, and two threads transform the block between their shares.
        tasks = blocks * math.ceil(filters / self.tile.columns)
        is_static = dims.is_static(*problem.result.destination.shape)
        idle, again = (tasks % 2, blocks % 2 / blocks / 2) if is_static else (0, 0)
        cycles = transforming * (1 + again) + self.multiplying(patches, filters, channels)
        return float(cycles * (tasks + idle) / tasks)

    def multiplying(self, patches: int, filters: int, channels: int) -> float:
        """The modelled cycles of the products."""
        positions = self.matrices.size**2
        weights = 4 * positions * channels * math.ceil(filters / self.tile.columns) * self.tile.columns
        return overlapped(positions * self.tile.cycles(patches, filters, channels), weights / DRAM_BYTES_PER_CYCLE)

    def compute(self, problem: Problem) -> Tensor:
        tile, matrices, finisher = self.tile, self.matrices, problem.finisher()
        filters, depth = problem.operands[1].shape[0], self._depth(problem)
        size, grid = matrices.size, patch_grid(problem, self.outputs)
        blocks, tiles = balanced(dims.ceil_div(dims.product(grid), tile.rows), self.block)
        patches, panels = tiles * tile.rows, math.ceil(filters / tile.columns)
        inputs = self._transformed_input(problem, blocks, patches)
        tasks = [blocks, panels]
        weights = self.transformed_weights(problem, tasks, depth[0], tiles)

        def pair(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            block, _, y, x, step = place
            sample = inputs(block, step * tile.rows + row, k[0], y, x, k[1] * self.per_word)
            return sample, weights(place, k, column)

        sums = multiply("sums", [*tasks, size, size, tiles], tile, depth, pair, self.term)
        products = compute(sums.shape, lambda *i: self.product(sums(*i), *i[2:4]), "products")
        finished = self.finishing(products)

        def half(a: Expr, b: Expr, step: Expr, row: Expr, vector: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
            return matrices.of_output(y, lambda j: at(products, a, b, j, x, step, row, vector, lane))

        outer = [*tasks, tiles, tile.rows, tile.vectors]
        halves = compute([*outer, self.outputs, size, tile.lanes], half, "output_rows")

        def finish(*indices: Expr) -> Expr:
            block, panel, step, row, vector, y, x, lane = indices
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
            return finisher(place, finished(indices[:2], value), exists)

        return compute([*outer, self.outputs, self.outputs, tile.lanes], finish, OUTPUT)

    def _transformed_input(self, problem: Problem, blocks: Dim, patches: Dim) -> Tensor:
        """By (block, patch, channel vector, y, x, lane)."""
        image, window, lanes = problem.operands[0], window_of(problem), problem.target.lanes * self.per_word
        matrices, grid, channels = self.matrices, patch_grid(problem, self.outputs), image.shape[-1]
        shape = [blocks, patches, dims.ceil_div(channels, lanes), matrices.size, matrices.size, lanes]

        def sample(block: Expr, patch: Expr, vector: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
            n, top, left = dims.unravel(block * patches + patch, grid)
            position, channel = [top * self.outputs + y, left * self.outputs + x], vector * lanes + lane
            exists = [n < grid[0], *window.inside(position), *below(channel, channels, shape[2] * lanes)]
            return self.sample(problem, exists, image(n, *window.unpadded(position), channel))

        samples = compute(shape, sample, "samples")
        rows = compute(shape, lambda *i: matrices.of_input(i[4], lambda j: at(samples, *i[:4], j, i[5])), "input_rows")
        return compute(shape, lambda *i: matrices.of_input(i[3], lambda j: at(rows, *i[:3], j, *i[4:])), "inputs")

    def product(self, total: Expr, y: Expr, x: Expr) -> Expr:
        """The transformed output at a position, from the sum over the channels."""
        return total

    def transformed_weights(
        self, problem: Problem, tasks: Sequence[Dim], vectors: int, tiles: Dim
    ) -> Callable[..., Expr]:
        """By ((block, panel, y, x, tile in the block), (channel vector, lane), column)."""
        filters, lanes, size = problem.operands[1].shape[0], problem.target.lanes, self.matrices.size

        def element(_: Sequence[Expr], k: Sequence[Expr], column: Expr) -> Expr:
            y, x, vector, lane = k
            return self.weight(problem, y, x, vector * lanes + lane, column)

        packed = Panels.pack(problem, [], [size, size, vectors, lanes], filters, self.tile.columns, element)
        panels = Panels(packed.buffer, 2, packed.cache_line)
        return lambda place, k, column: panels.streamed(place[1:4], k, column, Visit(place[4], tiles))

    def schedule(self, sch: Schedule) -> None:
        block, panel, _, _, vector, *patch = loops_of(sch, OUTPUT)
        run_in_parallel(sch, [block, panel])
        keep_in_registers(sch, patch)
        keep_in_registers(sch, loops_of(sch, "output_rows", at=vector)[-3:])
        self.schedule_products(sch, panel)
        _schedule_input(sch, at=block)
        mark_prologue(sch, block)

    def schedule_products(self, sch: Schedule, task: Loop, unroll: int = 4) -> None:
        *_, step, row, column, lane = loops_of(sch, "products", at=task)
        keep_in_registers(sch, [row, column, lane])
        schedule_multiply(sch, "sums", step, unroll)


@dataclass(frozen=True)
class Winograd(MinimalFiltering):
    """In floats, where the transforms would smear a NaN or an infinity over a whole patch.

    So the products are checked, and if one is not finite the layer runs again in the direct form.
    """

    name = "winograd"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return super().validate(problem) or decline_unless_float32(problem)

    def emit(self, problem: Problem) -> None:
        super().emit(problem)
        with problem.retrying():
            min(DirectConvolution.candidates(problem), key=lambda direct: direct.cost(problem)).emit(problem)

    @property
    def matrices(self) -> Transforms:
        return transforms(self.outputs, TAPS)

    def sample(self, problem: Problem, exists: Sequence[Expr], pixel: Expr) -> Expr:
        return guarded(exists, pixel, 0)

    def weight(self, problem: Problem, y: Expr, x: Expr, word: Expr, filter_: Expr) -> Expr:
        """It is computed in float64 and rounded once."""
        weights, taps = problem.operands[1], range(TAPS)

        def factor(row: Expr, tap: int) -> Expr:
            return listed([literal(each[tap], "float64") for each in self.matrices.weights], row)

        terms = (factor(y, a) * factor(x, b) * weights(filter_, word, a, b) for a in taps for b in taps)
        return guarded([word < weights.shape[1]], intrinsics.shield(sum(terms)).astype("float32"), 0)

    def term(self, samples: Expr, weights: Expr) -> Expr:
        return samples * weights

    def finishing(self, products: Tensor) -> Callable[[Sequence[Expr], Expr], Expr]:
        all_finite = _all_finite(products)
        return lambda task, value: intrinsics.checked(all_finite(*task), value, "a product is not finite")

    def schedule_products(self, sch: Schedule, task: Loop, unroll: int = 4) -> None:
        schedule_check(sch, task)
        super().schedule_products(sch, task, unroll)


def schedule_check(sch: Schedule, task: Loop) -> None:
    accumulate(sch, "energy", at=task, tile_rank=0)
    accumulate(sch, "energies", at=task, tile_rank=2)


def _schedule_input(sch: Schedule, at: Loop) -> None:
    *_, vector, y, x, lane = loops_of(sch, "inputs", at)
    # Column by column, so that a finished column leaves its registers.
    sch.reorder(x, y)
    keep_in_registers(sch, [x, y, lane])
    *_, row, column, lane = loops_of(sch, "input_rows", at=vector)
    keep_in_registers(sch, [row, column, lane])
    keep_in_registers(sch, loops_of(sch, "samples", at=row)[-2:])


def patch_grid(problem: Problem, outputs: int) -> list[Dim]:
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
