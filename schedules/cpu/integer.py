"""Products and pooling of bytes. They run in the nests of floats, and differ only in how they read their operands."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops import reducers
from tvm_ops.ops.build import compute, guarded, literal
from tvm_ops.ops.reducers import Reducer, over
from tvm_ops.schedules.cpu.convolution import DirectConvolution, is_planar, window_of
from tvm_ops.schedules.cpu.dot import Step, word_at
from tvm_ops.schedules.cpu.elementwise import materialize
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, accumulate, below, loops_of, run_in_parallel
from tvm_ops.schedules.cpu.matmul import MatMul
from tvm_ops.schedules.cpu.product import Factors, Product, Sizes
from tvm_ops.schedules.cpu.sliding import DepthwiseConvolution, Pooling
from tvm_ops.schedules.cpu.starts import Start
from tvm_ops.schedules.cpu.tile import Panels
from tvm_ops.schedules.problem import Operand, Problem, decline_unless_plain
from tvm_ops.schedules.steps import step_of
from tvm_ops.targets import Cpu

Reader = Callable[..., Expr]


@dataclass(frozen=True)
class WordProduct(Product):
    """A product whose depth is counted in words."""

    decline_types = staticmethod(decline_unless_plain)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        cpu, step = problem.target, step_of(problem.target)
        crowded = replace(problem, target=replace(cpu, registers=cpu.registers - step.spare_registers))
        return (replace(each, unroll=step.unroll) for each in super().candidates(crowded))

    def factors(self, problem: Problem) -> Factors:
        """A row after the last is a copy of the last, and is stored as that. With a test for each row, LLVM would
        prepare the requantization's constants anew for each."""
        plain = self._centered(problem, super().factors(problem))  # type: ignore[safe-super]
        grid = self.grid(self.sizes(problem))
        covered = grid.panels * self.tile.columns
        start = Start.of(problem, covered) if self.slabs == 1 else Start(None)

        def finish(batch: Expr, row: Expr, column: Expr, total: Expr, _: Sequence[Expr]) -> Expr:
            exists = below(column, grid.sizes.columns, covered)
            return plain.finish(batch, grid.readable(row), column, start.removed(total, column), exists)

        return replace(plain, summing=start.sum, finish=finish)

    def _centered(self, problem: Problem, plain: Factors) -> Factors:
        """Where the step takes an offset from the left values, each column's sum of weights gives it back."""
        step = step_of(problem.target)
        if not step.left_offset:
            return plain
        assert isinstance(plain.right, Panels)
        sums, width = column_sums(problem, plain.right), self.tile.columns

        def finish(batch: Expr, row: Expr, column: Expr, total: Expr, conditions: Sequence[Expr]) -> Expr:
            *matrices, panels, _ = sums.shape
            place = dims.ravel([*plain.matrix(batch), column], [*matrices, panels * width])
            return plain.finish(batch, row, column, step.uncentered(total, sums.flat(dims.as_expr(place))), conditions)

        return replace(plain, left=lambda *where: step.centered(plain.left(*where)), finish=finish)


@dataclass(frozen=True)
class ByteMatMul(WordProduct, MatMul):
    name = "byte_matmul"

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        sizes = super().sizes(problem)
        return replace(sizes, depth=(step_of(problem.target).words(*sizes.depth),))

    def readers(self, problem: Problem) -> tuple[Reader, Reader]:
        (a, b), step = problem.operands, step_of(problem.target)
        *rows, depth = a.shape

        def right(*indices: Dim) -> Expr:
            *matrix, word, column = indices
            return step.pack(lambda k: b(*matrix, k, column), word, depth)

        return _words(step, a if _has_words(step, a, depth) else _widened(problem, rows, depth, a)), right


@dataclass(frozen=True)
class ByteConvolution(WordProduct, DirectConvolution):
    name = "byte_direct"

    # Whether a tile's rows go through all groups in turn. Else threads split the groups, and write to the same lines.
    rows_first: bool = field(default=False, kw_only=True)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        groups, _, columns, depth = cls.sizes(problem).estimates()
        fits = groups > 1 and 4 * groups * depth * columns <= problem.target.l2_bytes // 2
        return (replace(each, rows_first=fits and each.block == 1) for each in super().candidates(problem))

    def schedule(self, sch: Schedule) -> None:
        if self.rows_first:
            group, block, *_ = loops_of(sch, OUTPUT)
            sch.reorder(block, group)
        super().schedule(sch)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position > 0 or dims.estimate(info.shape[-1]) <= 4

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        _, channels, *kernel = problem.operands[1].shape
        words = step_of(problem.target).words
        depth = (channels, words(kernel[-1]), *kernel[:-1]) if _runs_along_rows(problem) else (*kernel, words(channels))
        return replace(super().sizes(problem), depth=depth)

    def readers(self, problem: Problem) -> tuple[Reader, Reader]:
        if _runs_along_rows(problem):
            return _row_readers(problem)
        image, weights, border = problem.operands
        window, step, groups = window_of(problem), step_of(problem.target), self.sizes(problem).batch
        channels, outer = weights.shape[1], [image.shape[0], *window.span(window.output), groups]

        def unpadded(n: Dim, *rest: Dim) -> Expr:
            *position, group, channel = rest
            return image(n, *position, group * channels + channel)

        def padded(n: Dim, *rest: Dim) -> Expr:
            *position, group, channel = rest
            return window.read(image, n, position, group * channels + channel, border())

        if is_planar(image):
            # A pixel's few channels make a word, and a vector runs along the row.
            def word(word: Dim, group: Dim, *pixel: Dim) -> Expr:
                return step.pack(lambda channel: padded(*pixel, group, channel), word, channels)

            planes = materialize(problem, [step.words(channels), groups, *outer[:-1]], word)

            def words(*indices: Dim) -> Expr:
                return planes(indices[-1], indices[-2], *indices[:-2])
        elif window.has_padding or not _has_words(step, image, channels):
            words = _words(step, _widened(problem, outer, channels, padded if window.has_padding else unpadded))
        else:
            words = _words(step, unpadded)

        return (
            lambda group, pixel, k: words(pixel[0], *window.padded(pixel[1:], k[:-1]), group, k[-1]),
            lambda filter_, k: step.pack(lambda channel: weights(filter_, channel, *k[:-1]), k[-1], channels),
        )


