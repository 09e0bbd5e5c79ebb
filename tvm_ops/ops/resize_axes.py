"""The geometry of Resize: how long each axis becomes, and where in the input each output lies."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, let, math
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import all_of, literal, select
from tvm_ops.ops.interpolation import to_index, within

CROP, _SHIFTED = "tf_crop_and_resize", "tf_half_pixel_for_nn"
TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", CROP, _SHIFTED)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
BY_SCALE = "by_scale"  # Before opset 11: down where the axis grows, and up where it shrinks.

# A scale with a denominator up to this gives sizes that integer arithmetic, and so shape inference, can follow.
_LARGEST_DENOMINATOR = 256
# Keeps the size that a run-time scale gives, and the width of its filter, inside an int64.
_LARGEST_SCALE = float(1 << 30)


def real(value: Any) -> Expr:
    return literal(value, "float64")


def _constant(value: Dim) -> float | None:
    return value if isinstance(value, int) else value.value if isinstance(value, tirx.FloatImm) else None


@dataclass(frozen=True)
class Axis:
    """The scale is `new / old`. Sizes stay a fraction, so that an output that lies on an input does so exactly."""

    size: Dim
    resized: Dim
    transform: str
    new: Dim | Expr
    old: Dim = 1
    is_fraction: bool = True  # Otherwise `new` is a float32.
    crop: tuple[Expr, Expr] | None = None

    @property
    def scale(self) -> Expr:
        return real(self.new) / real(self.old)

    @property
    def is_unchanged(self) -> bool:
        is_whole = self.crop is None or tuple(map(_constant, self.crop)) == (0, 1)
        return is_whole and (dims.same(self.new, self.old) if self.is_fraction else _constant(self.new) == 1)

    def cropped(self, start: Expr, end: Expr) -> Self:
        return dataclasses.replace(self, crop=(start, end))

    def widened(self, radius: int) -> Dim:
        """The inputs on either side that a filter covers, once it is stretched to an output's width."""
        if self.is_fraction:
            return dims.maximum(dims.ceil_div(radius * self.old, dims.maximum(self.new, 1)), radius)
        if (scale := _constant(self.new)) is not None:
            return max(int(np.ceil(radius / scale)), radius)
        # The scale is at least `resized / size`, and taps beyond the filter have no weight.
        return dims.maximum(dims.ceil_div(radius * self.size, dims.maximum(self.resized, 1)), radius)

    def source(self, output: Expr) -> Expr:
        """The position in the input."""
        half, last, is_several = real(0.5), real(self.size - 1), dims.as_expr(self.resized) > 1
        steps = real(dims.maximum(self.resized - 1, 1))
        if self.crop is not None:
            start, end = map(real, self.crop)
            spread = start * last + real(output) * (end - start) * last / steps
            return _as_precise_as_float32(select(is_several, spread, half * (start + end) * last))
        if self.transform == "align_corners":
            return real(output) * last / steps
        if self.transform == "asymmetric":
            return self._unscaled(real(output))
        center = self._unscaled(real(output) + half)
        if self.transform == "half_pixel_symmetric":
            return half * (real(self.size) - self._unscaled(real(self.resized))) + center - half
        if self.transform == "pytorch_half_pixel":
            return select(is_several, center - half, 0)
        if self.transform == _SHIFTED:
            # An axis that keeps its size is left alone, also where that shows only at run time.
            return select(tirx.EQ(real(self.new), real(self.old)), real(output), center)
        return center - half

    def _unscaled(self, length: Expr) -> Expr:
        exact = length * real(self.old) / real(self.new)
        return exact if self.is_fraction else _as_precise_as_float32(exact)

    def is_inside(self, output: Expr) -> Expr:
        return let(self.source(output), lambda place: all_of([place >= 0, place <= real(self.size - 1)]))

    def nearest(self, output: Expr, rounding: str) -> Expr:
        place = self.source(output)
        down, up = math("floor", place), math("ceil", place)
        rounded = {
            "round_prefer_floor": math("ceil", place - real(0.5)),
            "round_prefer_ceil": math("floor", place + real(0.5)),
            "floor": down,
            "ceil": up,
            BY_SCALE: select(self.scale < 1, up, down),
        }
        return within(to_index(rounded[rounding]), self.size)


def _as_precise_as_float32(value: Expr) -> Expr:
    """What comes from a float32 such as 0.6 has no more digits than that: 3 / 0.6 is 5, and not just under it."""
    return cast(cast(value, "float32"), "float64")


def scaled_axes(sizes: Sequence[Dim], scales: Sequence[Expr], transform: str) -> list[Axis]:
    return [_scaled(size, scale, transform) for size, scale in zip(sizes, scales)]


def _scaled(size: Dim, scale: Expr, transform: str) -> Axis:
    known = _constant(scale)
    is_valid = all_of([scale > 0, scale < _LARGEST_SCALE]) if known is None else 0 < known < _LARGEST_SCALE
    require(is_valid, "a scale is not positive, or is too large")
    if known is not None:
        new, old = known.as_integer_ratio()
        if old <= _LARGEST_DENOMINATOR:
            return Axis(size, dims.simplify(size * new // old), transform, new, old)
        if isinstance(size, int):
            return Axis(size, int(np.float32(size) * np.float32(known)), transform, scale, is_fraction=False)
    resized = tirx.Cast("int64", tirx.Cast("float32", dims.as_expr(size)) * scale)
    return Axis(size, resized, transform, scale, is_fraction=False)


def sized_axes(sizes: Sequence[Dim], wanted: Sequence[Dim], transform: str, policy: str) -> list[Axis]:
    for size in wanted:
        require(size >= 0, f"the size {size} is negative")
    if policy == "stretch":
        return [Axis(size, resized, transform, resized, size) for size, resized in zip(sizes, wanted)]

    def preferred(a: tuple[Dim, Dim], b: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
        margin = dims.simplify(a[0] * b[1] - b[0] * a[1])
        is_first = margin <= 0 if policy == "not_larger" else margin >= 0
        return dims.choose(is_first, a[0], b[0]), dims.choose(is_first, a[1], b[1])

    new, old = functools.reduce(preferred, zip(wanted, sizes))
    halves = 2 * dims.maximum(old, 1)
    return [Axis(size, dims.simplify((2 * size * new + old) // halves), transform, new, old) for size in sizes]
