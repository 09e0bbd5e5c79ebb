"""The matrices of Winograd's minimal filtering, by the Cook-Toom construction, and their short evaluation."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from tvm_ops.expr import intrinsics
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import literal
from tvm_ops.ops.shape import listed

# Pairs ±p share their even and odd halves. These magnitudes round several times less than the usual 1 and 2, and
# cost the same where there are fused multiply-adds.
_MAGNITUDES = {4: (1.0,), 6: (0.625, 1.5)}

Matrix = list[list[float]]


@dataclass(frozen=True)
class Transforms:
    """`outputs` results of a filter with `taps` weights are `output @ ((weights @ g) * (input @ d))`."""

    input: Matrix
    weights: Matrix
    output: Matrix

    @property
    def size(self) -> int:
        return len(self.input)

    def of_input(self, row: Expr, sample: Callable[[int], Expr]) -> Expr:
        return listed([_combine(each, sample, lambda column: column % 2) for each in self.input], row)

    def of_weights(self, row: Expr, tap: Callable[[int], Expr]) -> Expr:
        """But for `scale(row)`. Without it, a row starts with a 1, and the rows of ±p share a multiply-add."""
        monic = [[each / _leading(factors) for each in factors] for factors in self.weights]
        return listed([_combine(each, tap, lambda column: column % 2, ascending=True) for each in monic], row)

    def scale(self, row: Expr) -> Expr:
        return listed([literal(_leading(factors), "float32") for factors in self.weights], row)

    def of_output(self, row: Expr, product: Callable[[int], Expr]) -> Expr:
        return listed([_combine(each, product, lambda column: (column + 1) // 2) for each in self.output], row)


@functools.cache
def transforms(outputs: int, taps: int) -> Transforms:
    """Interpolate at 0, at pairs ±p, and at infinity."""
    size = outputs + taps - 1
    if size == 1:
        return Transforms([[1.0]], [[1.0]], [[1.0]])
    points = [0.0, *(sign * magnitude for magnitude in _MAGNITUDES[size] for sign in (1, -1))]
    bases = [polynomial.polyfromroots([other for other in points if other != point]) for point in points]

    def powers(count: int) -> np.typing.NDArray[np.float64]:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = [*(polynomial.polyval(point, basis) for point, basis in zip(points, bases)), 1]
    return Transforms(
        input=[*([*basis.tolist(), 0.0] for basis in bases), polynomial.polyfromroots(points).tolist()],
        weights=(powers(taps) / np.c_[scales]).tolist(),
        output=powers(outputs).T.tolist(),
    )


def _leading(row: Sequence[float]) -> float:
    return next(each for each in row if each)


def _combine(
    row: Sequence[float], term: Callable[[int], Expr], family: Callable[[int], int], ascending: bool = False
) -> Expr:
    """A row times a vector, bracketed by families of columns so that rows share brackets, which LLVM merges."""
    columns = sorted((column for column in range(len(row))[:: 1 if ascending else -1] if row[column]), key=family)
    brackets = []
    for _, members in itertools.groupby(columns, family):
        lead, *others = members
        bracket = sum((term(column) * (row[column] / row[lead]) for column in others), term(lead))
        brackets.append((row[lead] != 1, bracket * row[lead]))
    return intrinsics.shield(
        functools.reduce(operator.add, (value for _, value in sorted(brackets, key=lambda b: b[0])))
    )