@dataclass(frozen=True)
class ByteDepthwiseConvolution(DepthwiseConvolution):
    """A word holds one pixel. Gathering several taps into it takes as many instructions as it saves."""

    name = "byte_depthwise"
    decline_types = staticmethod(decline_unless_plain)

    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Reader]:
        _, weights, border = problem.operands
        step = step_of(problem.target)
        weight = self.packed(problem, lambda *i: step.tap(weights(*i)))
        return reducers.SUM, border(), lambda pixel, *where: step.times(pixel, weight(*where))


@dataclass(frozen=True)
class BytePooling(Pooling):
    name = "byte_pooling"

    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Reader]:
        zero = problem.attributes["zero_point"]
        fill = literal(zero, problem.operands[0].info.dtype)
        return reducers.SUM, fill, lambda pixel, *_: intrinsics.cast(pixel, "float32") - literal(zero, "float32")


def _runs_along_rows(problem: Problem) -> bool:
    """Whether a word had better hold neighbouring pixels of one channel: few channels leave much of theirs empty."""
    (image, weights, _), words = problem.operands, step_of(problem.target).words
    channels, width = weights.shape[1], weights.shape[-1]
    if not is_planar(image) or window_of(problem).dilations[-1] != 1 or not dims.is_static(channels, width):
        return False
    return bool(channels * words(width) <= width * words(channels))


def _row_readers(problem: Problem) -> tuple[Reader, Reader]:
    """As `DirectConvolution.readers`, for the depth (channel, word along the window's row, other taps)."""
    (image, weights, border), window, step = problem.operands, window_of(problem), step_of(problem.target)
    (*span, length), channels, width = window.span(window.output), weights.shape[1], weights.shape[-1]

    def padded(n: Expr, *rest: Expr) -> Expr:
        *row, channel, column = rest
        return window.read(image, n, [*row, column], channel, border()).astype(step.left_type)

    rows = materialize(problem, [image.shape[0], *span, image.shape[-1], length + -width % step.depth], padded)

    def read(group: Dim, pixel: Sequence[Dim], k: Sequence[Dim]) -> Expr:
        *row, column = window.padded(pixel[1:], [*k[2:], k[1] * step.depth])
        return word_at(rows(pixel[0], *row, group * channels + k[0], column))

    return read, lambda filter_, k: step.pack(lambda x: weights(filter_, k[0], *k[2:], x), k[1], width)


def column_sums(problem: Problem, panels: Panels) -> Operand:
    """By (matrices..., panel, column in the panel). It has no `dot`, since it may run on the compiling machine."""
    step, (*outer, width) = step_of(problem.target), panels.buffer.shape
    outer, depth = outer[: -panels.depth_rank], outer[-panels.depth_rank :]

    def values(panel: Sequence[Expr], k: Sequence[Expr], column: Expr) -> Expr:
        word = intrinsics.opaque(panels.at(panel, k, column))
        return sum(step.value(word, position) for position in range(step.depth))

    def schedule(sch: Schedule) -> None:
        *tasks, column = loops_of(sch, OUTPUT)
        run_in_parallel(sch, tasks)
        sch.vectorize(column)
        accumulate(sch, "totals", at=tasks[-1], tile_rank=1)

    buffer = problem.temporary([*outer, width], "int32")
    totals = compute(buffer.shape, lambda *i: over(reducers.SUM, depth, lambda *k: values(i[:-1], k, i[-1])), "totals")
    problem.add(compute(buffer.shape, lambda *i: buffer.store(i, totals(*i)), OUTPUT), schedule, "column sums")
    return buffer


def _has_words(step: Step, operand: Operand, depth: Dim) -> bool:
    """Whether rows of that depth can be read as words where they lie."""
    is_whole = dims.same(step.words(depth) * step.depth, depth)
    return is_whole and operand.info.dtype == step.left_type and dims.is_constant(operand.info.steps[-1], 1)


def _widened(problem: Problem, rows: Sequence[Dim], depth: Dim, read: Reader) -> Operand:
    """A copy whose rows are whole words."""
    step = step_of(problem.target)
    covered = dims.simplify(step.words(depth) * step.depth)
    return materialize(
        problem, [*rows, covered], lambda *i: guarded(below(i[-1], depth, covered), read(*i), 0).astype(step.left_type)
    )


def _words(step: Step, read: Reader) -> Reader:
    return lambda *i: word_at(read(*i[:-1], i[-1] * step.depth))
