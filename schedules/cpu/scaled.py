"""Pointwise convolutions that scale their input, as after a squeeze-and-excitation or in a DenseNet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import element
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.scaled_convolution import SCALED
from tvm_ops.schedules.cpu.convolution import DirectConvolution, window_of
from tvm_ops.schedules.cpu.elementwise import materialize
from tvm_ops.schedules.cpu.paired import Paired
from tvm_ops.schedules.problem import Problem

_CYCLES_TO_SCALE_A_VECTOR = 6


@dataclass(frozen=True)
class _Scaled(DirectConvolution):
    def image(self, problem: Problem) -> Callable[..., Expr]:
        return lambda *indices: element(problem.stage(SCALED), indices, problem.result.sources)

    def readers(self, problem: Problem) -> tuple[Callable[..., Expr], Callable[..., Expr]]:
        image, weights, window = self.image(problem), problem.operands[1], window_of(problem)
        tap = [0] * len(window.kernel)

        # The window is one pixel, so the only index of the depth that moves is the channel.
        def read(_: Dim, pixel: Sequence[Dim], k: Sequence[Dim]) -> Expr:
            return image(*map(dims.as_expr, (pixel[0], *window.padded(pixel[1:], tap), dims.simplify(sum(k)))))

        return read, lambda filter_, k: weights(filter_, dims.simplify(sum(k)), *tap)


@dataclass(frozen=True)
class ScaledDirect(_Scaled):
    """Scaling each scalar as a tile takes it would cost more than a pass over the image does."""

    name = "scaled_direct"

    def cost(self, problem: Problem) -> float:
        vectors = dims.estimate(problem.operands[0].info.size) / problem.target.lanes
        return super().cost(problem) + vectors * _CYCLES_TO_SCALE_A_VECTOR

    def image(self, problem: Problem) -> Callable[..., Expr]:
        return materialize(problem, problem.operands[0].shape, super().image(problem))


@dataclass(frozen=True)
class ScaledPaired(Paired, _Scaled):
    """It copies each row anyway, and scales it on the way."""

    name = "scaled_paired"
