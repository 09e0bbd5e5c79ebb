"""Depthwise convolution of bytes, on words that hold a channel's pixels from rows above one another."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, guarded
from tvm_ops.ops.reducers import over
from tvm_ops.schedules.cpu.convolution import window_of
from tvm_ops.schedules.cpu.dot import dot
from tvm_ops.schedules.cpu.integer import column_sums
from tvm_ops.schedules.cpu.interleave import interleaved
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Schedule,
    accumulate,
    all_below,
    balanced,
    keep_in_registers,
    loops_of,
    run_in_parallel,
    uneven,
)
from tvm_ops.schedules.cpu.sliding import LONGEST_UNROLLED_WINDOW, WIDEST_STRIP
from tvm_ops.schedules.cpu.starts import Start
from tvm_ops.schedules.cpu.tile import FMAS_PER_CYCLE, Panels
from tvm_ops.schedules.problem import Problem, TiledImplementation, decline_unless_plain
from tvm_ops.schedules.steps import step_of

_CYCLES_PER_WORD = 1.5  # To interleave and store a vector of them.


@dataclass(frozen=True)
class StackedDepthwise(TiledImplementation):
    """One step multiplies a whole column of the window, where a word of one pixel would take a step for each tap.

    A task interleaves a few rows of the image into L1. Each row is one run of bytes, so that takes whole vectors
    whatever the channels are. Where the words hold more rows than the window, they serve several rows of outputs.
    """

    name = "stacked_depthwise"

    strip: int  # Neighbouring outputs in registers, which share the loads of their windows.
    strips: int  # The most strips across a patch.

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        (image, weights, _), window = problem.operands, window_of(problem)
        filters, depth, *_ = weights.shape
        if not dims.is_static(*weights.shape) or depth != 1 or not dims.same(filters, image.shape[-1]):
            return "it has not one filter for each channel"
        if len(window.kernel) != 2 or window.dilations[0] != 1:
            return "the window has no neighbouring rows"
        if not dims.same_shape(image.info.steps[-2:], (filters, 1)):
            return "the image's rows are not dense"
        return decline_unless_plain(problem)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        window, cpu, (words, rows) = window_of(problem), problem.target, _stack(problem)
        # The sums take half of the registers, and fewer where products wait in registers to be added.
        sums = cpu.registers // 2 - (0 if cpu.has_fma else 4)
        width, widest = window.output[1], min(WIDEST_STRIP, max(1, sums // rows))
        strip = balanced(width, widest)[1] if isinstance(width, int) else widest
        strip_bytes = 4 * words * strip * window.strides[1] * problem.operands[1].shape[0]
        most = max(1, cpu.l1_bytes * 3 // 4 // strip_bytes)
        return (cls(strip, strips) for strips in range(min(most, math.ceil(dims.estimate(width) / strip)), 0, -1))

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        return {"strip": range(2, WIDEST_STRIP + 1), "strips": (1, 2, 4, 8, 16)}

    def cost(self, problem: Problem) -> float:
        window, (words, rows) = window_of(problem), _stack(problem)
        batch, height, width, channels = map(dims.estimate, problem.result.destination.shape)
        patches, strips = balanced(math.ceil(width / self.strip), self.strips)
        tasks, columns = batch * math.ceil(height / rows) * patches, strips * self.strip
        steps = rows * columns * window.kernel[1] * step_of(problem.target).multiplies
        cycles = steps / FMAS_PER_CYCLE + _CYCLES_PER_WORD * window.span([rows, columns])[1]
        return float(tasks * uneven(tasks) * channels / problem.target.lanes * words * cycles)

    def compute(self, problem: Problem) -> Tensor:
        window, (words, rows), lanes = window_of(problem), _stack(problem), problem.target.lanes
        batch, height, width, channels = problem.result.destination.shape
        patches, strips = balanced(dims.ceil_div(width, self.strip), self.strips)
        tasks, vectors = [batch, dims.ceil_div(height, rows), patches], math.ceil(channels / lanes)
        patch, weights = self._patch(problem, tasks, strips * self.strip), _weights(problem)
        step, finisher, start = step_of(problem.target), problem.finisher(), Start.of(problem, vectors * lanes)
        # Where the step takes an offset from the pixels, the sum of the weights gives it back.
        sums = column_sums(problem, weights) if step.left_offset else None

        def reduce(*indices: Expr) -> Expr:
            *task, vector, strip, row, column, lane = indices

            def term(word: Expr, tap: Expr) -> Expr:
                x = (strip * self.strip + column) * window.strides[1] + tap * window.dilations[1]
                pixels = patch(task, word, x * channels + vector * lanes + lane)
                return dot(step.centered(pixels), weights.at([vector, row], [word, tap], lane))

            return over(start.sum(vector * lanes + lane), [words, window.kernel[1]], term)

        totals = compute([*tasks, vectors, strips, rows, self.strip, lanes], reduce, "totals")

        def finish(*indices: Expr) -> Expr:
            n, block, across, vector, strip, row, column, lane = indices
            place = [block * rows + row, (across * strips + strip) * self.strip + column, vector * lanes + lane]
            covered = [tasks[1] * rows, patches * strips * self.strip, vectors * lanes]
            exists = all_below(place, (height, width, channels), covered)
            total = start.removed(totals(*indices), place[-1])
            return finisher([n, *place], step.uncentered(total, sums(vector, row, lane)) if sums else total, exists)

        return compute(totals.shape, finish, OUTPUT)

    def _patch(self, problem: Problem, tasks: Sequence[Dim], columns: Dim) -> Callable[..., Expr]:
        """The words under `columns` outputs, by (task, word of the column, position in the run of channels)."""
        (image, _, border), window, (words, rows) = problem.operands, window_of(problem), _stack(problem)
        depth, lanes, (_, height, width, channels) = (
            step_of(problem.target).depth,
            problem.target.vector_bytes,
            image.shape,
        )
        top, left = window.unpadded([0, 0])
        # The image's first byte starts a vector, so that no vector is partly in the left border.
        lead = left * channels % lanes if isinstance(left, int) else 0
        length = lead + window.span([rows, columns])[1] * channels + -channels % problem.target.lanes
        outer = [*tasks, words, dims.ceil_div(length, lanes)]

        def sample(n: Expr, block: Expr, across: Expr, word: Expr, vector: Expr, row: Expr, lane: Expr) -> Expr:
            y = top + block * rows * window.strides[0] + word * depth + row
            position = (left + across * columns * window.strides[1]) * channels - lead + vector * lanes + lane
            exists = [y >= 0, y < height, position >= 0, position < width * channels]
            place = dims.dot([n, y], image.info.steps[:2]) + position
            return guarded(exists, image.flat(dims.as_expr(place)), border())

        samples = compute([*outer, depth, lanes], sample, "samples")

        def stacked(*i: Expr) -> Expr:
            return interleaved([at(samples, *i[:-1], row, i[-1]) for row in range(depth)])

        patch = compute([*outer, lanes], stacked, "patch")
        return lambda task, word, position: at(
            patch, *task, word, (lead + position) // lanes, (lead + position) % lanes
        )

    def schedule(self, sch: Schedule) -> None:
        *tasks, _, strip, row, column, lane = loops_of(sch, OUTPUT)
        run_in_parallel(sch, tasks)
        keep_in_registers(sch, [row, column, lane])
        accumulate(sch, "totals", at=strip, tile_rank=3, unroll=LONGEST_UNROLLED_WINDOW)
        *_, vector, lane = loops_of(sch, "patch", at=tasks[-1])
        sch.vectorize(lane)
        keep_in_registers(sch, loops_of(sch, "samples", at=vector)[-2:])


def _stack(problem: Problem) -> tuple[int, int]:
    """The words in a column of the window, and the rows of outputs whose windows lie within those."""
    window, depth = window_of(problem), step_of(problem.target).depth
    words = math.ceil(window.kernel[0] / depth)
    return words, (words * depth - window.kernel[0]) // window.strides[0] + 1


def _weights(problem: Problem) -> Panels:
    """By (channel vector, row of outputs, word, column of the window, lane). Rows outside the window weigh 0."""
    weights, step, (words, rows) = problem.operands[1], step_of(problem.target), _stack(problem)
    (filters, _, height, width), stride = weights.shape, window_of(problem).strides[0]

    def element(_: Sequence[Expr], k: Sequence[Expr], channel: Expr) -> Expr:
        row, word, x = k

        def weight(position: Dim) -> Expr:
            y = position - row * stride
            return guarded([y >= 0, y < height], weights(channel, 0, y, x), 0)

        return step.pack(weight, word, words * step.depth)

    packed = Panels.pack(problem, [], [rows, words, width], filters, problem.target.lanes, element)
    return replace(packed, depth_rank=2)
