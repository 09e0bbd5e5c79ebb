"""Depthwise convolution and pooling. A thread has a vector of channels of one pixel, so a warp reads whole lines."""

import abc
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.walk import Expr, Var, is_reduction, substitute
from tvm_ops.ops import reducers
from tvm_ops.ops.build import literal
from tvm_ops.ops.sequential import bind, loop, when, working
from tvm_ops.schedules.cpu.convolution import window_of
from tvm_ops.schedules.cpu.sliding import DepthwiseConvolution, Pooling
from tvm_ops.schedules.cuda.elementwise import lanes_for, load_vectors, materialize, store_vector
from tvm_ops.schedules.cuda.kernel import GpuImplementation, each_thread, unrolled
from tvm_ops.schedules.problem import Problem

_MOST_UNROLLED_TAPS = 25


class _Sliding(GpuImplementation):
    @abc.abstractmethod
    def terms(self, problem: Problem) -> Callable[..., Expr]:
        """The term for `(pixel, tap indices, channel)`."""

    def emit(self, problem: Problem) -> None:
        image, window, destination = problem.operands[0], window_of(problem), problem.result.destination
        batch, *_, channels = destination.shape
        copies, lanes = dims.simplify(channels // image.shape[-1]), lanes_for(channels, destination)
        combiner = next(filter(is_reduction, problem.result.stages)).op.body[0].combiner
        term, lane = self.terms(problem), tirx.Var("lane", "int64")
        dtype = dtypes.arithmetic(image.info.dtype)
        border = reducers.lowest(dtype) if problem.operator.endswith("MaxPool") else literal(0, dtype)
        is_small = dims.is_static(*window.kernel) and math.prod(window.kernel) <= _MOST_UNROLLED_TAPS
        with each_thread(problem, self, [batch, *window.output, channels // lanes], [destination]) as indices:
            n, *pixel, vector = indices
            totals, pixels, channel = working([lanes], dtype), working([lanes], dtype), vector * lanes + lane

            def for_lanes(value: Expr, known: Sequence[Var], store: Callable[[Expr, Expr], None]) -> None:
                value = load_vectors(value, lane, lanes, {*indices, *known, *problem.symbols})
                with unrolled(lanes) as index:
                    store(index, bind(substitute(value, {lane: index})))

            def accumulate(index: Expr, value: Expr) -> None:
                totals[index] = substitute(combiner.result[0], {combiner.lhs[0]: totals[index], combiner.rhs[0]: value})

            for_lanes(combiner.identity_element[0], [], totals.__setitem__)
            with ExitStack() as stack:
                tap = [stack.enter_context((unrolled if is_small else loop)(size)) for size in window.kernel]
                position = window.padded(pixel, tap)
                # The border takes part, as 0 times an infinite weight is NaN.
                for_lanes(border, [], pixels.__setitem__)
                with when(*window.inside(position)):
                    for_lanes(image(n, *window.unpadded(position), channel // copies), tap, pixels.__setitem__)
                for_lanes(term(pixels[lane], tap, channel), tap, accumulate)
            marker = problem.finisher()([n, *pixel, channel], totals[lane])
            store_vector(marker, lane, lanes, {*indices, *problem.symbols})


@dataclass(frozen=True)
class GpuDepthwiseConvolution(_Sliding):
    name = "cuda_depthwise"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return DepthwiseConvolution.validate(problem)

    def cost(self, problem: Problem) -> float:
        """A product's tile would have a single column, so this wins wherever it applies."""
        return 0

    def terms(self, problem: Problem) -> Callable[..., Expr]:
        weights = problem.operands[1]
        filters, _, *kernel = weights.shape
        packed = materialize(problem, [*kernel, filters], lambda *i: weights(i[-1], 0, *i[:-1]))
        return lambda pixel, tap, channel: pixel * packed(*tap, channel)


@dataclass(frozen=True)
class GpuPooling(_Sliding):
    name = "cuda_pooling"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return Pooling.validate(problem)

    def terms(self, problem: Problem) -> Callable[..., Expr]:
        return lambda pixel, *_: pixel
