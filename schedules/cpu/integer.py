"""Products and pooling of bytes. They run in the nests of floats, and differ only in how they read their operands."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops import reducers
from tvm_ops.ops.build import guarded, literal
from tvm_ops.ops.reducers import Reducer
from tvm_ops.schedules.cpu.convolution import DirectConvolution, is_planar, window_of
from tvm_ops.schedules.cpu.dot import Step, dot, word_at
from tvm_ops.schedules.cpu.elementwise import materialize
from tvm_ops.schedules.cpu.loops import below
from tvm_ops.schedules.cpu.matmul import MatMul
from tvm_ops.schedules.cpu.product import Product, Sizes
from tvm_ops.schedules.cpu.sliding import DepthwiseConvolution, Pooling
from tvm_ops.schedules.problem import Operand, Problem, decline_unless_plain
from tvm_ops.schedules.steps import step_of
from tvm_ops.targets import Cpu

Reader = Callable[..., Expr]


@dataclass(frozen=True)
class WordProduct(Product):
    """A product whose depth is counted in words."""

    unroll = 1  # Few channels make few words, and must still make a loop.
    decline_types = staticmethod(decline_unless_plain)

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        cpu = problem.target
        return super().candidates(
            replace(problem, target=replace(cpu, registers=cpu.registers - step_of(cpu).spare_registers))
        )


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

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position > 0 or dims.estimate(info.shape[-1]) <= 4

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        _, channels, *kernel = problem.operands[1].shape
        return replace(super().sizes(problem), depth=(*kernel, step_of(problem.target).words(channels)))

    def readers(self, problem: Problem) -> tuple[Reader, Reader]:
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
        weight = self.packed(problem, lambda *i: step.single(weights(*i)))
        return reducers.SUM, border(), lambda pixel, *where: dot(pixel.astype("int32"), weight(*where))


@dataclass(frozen=True)
class BytePooling(Pooling):
    name = "byte_pooling"

    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Reader]:
        zero = problem.attributes["zero_point"]
        fill = literal(zero, problem.operands[0].info.dtype)
        return reducers.SUM, fill, lambda pixel, *_: intrinsics.cast(pixel, "float32") - literal(zero, "float32")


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
