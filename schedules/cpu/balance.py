"""Scaling both factors of a product to one magnitude, by powers of two, so that adding them loses no digits.

The weights are `depth scale * balanced weight * column scale`. A row of the left matrix takes over the depth scales,
and is then divided by a scale of its own. Both sides end with a root mean square near 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import ir, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor, find_all, is_call
from tvm_ops.ops.build import compute, literal, select
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.schedules import markers
from tvm_ops.schedules.cpu.lanes import schedule_sum_of_lanes, sum_of_lanes
from tvm_ops.schedules.cpu.loops import Loop, Schedule, extent_of, keep_in_registers, loops_of
from tvm_ops.schedules.problem import Operand, Problem

Floats = NDArray[np.float32]

_ROWS = "rows"
_SMALLEST_DEPTH_SCALE = 2.0**-60
# Elements that are not 0 add this to their row's energy. So only a row of zeros has none, however squares underflow.
_TRACE = 2.0**-126
_LEAST_ENERGY = 2.0**-90
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LONGEST_UNROLLED_ROW = 3


@dataclass(frozen=True)
class Chunks:
    """A sum of `length` products, in steps of three: a pair, and a single one.

    A chunk is three vectors of the row, and each of its lanes is a step. Whole chunks cover the row's end. What they
    leave at its start is cut in three for one last chunk, which has fewer steps.
    """

    length: int
    lanes: int
    grain: int = 1  # The steps are a multiple of this, which divides the lanes.

    @property
    def whole(self) -> int:
        return self.length // (3 * self.lanes)

    @property
    def rest(self) -> int:
        return self.length % (3 * self.lanes)

    @property
    def last_steps(self) -> int:
        return math.ceil(self.rest / 3)

    @property
    def count(self) -> int:
        return self.whole + bool(self.rest)

    @property
    def steps(self) -> int:
        return self.whole * self.lanes + math.ceil(self.last_steps / self.grain) * self.grain

    def positions(self) -> NDArray[np.int64]:
        """By (chunk, third, lane), the place in the row, or -1 for a lane that is not used."""
        third, lane = np.ogrid[:3, : self.lanes]
        last = third * self.last_steps + lane
        last = np.where((lane < self.last_steps) & (last < self.rest), last, -1)
        return np.append(np.arange(self.rest, self.length), last).reshape(-1, 3, self.lanes)[: self.count]

    def locate(self, k: Dim) -> list[Dim]:
        """The chunk, the third and the lane of a place in the row."""
        in_whole = dims.unravel(k - self.rest, [self.whole, 3, self.lanes])
        in_last = [self.whole, *dims.unravel(k, [3, max(self.last_steps, 1)])]
        return [dims.choose(k < self.rest, *each) for each in zip(in_last, in_whole)]


@dataclass(frozen=True)
class Weights:
    chunks: Chunks
    panels: Operand  # By (panel, step, third and column in the panel).
    column_scales: Operand  # By (panel, column in the panel).
    column_pairs: Operand  # The sum of the products of each pair of weights.
    depth_scales: Operand  # By (chunk, third, lane).
    row_factors: Operand  # The same, but NaN if a weight is not finite, so that no row can be balanced.

    @classmethod
    def prepare(cls, problem: Problem, packed: Operand, chunks: Chunks) -> "Weights":
        """`packed` is by (panel, depth..., column in the panel)."""
        width = packed.shape[-1]
        panels, by_depth = packed.info.size // (chunks.length * width), (chunks.count, 3, chunks.lanes)
        shapes = [(panels, chunks.steps, 3 * width), (panels, width), (panels, width), by_depth, by_depth]

        def balance(weights: Floats) -> list[Floats]:
            with np.errstate(all="ignore"):
                return _balance(weights.reshape(panels, -1, width), chunks)

        return cls(chunks, *problem.prepare(packed, shapes, balance))

    def original(self, panel: Dim, k: Dim, column: Dim) -> Expr:
        chunk, third, lane = self.chunks.locate(k)
        balanced = self.panels(panel, chunk * self.chunks.lanes + lane, third * self.column_scales.shape[1] + column)
        return intrinsics.shield(balanced * self.depth_scales(chunk, third, lane) * self.column_scales(panel, column))


def _balance(weights: Floats, chunks: Chunks) -> list[Floats]:
    """The arrays of `Weights`, from weights by (panel, depth, column)."""
    is_finite = np.isfinite(weights).all()
    by_depth, by_column = _scales(weights if is_finite else np.nan_to_num(weights, nan=1, posinf=1, neginf=1))
    positions = chunks.positions()
    depth_scales = np.where(positions < 0, 0, by_depth[positions]).astype(np.float32)

    def by_step(array: NDArray[Any]) -> NDArray[Any]:
        return array.swapaxes(1, 2).reshape(-1, 3)[: chunks.steps]

    panels = weights.take(by_step(positions), axis=1)
    panels *= _inverse(by_column).astype(np.float32)[:, None, None]
    panels *= _inverse(by_step(depth_scales))[..., None]
    pairs = np.einsum("pkc,pkc->pc", panels[:, :, 0], panels[:, :, 1], dtype=np.float64)
    row_factors = depth_scales if is_finite else depth_scales * np.nan
    return [panels, by_column.astype(np.float32), pairs.astype(np.float32), depth_scales, row_factors]


def _scales(weights: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """By depth, and by (panel, column)."""
    depth = weights.shape[1]
    by_column = _root_mean_square(weights, np.ones(depth), "k", "pc")
    by_depth = _root_mean_square(weights, _inverse(by_column), "pc", "k")
    by_depth = np.where(by_depth > 0, np.maximum(by_depth / by_depth.max(), _SMALLEST_DEPTH_SCALE), 0)
    # With random signs the products of pairs cancel, also where all activations are positive.
    by_depth *= np.random.default_rng(0).choice([-1, 1], depth)
    return by_depth, _root_mean_square(weights, _inverse(by_depth), "k", "pc")


def _root_mean_square(weights: Floats, factors: NDArray[np.float64], along: str, by: str) -> NDArray[np.float64]:
    """Of the weights times the factors, as the nearest power of two that is a float32, or 0."""
    squares = np.einsum(f"pkc,pkc,{along}->{by}", weights, weights, factors**2, dtype=np.float64) / factors.size
    exponents = np.clip(np.round(np.log2(squares) / 2), 1 - _EXPONENT_BIAS, _EXPONENT_BIAS)
    return np.where(squares > 0, 2**exponents, 0)


def _inverse(scales: NDArray[Any]) -> NDArray[Any]:
    return np.where(scales != 0, 1 / scales, 0)


def balanced_rows(weights: Weights, shape: Sequence[Dim], left: Callable[..., Expr]) -> Tensor:
    """For rows by (tile indices..., row in the tile), a tensor by (tile indices..., chunk, row, third, lane).

    That is the order in which a tile reads them. `left(tile indices, row, vector, offset)` is an element of a row.
    One more chunk follows. Its first third holds the sum of the products of the row's pairs, and its second the row's
    scale. A check fails where float32 has not the range to find that.
    """
    (*tiles, height), chunks, lanes = shape, weights.chunks, weights.chunks.lanes

    def source(tile: Sequence[Expr], row: Dim, chunk: Expr, third: Dim, lane: Dim) -> Expr:
        is_last = chunk >= chunks.whole if chunks.rest else False
        vector = dims.choose(is_last, 0, chunks.rest // lanes + 3 * chunk + third)
        return left(tile, row, vector, dims.choose(is_last, third * chunks.last_steps, chunks.rest % lanes) + lane)

    def weighted(tile: Sequence[Expr], row: Expr, *k: Dim) -> Expr:
        return source(tile, row, *k) * weights.row_factors(*k)

    def total(name: str, term: Callable[..., Expr]) -> Callable[..., Expr]:
        def partial(*indices: Expr) -> Expr:
            *tile, row, lane = indices

            def of_chunk(chunk: Expr) -> Expr:
                return intrinsics.shield(term(*(weighted(tile, row, chunk, third, lane) for third in range(3))))

            return over(SUM, [chunks.count], of_chunk)

        return sum_of_lanes(compute([*shape, lanes], partial, name))

    def squares(x: Expr, y: Expr, z: Expr) -> Expr:
        has_any = _bits(x) | _bits(y) | _bits(z)
        return x * x + (y * y + (z * z + select(has_any << 1 != 0, literal(_TRACE, "float32"), 0)))

    energy = compute(shape, total("squares", squares), "energy")
    pairs = total("pairs", lambda x, y, _: x * y)

    def scale(energy: Expr) -> Expr:
        in_range = tirx.any(energy == 0, tirx.all(energy > _LEAST_ENERGY, energy < literal(math.inf, "float32")))
        found = select(energy == 0, 0, _power_of_two(_root_exponent(energy, chunks.length)))
        return intrinsics.shield(intrinsics.checked(in_range, found, "a row cannot be balanced"))

    def element(*indices: Expr) -> Expr:
        *tile, chunk, row, third, lane = indices
        factor = _power_of_two(2 * _EXPONENT_BIAS - _root_exponent(energy(*tile, row), chunks.length))
        extras = select(third == 0, intrinsics.shield(pairs(*tile, row) * factor * factor), scale(energy(*tile, row)))
        scaled = intrinsics.shield(weighted(tile, row, chunk, third, lane) * factor)
        # Nothing hides the wait for the next tile's rows, as the multiplications of a plain product would.
        # Where an element is scaled as it is read, the first load is the row's own.
        calls = find_all(source(tile, row + height, chunk, third, 0), ir.Call)
        scaled = markers.prefetch(scaled, next(call for call in calls if is_call(call, intrinsics.TENSOR_LOAD)))
        return tirx.if_then_else(chunk < chunks.count, scaled, extras)

    return compute([*tiles, chunks.count + 1, height, 3, lanes], element, _ROWS)


def _bits(value: Expr) -> Expr:
    return tirx.reinterpret("uint32", intrinsics.shield(value))


def _root_exponent(energy: Expr, length: int) -> Expr:
    """The biased exponent of a power of two near the root mean square."""
    return (_bits(energy * (1 / length)) >> _MANTISSA_BITS + 1 & _EXPONENT_BIAS) + (_EXPONENT_BIAS + 1) // 2


def _power_of_two(biased_exponent: Expr) -> Expr:
    return tirx.reinterpret("float32", biased_exponent << _MANTISSA_BITS)


def schedule_balanced_rows(sch: Schedule, at: Loop) -> None:
    *_, group, chunk, row, third, lane = loops_of(sch, _ROWS, at)
    sch.reorder(row, chunk)
    keep_in_registers(sch, [third, lane])
    if extent_of(sch, chunk) <= _LONGEST_UNROLLED_ROW:
        sch.unroll(chunk)
    schedule_sum_of_lanes(sch, "pairs", group)
    sch.unroll(loops_of(sch, "energy", group)[-1])
    schedule_sum_of_lanes(sch, "squares", group)
