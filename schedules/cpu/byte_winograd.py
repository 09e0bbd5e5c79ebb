"""Winograd convolution of bytes, which is exact: the transforms have whole factors, and sums are taken modulo 2^32."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from tvm import tirx

from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import opaque, wrapping
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import guarded, like, literal
from tvm_ops.ops.shape import listed
from tvm_ops.schedules.cpu.dot import pair_dot, word_at
from tvm_ops.schedules.cpu.loops import Loop, Schedule
from tvm_ops.schedules.cpu.minimal_filtering import TAPS, MinimalFiltering, decline_unless_3x3
from tvm_ops.schedules.cpu.patches import Axis
from tvm_ops.schedules.cpu.tile import Tile
from tvm_ops.schedules.problem import Problem, decline_unless_plain
from tvm_ops.schedules.steps import pair_step_of, step_of
from tvm_ops.targets import Cpu

Point = tuple[int, int]  # A numerator and a denominator.

# No three of these agree modulo 2, and no two modulo 4, so the common denominator is even only once. With the usual -2
# for -1/2 the results would lose six bits, and the weights would not fit in int16.
_PAIRS: list[tuple[Point, Point]] = [((1, 1), (-1, 1)), ((0, 1), (1, 0)), ((2, 1), (-1, 2))]
_LOST_BITS = 2
MOST_CHANNELS = 2 ** (31 - _LOST_BITS) // (TAPS * TAPS * 255 * 128)


@dataclass(frozen=True)
class WholeTransforms:
    """Cook-Toom's matrices for so many outputs, with the weights' multiplied by `denominator`.

    Transformed bytes fit in int16. The steps on the way may wrap.
    """

    outputs: int

    @property
    def size(self) -> int:
        return self.outputs + TAPS - 1

    @property
    def points(self) -> list[Point]:
        return [*itertools.chain(*_PAIRS)][: self.size]

    @property
    def denominator(self) -> int:
        return math.lcm(*map(self._basis_at, self.points))

    @property
    def weights(self) -> list[list[int]]:
        return [[self.denominator // self._basis_at(p) * n for n in _powers(p, TAPS)] for p in self.points]

    def _basis_at(self, point: Point) -> int:
        return math.prod(int(np.dot(_root(other), _powers(point, 2))) for other in self.points if other != point)

    def of_input(self, row: Expr, sample: Callable[[int], Expr]) -> Expr:
        """The other points' polynomial is applied pair by pair, so that rows share steps, which LLVM merges."""

        def transformed(point: Point) -> Expr:
            values = [*map(sample, range(self.size))]
            for pair in sorted(_PAIRS[: self.size // 2], key=lambda pair: point in pair):
                roots = [_root(other) for other in pair if other != point]
                factor = np.convolve(roots[0], roots[1]).tolist() if len(roots) > 1 else roots[0]
                values = [_combine(factor, values[first:]) for first in range(len(values) - len(factor) + 1)]
            return values[0]

        return listed([*map(transformed, self.points)], row)

    def of_output(self, row: Expr, product: Callable[[int], Expr]) -> Expr:
        rows = zip(*(_powers(point, self.outputs) for point in self.points))
        return listed([_combine(each, [*map(product, range(self.size))]) for each in rows], row)

    def divided(self, value: Expr) -> Expr:
        """By the denominators of both axes. That of their odd part is a product with its inverse modulo 2^32."""
        inverse = pow(self.denominator**2 >> _LOST_BITS, -1, 1 << 32)
        return (value if inverse == 1 else wrapping(tirx.Mul, value, like(inverse, value))) >> _LOST_BITS


def _root(point: Point) -> list[int]:
    """The linear polynomial that is 0 at a point."""
    numerator, denominator = point
    return [-numerator, denominator] if denominator else [1, 0]


def _powers(point: Point, count: int) -> list[int]:
    numerator, denominator = point
    return [numerator**power * denominator ** (count - 1 - power) for power in range(count)]


def _combine(factors: Sequence[int], values: Sequence[Expr]) -> Expr:
    """A sum of products, with one multiplication for each magnitude of the factors."""

    def signed_sum(terms: list[tuple[int, Expr]]) -> tuple[int, Expr]:
        (sign, total), *others = sorted(terms, key=lambda term: term[0] < 0)
        for other_sign, other in others:
            total = wrapping(tirx.Add if other_sign == sign else tirx.Sub, total, other)
        return sign, total

    brackets = []
    for magnitude in sorted({abs(factor) for factor in factors} - {0}):
        sign, total = signed_sum([(n // magnitude, v) for n, v in zip(factors, values) if abs(n) == magnitude])
        brackets.append((sign, total if magnitude == 1 else wrapping(tirx.Mul, total, like(magnitude, total))))
    sign, total = signed_sum(brackets)
    return total if sign > 0 else wrapping(tirx.Sub, like(0, total), total)


@dataclass(frozen=True)
class ByteWinograd(MinimalFiltering):
    """A word holds two int16. So it saves up to 3/4 of the steps where bytes are widened anyway, and else up to 1/2."""

    name = "byte_winograd"
    per_word = 2

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        if reason := decline_unless_3x3(problem) or super().validate(problem) or decline_unless_plain(problem):
            return reason
        return "a sum could overflow" if problem.operands[1].shape[1] > MOST_CHANNELS else None

    @classmethod
    def tiles(cls, cpu: Cpu, patches: Dim, filters: Dim) -> Iterator[Tile]:
        return super().tiles(
            replace(cpu, registers=cpu.registers - pair_step_of(cpu).spare_registers), patches, filters
        )

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        """Smaller blocks may waste fewer tiles at the end, and share out better."""
        for largest in super().candidates(problem):
            yield from (replace(largest, block=block) for block in range(largest.block, largest.block // 2, -1))

    def cost(self, problem: Problem) -> float:
        return super().cost(problem) * pair_step_of(problem.target).multiplies / step_of(problem.target).multiplies

    def matrices(self, axis: Axis) -> WholeTransforms:
        return WholeTransforms(axis.outputs)

    def sample(self, problem: Problem, exists: Sequence[Expr], pixel: Expr) -> Expr:
        return guarded(exists, pixel, problem.operands[2]()).astype("int16")

    def weight(self, problem: Problem, position: Sequence[Expr], piece: Dim, word: Expr, filter_: Expr) -> Expr:
        y, x = position
        weights, taps = problem.operands[1], [*itertools.product(range(TAPS), repeat=2)]

        def factor(row: Expr, tap: int) -> Expr:
            return opaque(listed([literal(each[tap], "int32") for each in WholeTransforms(self.outputs).weights], row))

        def transformed(channel: Dim) -> Expr:
            return sum(factor(y, a) * factor(x, b) * weights(filter_, channel, a, b).astype("int32") for a, b in taps)

        step, channels = pair_step_of(problem.target), weights.shape[1]
        return guarded([word < step.words(channels)], step.pack(transformed, word, channels), 0)

    def term(self, samples: Expr, weights: Expr) -> Expr:
        return pair_dot(word_at(samples), weights)

    def finishing(self, products: Tensor) -> Callable[[Sequence[Expr], Expr], Expr]:
        return lambda _, value: WholeTransforms(self.outputs).divided(value)

    def schedule_products(self, sch: Schedule, task: Loop, unroll: int = 1) -> None:
        super().schedule_products(sch, task, unroll)
