"""Depthwise convolution and pooling: a window slides along a row, on a vector of channels."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor, is_reduction
from tvm_ops.ops import reducers
from tvm_ops.ops.build import compute, guarded, literal
from tvm_ops.ops.pooling import powered
from tvm_ops.ops.reducers import Reducer, over
from tvm_ops.schedules.cpu.convolution import window_of
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Schedule,
    accumulate,
    all_below,
    balanced,
    below,
    keep_in_registers,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.tile import FMAS_PER_CYCLE, Panels
from tvm_ops.schedules.problem import Problem, TiledImplementation, decline_unless_float32, decline_unless_plain
from tvm_ops.targets import Cpu

# With two FMA units of latency 4, fewer sums than this leave the units idle.
WIDEST_STRIP = 8
LONGEST_UNROLLED_WINDOW = 7


def widest_strip(cpu: Cpu) -> int:
    """The pixels under a strip take as many registers as its sums, and products that are not fused take more."""
    return min(WIDEST_STRIP, cpu.registers // 2 - (1 if cpu.has_fma else 2))


@dataclass(frozen=True)
class Sliding(TiledImplementation):
    """A task copies a patch of the image, with its border, so that the window needs no bounds tests."""

    strip: int  # Neighbouring outputs in registers, which share the loads of their windows.
    strips: int  # The most strips across a patch.
    rows: int  # The most output rows in a patch.
    vectors: int  # The most vectors of channels in a patch.

    @abc.abstractmethod
    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Callable[..., Expr]]:
        """The reduction, the padding's value, and the term for `(pixel, tap indices, channel vector, lane)`."""

    def steps(self, problem: Problem, lane: Expr) -> tuple[Sequence[Dim], Callable[..., tuple[Sequence[Expr], Expr]]]:
        """The extents of a lane's reduction, and the tap and the lane of the patch that each step reads."""
        return window_of(problem).kernel, lambda *tap: (tap, lane)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        window, cpu = window_of(problem), problem.target
        width = window.output[-1]
        widest = widest_strip(cpu)
        strip = balanced(width, widest)[1] if isinstance(width, int) else widest
        vectors = math.ceil(dims.estimate(problem.result.destination.shape[-1]) / cpu.lanes)
        vectors = next(count for count in (4, 3, 2, 1) if vectors % count == 0)
        strips = min(8 // vectors + 2, math.ceil(dims.estimate(width) / strip))
        pixel_bytes = vectors * cpu.lanes * dtypes.itemsize(dtypes.arithmetic(problem.operands[0].info.dtype))
        # With two patches down, each thread meets the rows that it computed in the layer before.
        half = math.ceil(dims.estimate(window.output[-2]) / 2) if len(window.output) > 1 else 1
        # But where a half would be mostly border, threads had better split the channels.
        half *= 2 if len(window.output) > 1 and dims.estimate(window.kernel[-2]) > half else 1
        # With no stride a low patch is mostly border, which costs more to copy than a high one loses in L2.
        room = cpu.l2_bytes // 8 if max(window.strides) == 1 else cpu.l1_bytes
        for rows in (min(most, half) for most in (16, 14, 8, 7, 4, 2, 1)):
            patch = window.span([*[1] * (len(window.output) - 2), rows, strips * strip][-len(window.output) :])
            if rows == 1 or dims.estimate(dims.product(patch)) * pixel_bytes <= room:
                yield cls(strip, strips, rows, vectors)
                return

    def alternatives(self, problem: Problem) -> Mapping[str, Sequence[Any]]:
        *_, height, width = 1, *map(dims.estimate, window_of(problem).output)
        vectors = math.ceil(dims.estimate(problem.result.destination.shape[-1]) / problem.target.lanes)

        def distinct(count: int, *limits: int) -> list[int]:
            return sorted({balanced(count, most)[1] for most in limits})

        return {
            "strips": distinct(math.ceil(width / self.strip), 1, 2, 4, 8, 16),
            "rows": distinct(height, 1, 2, 4, 8, 16, 32),
            "vectors": distinct(vectors, 1, 2, 3, 4, 8),
        }

    def cost(self, problem: Problem) -> float:
        window = window_of(problem)
        outputs = dims.estimate(problem.result.destination.info.size) / problem.target.lanes
        return outputs * (dims.estimate(dims.product(window.kernel)) / FMAS_PER_CYCLE + 2 * math.prod(window.strides))

    def compute(self, problem: Problem) -> Tensor:
        image, window, lanes = problem.operands[0], window_of(problem), problem.target.lanes
        batch, *_, channels = problem.result.destination.shape
        rank, finisher = len(window.output), problem.finisher()
        combine, fill, term = self.terms(problem)
        # A channel with several filters is in the patch once for each.
        copies = dims.simplify(channels // image.shape[-1])

        # Along the last axis, a patch is counted in strips.
        counts = [*window.output[:-1], dims.ceil_div(window.output[-1], self.strip)]
        patches, inner = zip(*map(balanced, counts, [*[1] * rank, self.rows, self.strips][-rank:]))
        size = [*inner[:-1], inner[-1] * self.strip]
        groups, vectors = balanced(dims.ceil_div(channels, lanes), self.vectors)
        tasks = [batch, *patches, groups]

        def split(indices: Sequence[Expr]) -> tuple[Expr, list[Expr], Expr, Sequence[Expr]]:
            """The image, the patch's first output, its first vector of channels, and the indices within the task."""
            n, *patch, group = indices[: len(tasks)]
            return n, [p * s for p, s in zip(patch, size)], group * vectors, indices[len(tasks) :]

        def copy(*indices: Expr) -> Expr:
            n, corner, first, (*offset, vector, lane) = split(indices)
            position = [start + step for start, step in zip(window.padded(corner, [0] * rank), offset)]
            channel = (first + vector) * lanes + lane
            exists = window.inside(position) + below(channel, channels, groups * vectors * lanes)
            return guarded(exists, image(n, *window.unpadded(position), channel // copies), fill)

        patch = compute([*tasks, *window.span(size), vectors, lanes], copy, "patch")

        def reduce(*indices: Expr) -> Expr:
            _, _, first, (*row, strip, vector, column, lane) = split(indices)

            extents, source = self.steps(problem, lane)

            def at_step(*step: Expr) -> Expr:
                tap, read = source(*step)
                position = window.padded([*row, strip * self.strip + column], tap)
                return term(patch(*indices[: len(tasks)], *position, vector, read), step, first + vector, lane)

            return over(combine, extents, at_step)

        shape = [*tasks, *inner, vectors, self.strip, lanes]
        totals = compute(shape, reduce, "totals")

        def finish(*indices: Expr) -> Expr:
            n, corner, first, (*row, strip, vector, column, lane) = split(indices)
            pixel = [start + step for start, step in zip(corner, [*row, strip * self.strip + column])]
            place = [*pixel, (first + vector) * lanes + lane]
            covered = [*(count * extent for count, extent in zip(patches, size)), groups * vectors * lanes]
            exists = all_below(place, [*window.output, channels], covered)
            return finisher([n, *place], totals(*indices), exists)

        return compute(shape, finish, OUTPUT)

    def schedule(self, sch: Schedule) -> None:
        *outer, vector, column, lane = loops_of(sch, OUTPUT)
        tasks = outer[: len(outer) // 2 + 1]
        run_in_parallel(sch, tasks)
        keep_in_registers(sch, [column, lane])
        accumulate(sch, "totals", at=vector, tile_rank=2, unroll=LONGEST_UNROLLED_WINDOW)
        sch.vectorize(loops_of(sch, "patch", at=tasks[-1])[-1])


@dataclass(frozen=True)
class DepthwiseConvolution(Sliding):
    name = "depthwise"
    decline_types = staticmethod(decline_unless_float32)

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        if not dims.is_constant(problem.operands[1].shape[1], 1):
            return "a filter reads several channels"
        return "it has one channel" if problem.attributes.get("group", 1) == 1 else cls.decline_types(problem)

    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Callable[..., Expr]]:
        weight = self.packed(problem, problem.operands[1])
        return reducers.SUM, literal(0, "float32"), lambda pixel, *where: pixel * weight(*where)

    @staticmethod
    def packed(problem: Problem, weights: Callable[..., Expr]) -> Callable[..., Expr]:
        """The weight for `(tap indices, channel vector, lane)`."""
        (filters, _, *kernel), lanes = problem.operands[1].shape, problem.target.lanes
        packed = Panels.pack(problem, [], kernel, filters, lanes, lambda _, tap, channel: weights(channel, 0, *tap))
        last = dims.as_expr(packed.buffer.shape[0] - 1)
        return lambda tap, vector, lane: packed.buffer(tirx.Min(vector, last), *tap, lane)


@dataclass(frozen=True)
class Pooling(Sliding):
    name = "pooling"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        if sum(map(is_reduction, problem.result.stages)) > 1:
            return "it finds maxima, and not where they are"
        return decline_unless_plain(problem)

    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Callable[..., Expr]]:
        dtype = dtypes.arithmetic(problem.operands[0].info.dtype)
        if problem.operator.endswith("MaxPool"):
            return reducers.MAX, reducers.lowest(dtype), lambda pixel, *_: pixel
        if problem.operator.endswith("LpPool"):
            return reducers.SUM, literal(0, dtype), lambda pixel, *_: powered(pixel, problem.attributes.get("p", 2))
        return reducers.SUM, literal(0, dtype), lambda pixel, *_: pixel
