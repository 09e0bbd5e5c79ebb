"""Winograd convolution of floats."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm_ops.expr import intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute, guarded, literal
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.shape import listed
from tvm_ops.schedules.cpu.convolution import DirectConvolution
from tvm_ops.schedules.cpu.cook_toom import Transforms, transforms
from tvm_ops.schedules.cpu.loops import (
    Loop,
    Schedule,
    accumulate,
)
from tvm_ops.schedules.cpu.minimal_filtering import MinimalFiltering
from tvm_ops.schedules.cpu.patches import Axis
from tvm_ops.schedules.problem import Problem, decline_unless_float32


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

    def matrices(self, axis: Axis) -> Transforms:
        return transforms(axis.outputs, axis.taps)

    def sample(self, problem: Problem, exists: Sequence[Expr], pixel: Expr) -> Expr:
        return guarded(exists, pixel, 0)

    def weight(self, problem: Problem, position: Sequence[Expr], piece: Dim, word: Expr, filter_: Expr) -> Expr:
        """It is computed in float64 and rounded once."""
        weights, cut = problem.operands[1], self.patches(problem)

        def factor(axis: Axis, row: Expr, tap: int) -> Expr:
            return listed([literal(each[tap], "float64") for each in self.matrices(axis).weights], row)

        def term(within: Sequence[int]) -> Expr:
            taps = cut.taps(piece, within)
            exists = [index < size for index, size in zip([word, *taps], weights.shape[1:])]
            tap = guarded(exists, weights(filter_, word, *taps), 0)
            return math.prod(map(factor, cut.axes, position, within)) * tap

        terms = map(term, itertools.product(*(range(axis.taps) for axis in cut.axes)))
        return intrinsics.shield(sum(terms)).astype("float32")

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


def _all_finite(products: Tensor) -> Callable[[Expr, Expr], Expr]:
    """Whether a task's products have a finite sum of squares, which also leaves the output transform room to add."""
    first, second, *positions, vectors, lanes = products.shape

    def squares(a: Expr, b: Expr, vector: Expr, lane: Expr) -> Expr:
        return over(SUM, positions, lambda *k: products(a, b, *k, vector, lane) * products(a, b, *k, vector, lane))

    partial = compute([first, second, vectors, lanes], squares, "energies")
    total = compute([first, second], lambda a, b: over(SUM, [vectors, lanes], lambda *k: partial(a, b, *k)), "energy")
    return lambda a, b: intrinsics.shield(total(a, b) < literal(math.inf, "float32"))
