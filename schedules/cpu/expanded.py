"""A pointwise and a depthwise convolution: together on bands of the image, or one after the other."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import element
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Tensor, identity
from tvm_ops.ops.build import at, compute, select
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.window import Window
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.convolution import DirectConvolution, window_of
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Schedule,
    accumulate,
    all_below,
    balanced,
    clamped,
    keep_in_registers,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.paired import PairedConvolution
from tvm_ops.schedules.cpu.sliding import LONGEST_UNROLLED_WINDOW, DepthwiseConvolution, widest_strip
from tvm_ops.schedules.cpu.tile import FMAS_PER_CYCLE, Panels, Tile, multiply, register_tiles, schedule_multiply
from tvm_ops.schedules.problem import (
    Implementation,
    Operand,
    Problem,
    Result,
    TiledImplementation,
    always,
    decline_unless_plain,
)

_MOST_VECTORS = 4
_MOST_TAPS_IN_REGISTERS = 9
_CYCLES_TO_ACTIVATE = 2
# What the two layers pay apart: for a vector of the image between them, for one that changes cores, and to wait.
_CYCLES_TO_PASS_A_VECTOR, _CYCLES_TO_SHARE_A_VECTOR, _CYCLES_OF_A_BARRIER = 3, 14, 6000


@dataclass(frozen=True)
class Bands(TiledImplementation):
    """A task expands a band of rows to a few vectors of channels, which stay in L2 while the window slides on them.

    The band has no border. Loads that reach past the image stay inside the band, and are masked.
    """

    name = "bands"

    tile: Tile  # Pixels by channels.
    rows: int  # The most output rows in a band.

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return decline_unless_plain(problem)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        window, cpu, channels = window_of(problem), problem.target, problem.operands[1].shape[0]
        tiles = [
            tile for tile in register_tiles(cpu, math.prod(window.image), channels) if tile.vectors <= _MOST_VECTORS
        ]
        for tile in tiles:
            if all(other.rows <= tile.rows + 1 for other in tiles if other.vectors == tile.vectors):
                fitting = (rows for rows in _heights(window) if cls(tile, rows)._bytes(window) <= cpu.l2_bytes // 2)
                yield cls(tile, next(fitting, 1))

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        return {"rows": [rows for rows in _heights(window_of(problem)) if self.rows / 4 <= rows <= self.rows * 2]}

    def cost(self, problem: Problem) -> float:
        window, (batch, *_, depth) = window_of(problem), problem.operands[0].shape
        bands, rows = balanced(window.output[0], self.rows)
        pixels, groups = self._height(window) * window.image[1], self._groups(problem)
        expanding = (
            self.tile.cycles(pixels, self.tile.columns, depth) + pixels * self.tile.vectors * _CYCLES_TO_ACTIVATE
        )
        # A larger window's masked loads and weights do not all stay in registers.
        taps = math.prod(window.kernel)
        spills = max(0, taps - _MOST_TAPS_IN_REGISTERS) / 2
        sliding = rows * window.output[1] * self.tile.vectors * (taps / FMAS_PER_CYCLE + 2 + spills)
        return float(dims.estimate(batch) * bands * groups * (expanding + sliding))

    def _groups(self, problem: Problem) -> int:
        return math.ceil(problem.operands[1].shape[0] / self.tile.columns)

    def _height(self, window: Window) -> int:
        """The most rows of the image that a band reads."""
        bands, rows = balanced(window.output[0], self.rows)
        tops = (band * rows * window.strides[0] - window.before[0] for band in range(bands))
        return max(1, *(min(top + window.span([rows, 1])[0], window.image[0]) - max(top, 0) for top in tops))

    def _bytes(self, window: Window) -> int:
        return int(4 * self._height(window) * window.image[1] * self.tile.columns)

    def compute(self, problem: Problem) -> Tensor:
        window, tile, finisher = window_of(problem), self.tile, problem.finisher()
        batch, *_, channels = problem.result.destination.shape
        bands, rows = balanced(window.output[0], self.rows)
        strips, strip = balanced(window.output[1], widest_strip(problem.target))
        tasks = [batch, bands, self._groups(problem)]
        pixel = self._expanded(problem, tasks, rows, window.span([rows, strips * strip])[1])
        weight = DepthwiseConvolution.packed(problem, problem.operands[1])

        def reduce(*indices: Expr) -> Expr:
            n, band, group, vector, row, step, column, lane = indices

            def term(*tap: Expr) -> Expr:
                position = window.padded([band * rows + row, step * strip + column], tap)
                value = select(tirx.all(*window.inside(position)), pixel(n, band, group, position, vector, lane), 0)
                return value * weight(tap, group * tile.vectors + vector, lane)

            return over(SUM, window.kernel, term)

        totals = compute([*tasks, tile.vectors, rows, strips, strip, tile.lanes], reduce, "totals")

        def finish(*indices: Expr) -> Expr:
            n, band, group, vector, row, step, column, lane = indices
            place = [band * rows + row, step * strip + column, group * tile.columns + vector * tile.lanes + lane]
            covered = [bands * rows, strips * strip, tasks[2] * tile.columns]
            exists = all_below(place, [*window.output, channels], covered)
            return finisher([n, *place], totals(*indices), exists)

        return compute(totals.shape, finish, OUTPUT)

    def _expanded(self, problem: Problem, tasks: Sequence[Dim], rows: int, reach: int) -> Callable[..., Expr]:
        """By (image, band, group, position in the padded image, vector, lane). A row's windows cover `reach` pixels."""
        image, _, _, expansion, *_ = problem.inputs
        window, tile, (channels, depth, *_) = window_of(problem), self.tile, expansion.shape
        (image_height, width), height, margin = window.image, self._height(window), window.before[1]
        steps = math.ceil((height * width + max(margin, reach - width)) / tile.rows)
        panels = Panels.pack(problem, [], [depth], channels, tile.columns, lambda _, k, n: expansion(n, *k, 0, 0))
        pixels = axes.merge(window.image, lambda *i: image(0, *i, 0))

        def top(band: Expr) -> Expr:
            return _within(band * rows * window.strides[0] - window.before[0], image_height - height)

        def pixel_at(band: Expr, step: Expr, row: Expr) -> list[Dim]:
            return pixels.at(_within(top(band) * width + step * tile.rows + row - margin, image_height * width - 1))

        def pair(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            n, band, group, step = place
            return image(n, *pixel_at(band, step, row), *k), panels.at([group], k, column)

        sums = multiply("sums", [*tasks, steps], tile, [depth], pair)

        def activated(*indices: Expr) -> Expr:
            n, band, group, step, row, vector, lane = indices
            channel = clamped(group * tile.columns + vector * tile.lanes + lane, channels, tasks[2] * tile.columns)
            given = {**problem.result.sources, identity(problem.stage("mixed")): always(sums(*indices))}
            return element(problem.stage("expanded"), [n, *pixel_at(band, step, row), channel], given)

        band_of = compute(sums.shape, activated, "band")

        def read(n: Expr, band: Expr, group: Expr, position: Sequence[Dim], vector: Expr, lane: Expr) -> Expr:
            place = _within(position[0] - window.before[0] - top(band), height - 1) * width + position[1]
            return at(band_of, n, band, group, place // tile.rows, place % tile.rows, vector, lane)

        return read

    def schedule(self, sch: Schedule) -> None:
        *tasks, vector, row, step, column, lane = loops_of(sch, OUTPUT)
        run_in_parallel(sch, tasks)
        keep_in_registers(sch, [column, lane])
        accumulate(sch, "totals", at=step, tile_rank=2, unroll=LONGEST_UNROLLED_WINDOW)
        *_, step, row, vector, lane = loops_of(sch, "band", at=tasks[-1])
        keep_in_registers(sch, [row, vector, lane])
        schedule_multiply(sch, "sums", at=step)


def _within(index: Dim, last: int) -> Expr:
    return tirx.Max(tirx.Min(dims.as_expr(index), dims.as_expr(last)), dims.as_expr(0))


def _heights(window: Window) -> list[int]:
    """Those of bands, from the highest. They come in pairs, so that each of two threads keeps its half of the rows."""
    height = window.output[0]
    return list(dict.fromkeys(math.ceil(height / bands) for bands in range(2, height + 2, 2)))


@dataclass(frozen=True)
class Apart(Implementation):
    """Each convolution as it would run alone."""

    name = "apart"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return decline_unless_plain(problem)

    def cost(self, problem: Problem) -> float:
        window, between = window_of(problem), _between(problem)
        vectors = dims.estimate(between.info.size) / problem.target.lanes
        shared = vectors * (window.kernel[0] - 1) / window.image[0]
        passing = vectors * (_CYCLES_TO_PASS_A_VECTOR + _CYCLES_TO_ACTIVATE) + shared * _CYCLES_TO_SHARE_A_VECTOR
        layers = sum(each.cost(part) for each, part in _layers(problem, between))
        return float(layers + passing + _CYCLES_OF_A_BARRIER)

    def emit(self, problem: Problem) -> None:
        problem.temporaries.append(between := _between(problem))
        for each, part in _layers(problem, between):
            each.emit(part)


def _between(problem: Problem) -> Operand:
    return Operand(TensorInfo((*problem.operands[0].shape[:-1], problem.operands[1].shape[0]), "float32"))


def _layers(problem: Problem, between: Operand) -> list[tuple[Implementation, Problem]]:
    image, weights, _, expansion, *_ = problem.inputs
    whole, expanded = problem.result, problem.stage("expanded")
    first = replace(
        problem, inputs=[image, expansion], attributes={}, results=[Result(expanded, whole.sources, between)]
    )
    rest = replace(whole, sources={**whole.sources, identity(expanded): between.stored})
    second = replace(problem, inputs=[between, weights], results=[rest])

    def cheapest(part: Problem, *kinds: type[Implementation]) -> tuple[Implementation, Problem]:
        offered = (
            each for kind in kinds for each in kind.candidates(part) if kind is kinds[0] or not kind.validate(part)
        )
        return min(offered, key=lambda each: each.cost(part)), part

    return [cheapest(first, DirectConvolution, PairedConvolution), cheapest(second, DepthwiseConvolution)]
