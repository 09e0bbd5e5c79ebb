"""Resize and Upsample.

Where each output reads, and with what weights, is worked out once for each axis, in tables. What is left for an
element is a few loads and multiplications.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, math
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.activation import clamp
from tvm_ops.ops.build import all_of, at, axis_indices, compute, kept, one_of, replaced, select, shape_of
from tvm_ops.ops.interpolation import cubic, to_index, triangle, weighted, within
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.registry import DIALECT, Dims, Reals, operator
from tvm_ops.ops.resize_axes import BY_SCALE, CROP, ROUNDINGS, TRANSFORMS, Axis, real, scaled_axes, sized_axes

# An element reads up to so many others at once. With more, a pass for each axis does less work.
_MOST_TAPS_AT_ONCE = 8


@dataclass(frozen=True)
class _Filter:
    weight: Callable[[Expr], Expr]
    radius: int
    antialias: bool = False
    exclude_outside: bool = False

    def tables(self, axis: Axis, dtype: str) -> tuple[Tensor, Tensor]:
        """The index and the weight of each tap of each output."""
        reach = axis.widened(self.radius) if self.antialias else self.radius
        narrowing = clamp(axis.scale, None, 1) if self.antialias else real(1)
        shape = [axis.resized, 2 * reach]

        def index(output: Expr, tap: Expr) -> Expr:
            return to_index(math("floor", axis.source(output))) + tap + 1 - reach

        def weight(output: Expr, tap: Expr) -> Expr:
            place = index(output, tap)
            value = self.weight((real(place) - axis.source(output)) * narrowing)
            return select(all_of([place >= 0, place < axis.size]), value, 0) if self.exclude_outside else value

        weights = compute(shape, weight)
        if self.antialias or self.exclude_outside:
            raw = kept(weights)
            totals = compute(shape[:1], lambda output: over(SUM, shape[1:], lambda tap: raw(output, tap)))
            weights = compute(shape, lambda output, tap: raw(output, tap) / totals(output))
        indices = compute(shape, lambda *i: within(index(*i), axis.size))
        return kept(indices), kept(compute(shape, lambda *i: cast(weights(*i), dtype)))


def _nearest(x: Tensor, axes: dict[int, Axis], rounding: str) -> Tensor:
    def table(axis: Axis) -> Tensor:
        return kept(compute([axis.resized], lambda output: axis.nearest(output, rounding)))

    tables = {position: table(axis) for position, axis in axes.items()}
    shape = [axes[position].resized if position in axes else size for position, size in enumerate(shape_of(x))]
    return compute(shape, lambda *i: x(*(tables[p](index) if p in tables else index for p, index in enumerate(i))))


def _interpolated(x: Tensor, axes: dict[int, Axis], filter_: _Filter) -> Tensor:
    dtype = dtype_of(x)
    if dtype == "bool":
        raise Error("Booleans can't be interpolated; use the mode 'nearest'")
    if not dtypes.is_float(dtype):
        exact = _interpolated(compute(shape_of(x), lambda *i: cast(x(*i), "float64")), axes, filter_)
        # The largest 64-bit integers round up to a float that is out of their range.
        low, high = np.iinfo(dtype).min, np.nextafter(float(np.iinfo(dtype).max + 1), 0)
        return compute(shape_of(exact), lambda *i: cast(clamp(math("nearbyint", exact(*i)), low, high), dtype))
    tables = {position: filter_.tables(axis, dtype) for position, axis in axes.items()}
    at_once = dims.estimate(prod(shape_of(indices)[1] for indices, _ in tables.values())) <= _MOST_TAPS_AT_ONCE
    order = sorted(tables)
    outer = [axes[position] for position in order[:-1]]
    grows = prod(dims.estimate(each.resized) for each in outer) > prod(dims.estimate(each.size) for each in outer)
    if x.ndim - 1 in tables and grows:
        # Along the last axis each lane is fetched by itself, so that pass goes first, while there are few rows.
        last = order.pop()
        x = kept(_along(x, last, *tables[last]))
    for step, position in enumerate(order):
        x = _along(x if at_once or not step else kept(x), position, *tables[position])
    return x


def _along(x: Tensor, position: int, indices: Tensor, weights: Tensor) -> Tensor:
    resized, taps = shape_of(indices)

    def element(*i: Expr) -> Any:
        def term(tap: Dim) -> Expr:
            return weighted(at(weights, i[position], tap), x(*replaced(i, position, at(indices, i[position], tap))))

        if isinstance(taps, int) and taps <= _MOST_TAPS_AT_ONCE:
            return functools.reduce(tirx.Add, map(term, range(taps)))
        return over(SUM, [taps], term)

    return compute(replaced(shape_of(x), position, resized), element)


def _extrapolated(x: Tensor, axes: dict[int, Axis], value: float) -> Tensor:
    def inside(axis: Axis) -> Tensor:
        return kept(compute([axis.resized], axis.is_inside))

    tables = {position: inside(axis) for position, axis in axes.items()}
    return compute(shape_of(x), lambda *i: select(all_of(table(i[p]) for p, table in tables.items()), x(*i), value))


def _changed(positions: Sequence[int], axes: Sequence[Axis]) -> dict[int, Axis]:
    changed = {position: axis for position, axis in zip(positions, axes) if not axis.is_unchanged}
    for axis in changed.values():
        require(tirx.any(dims.as_expr(axis.size) > 0, dims.as_expr(axis.resized) <= 0), "an empty axis can't grow")
    return changed


def _positions(x: Tensor, axes: Sequence[int] | None, name: str, count: int) -> list[int]:
    positions = axis_indices(axes or range(x.ndim), x.ndim)
    if count != len(positions):
        raise Error(f"{name} has {count} entries for {len(positions)} axes")
    return positions


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Reals | None = None,
    scales: Reals | None = None,
    sizes: Dims | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transform = coordinate_transformation_mode
    one_of("coordinate_transformation_mode", transform, TRANSFORMS)
    one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    if bool(scales) == bool(sizes):
        raise Error("exactly one of scales and sizes must be given")
    positions = _positions(x, axes, "scales" if scales else "sizes", len(scales or sizes or ()))
    old = [shape_of(x)[position] for position in positions]
    if sizes:
        found = sized_axes(old, sizes, transform, keep_aspect_ratio_policy)
    else:
        found = scaled_axes(old, scales or (), transform)
    if transform == CROP:
        if roi is None or len(roi) != 2 * len(positions):
            raise Error(f"{CROP} needs a roi with a start and an end for each of {len(positions)} axes")
        found = [axis.cropped(start, end) for axis, start, end in zip(found, roi, roi[len(positions) :])]
    changed = _changed(positions, found)
    if mode == "nearest":
        one_of("nearest_mode", nearest_mode, ROUNDINGS)
        result = _nearest(x, changed, nearest_mode)
    else:
        weight, radius = (triangle, 1) if mode == "linear" else (lambda d: cubic(d, cubic_coeff_a), 2)
        result = _interpolated(x, changed, _Filter(weight, radius, bool(antialias), bool(exclude_outside)))
    return _extrapolated(result, changed, extrapolation_value) if transform == CROP else result


@operator("Upsample")
@operator("Resize", since=10)
@operator("Upsample", domain=DIALECT)
def upsample(x: Tensor, scales: Reals, *, mode: str = "nearest", axes: Sequence[int] | None = None) -> Tensor:
    """The older operators, which align the first elements. Only the dialect's has `axes`."""
    one_of("mode", mode, ("nearest", "linear"))
    positions = _positions(x, axes, "scales", len(scales))
    changed = _changed(positions, scaled_axes([shape_of(x)[each] for each in positions], scales, "asymmetric"))
    if mode == "linear":
        return _interpolated(x, changed, _Filter(triangle, 1))
    return _nearest(x, changed, BY_SCALE)
