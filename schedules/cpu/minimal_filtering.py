"""The nest of Winograd convolution. With a 3x3 filter, 4x4 outputs take 36 multiplications where direct takes 144."""

import abc
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute
from tvm_ops.schedules.cpu.convolution import window_of
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Loop,
    Schedule,
    all_below,
    balanced,
    below,
    keep_in_registers,
    loops_of,
    mark_prologue,
    run_in_parallel,
    uneven,
)
from tvm_ops.schedules.cpu.patches import Axis, Patches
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
from tvm_ops.schedules.problem import Problem, TiledImplementation
from tvm_ops.targets import Cpu

TAPS = 3
_FEWEST_CHANNELS = 16
_L3_BYTES_PER_CYCLE = 16
# The fewest that keep up with weights from L2, which delivers half a vector in a cycle.
_OPEN_TILE_ROWS = 4


class Matrices(Protocol):
    def of_input(self, row: Expr, sample: Callable[[int], Expr]) -> Expr: ...

    def of_output(self, row: Expr, product: Callable[[int], Expr]) -> Expr: ...


@dataclass(frozen=True)
class MinimalFiltering(TiledImplementation):
    """Each patch of the image is transformed, multiplied position by position in register tiles, and transformed back.

    The depth of the products is counted in words of 32 bits.
    """

    per_word: ClassVar[int] = 1  # Channels.

    outputs: int  # The side of a patch of outputs for a filter of three taps. It has two more samples.
    tile: Tile  # Its rows are patches.
    block: int  # The most tiles in a block of patches, whose products stay in L2.

    @abc.abstractmethod
    def matrices(self, axis: Axis) -> Matrices: ...

    @abc.abstractmethod
    def sample(self, problem: Problem, exists: Sequence[Expr], pixel: Expr) -> Expr:
        """An element of the padded image, in the type in which it is transformed."""

    @abc.abstractmethod
    def weight(self, problem: Problem, position: Sequence[Expr], piece: Dim, word: Expr, filter_: Expr) -> Expr:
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
        if len(window.kernel) > 2 or max(window.dilations) > 1 or not dims.is_static(*window.kernel):
            return "the window is dilated, or has more than two axes"
        if all(kernel <= stride for kernel, stride in zip(window.kernel, window.strides)):
            return "neighbouring windows share no pixels"
        if problem.attributes.get("group", 1) != 1 or not weights.is_constant:
            return "it has groups, or weights that are computed at run time"
        if min(weights.shape[:2]) < _FEWEST_CHANNELS:
            return "with so few channels the transforms cost more than they save"
        return None

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        cpu, filters = problem.target, problem.operands[1].shape[0]
        for outputs in (4, 2):
            cut = _patches(problem, outputs)
            positions, patches, channels = cut.positions, cut.count, math.prod(cls._depth(problem, cut))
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
        tiles = math.ceil(dims.estimate(self.patches(problem).count) / self.tile.rows)
        return {"block": sorted({balanced(tiles, most)[1] for most in (1, 2, 3, 4, 6, 8, 12, 16, 32)})}

    def patches(self, problem: Problem) -> Patches:
        return _patches(problem, self.outputs)

    @classmethod
    def _vectors(cls, problem: Problem) -> int:
        """Those of words that a pixel's channels make."""
        return math.ceil(problem.operands[1].shape[1] / (cls.per_word * problem.target.lanes))

    @classmethod
    def _depth(cls, problem: Problem, cut: Patches) -> list[int]:
        """The vectors of all pieces, and the words in each that are multiplied. Zeros fill up the last of several."""
        words = math.ceil(problem.operands[1].shape[1] / cls.per_word)
        return [math.prod(cut.pieces) * cls._vectors(problem), min(words, problem.target.lanes)]

    def cost(self, problem: Problem) -> float:
        cut = self.patches(problem)
        filters, channels = problem.operands[1].shape[0], math.prod(self._depth(problem, cut))
        blocks, tiles = balanced(math.ceil(dims.estimate(cut.count) / self.tile.rows), self.block)
        patches = blocks * tiles * self.tile.rows
        transforming = 4 * cut.positions * patches * (channels + filters) / problem.target.lanes
        tasks = blocks * math.ceil(filters / self.tile.columns)
        # Two threads transform the block between their shares.
        is_static = dims.is_static(*problem.result.destination.shape)
        idling, again = (uneven(tasks), blocks % 2 / blocks / 2) if is_static else (1, 0)
        cycles = transforming * (1 + again) + self.multiplying(cut.positions, patches, filters, channels)
        weight_bytes = 4 * cut.positions * channels * filters
        # Each thread streams heavy weights once in any case, and again for each further block.
        reloads = max(0, blocks - 2) if weight_bytes > problem.target.l2_bytes else 0
        reloading = reloads * weight_bytes / _L3_BYTES_PER_CYCLE
        return float(overlapped(cycles, reloading) * idling)

    def multiplying(self, positions: int, patches: int, filters: int, channels: int) -> float:
        """The modelled cycles of the products."""
        weights = 4 * positions * channels * math.ceil(filters / self.tile.columns) * self.tile.columns
        return overlapped(positions * self.tile.cycles(patches, filters, channels), weights / DRAM_BYTES_PER_CYCLE)

    def compute(self, problem: Problem) -> Tensor:
        tile, cut, finisher = self.tile, self.patches(problem), problem.finisher()
        filters, depth = problem.operands[1].shape[0], self._depth(problem, cut)
        down, across = map(self.matrices, cut.axes)
        blocks, tiles = balanced(dims.ceil_div(cut.count, tile.rows), self.block)
        patches, panels = tiles * tile.rows, math.ceil(filters / tile.columns)
        inputs = self._transformed_input(problem, [blocks, patches, depth[0]])
        tasks = [blocks, panels]
        weights = self.transformed_weights(problem, tasks, depth[0], tiles)

        def pair(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            block, _, y, x, step = place
            sample = inputs(block, step * tile.rows + row, k[0], y, x, k[1] * self.per_word)
            return sample, weights(place, k, column)

        sums = multiply("sums", [*tasks, *cut.sizes, tiles], tile, depth, pair, self.term)
        products = compute(sums.shape, lambda *i: self.product(sums(*i), *i[2:4]), "products")
        finished = self.finishing(products)

        def half(a: Expr, b: Expr, step: Expr, row: Expr, vector: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
            return down.of_output(y, lambda j: at(products, a, b, j, x, step, row, vector, lane))

        outer = [*tasks, tiles, tile.rows, tile.vectors]
        halves = compute([*outer, cut.outputs[0], cut.sizes[1], tile.lanes], half, "output_rows")

        def finish(*indices: Expr) -> Expr:
            block, panel, step, row, vector, y, x, lane = indices
            n, pixel = cut.output(block * patches + step * tile.rows + row, [y, x])
            place = [n, *pixel, panel * tile.columns + vector * tile.lanes + lane]
            covered = [*cut.own([*map(operator.mul, cut.grid[1:], cut.outputs)]), panels * tile.columns]
            shape = problem.result.destination.shape
            exists = [n < shape[0], *all_below(place[1:], shape[1:], covered)]
            value = across.of_output(x, lambda j: at(halves, *indices[:5], y, j, lane))
            return finisher(place, finished(indices[:2], value), exists)

        return compute([*outer, *cut.outputs, tile.lanes], finish, OUTPUT)

    def _transformed_input(self, problem: Problem, outer: Sequence[Dim]) -> Tensor:
        """By (block, patch, vector of the depth) from `outer`, and then (y, x, lane)."""
        image, cut, lanes = problem.operands[0], self.patches(problem), problem.target.lanes * self.per_word
        window, vectors, (down, across) = cut.window, self._vectors(problem), map(self.matrices, cut.axes)
        shape = [*outer, *cut.sizes, lanes]

        def sample(block: Expr, patch: Expr, vector: Expr, y: Expr, x: Expr, lane: Expr) -> Expr:
            n, corner = cut.output(block * outer[1] + patch, [0, 0])
            position = window.padded(corner, cut.taps(vector // vectors, [y, x]))
            channel = vector % vectors * lanes + lane
            exists = [n < cut.grid[0], *window.inside(position), *below(channel, image.shape[-1], vectors * lanes)]
            return self.sample(problem, exists, image(n, *window.unpadded(position), channel))

        samples = compute(shape, sample, "samples")
        rows = compute(shape, lambda *i: across.of_input(i[4], lambda j: at(samples, *i[:4], j, i[5])), "input_rows")
        return compute(shape, lambda *i: down.of_input(i[3], lambda j: at(rows, *i[:3], j, *i[4:])), "inputs")

    def product(self, total: Expr, y: Expr, x: Expr) -> Expr:
        """The transformed output at a position, from the sum over the channels."""
        return total

    def transformed_weights(
        self, problem: Problem, tasks: Sequence[Dim], vectors: int, tiles: Dim
    ) -> Callable[..., Expr]:
        """By ((block, panel, y, x, tile in the block), (channel vector, lane), column)."""
        filters, lanes, per_piece = problem.operands[1].shape[0], problem.target.lanes, self._vectors(problem)

        def element(_: Sequence[Expr], k: Sequence[Expr], column: Expr) -> Expr:
            *position, vector, lane = k
            return self.weight(problem, position, vector // per_piece, vector % per_piece * lanes + lane, column)

        depth = [*self.patches(problem).sizes, vectors, lanes]
        packed = Panels.pack(problem, [], depth, filters, self.tile.columns, element)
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


def decline_unless_3x3(problem: Problem) -> str | None:
    window = window_of(problem)
    is_plain = dims.same_shape(window.kernel, (TAPS, TAPS)) and max(window.strides) == 1
    return None if is_plain else "the window is not 3x3 with stride 1"


def _patches(problem: Problem, outputs: int) -> Patches:
    return Patches.of(window_of(problem), problem.result.destination.shape[0], outputs + TAPS - 1)


def _schedule_input(sch: Schedule, at: Loop) -> None:
    *_, vector, y, x, lane = loops_of(sch, "inputs", at)
    # Column by column, so that a finished column leaves its registers.
    sch.reorder(x, y)
    keep_in_registers(sch, [x, y, lane])
    *_, row, column, lane = loops_of(sch, "input_rows", at=vector)
    keep_in_registers(sch, [row, column, lane])
    keep_in_registers(sch, loops_of(sch, "samples", at=row)[-2:])
