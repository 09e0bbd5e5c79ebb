"""Operators that read an image at positions that are data: GridSample and DeformConv's patches, and AffineGrid."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, let, math
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.activation import clamp
from tvm_ops.ops.build import (
    all_of,
    at,
    compute,
    kept,
    like,
    one_of,
    per,
    require_rank,
    require_shape,
    select,
    shape_of,
)
from tvm_ops.ops.interpolation import cubic, to_index, triangle, weighted, within
from tvm_ops.ops.registry import DIALECT, Dims, operator
from tvm_ops.ops.window import Window, image_operator

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_OLD_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_CUBIC_COEFFICIENT = -0.75


@dataclass(frozen=True)
class _Sampler:
    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False

    def tables(self, shape: Sequence[Dim], position: Callable[..., Expr], size: Dim) -> tuple[Tensor, Tensor]:
        """Along one axis of the image, the index and the weight of each (tap, *sample)."""
        taps = _TAPS[self.mode]

        def whole(tap: Expr, place: Expr) -> Expr:
            return math("nearbyint", place) if taps == 1 else math("floor", place) + like(tap + 1 - taps // 2, place)

        def weight(tap: Expr, place: Expr) -> Expr:
            distance = whole(tap, place) - place
            value = (
                like(1, place)
                if taps == 1
                else triangle(distance)
                if taps == 2
                else cubic(distance, _CUBIC_COEFFICIENT)
            )
            if self.padding != "zeros":
                return value
            return let(whole(tap, place), lambda v: select(all_of([v >= 0, v < like(size, v)]), value, 0))

        def table(entry: Callable[[Expr, Expr], Expr]) -> Tensor:
            def element(tap: Expr, *sample: Expr) -> Expr:
                return let(self._folded(position(*sample), size), lambda place: entry(tap, place))

            return kept(compute([taps, *shape], element))

        return table(lambda tap, place: self._index(to_index(whole(tap, place)), size)), table(weight)

    def _folded(self, place: Expr, size: Dim) -> Expr:
        """Far outside, a position has no digits left for its fraction. There all taps read the border anyway."""
        return clamp(place, -2, like(size + 1, place)) if self.padding == "border" else place

    def _index(self, index: Expr, size: Dim) -> Expr:
        if self.padding != "reflection":
            return within(index, size)
        # The mirrors stand at the centers of the outermost pixels, or at their outer edges.
        period = dims.maximum(2 * size - 2 * self.align_corners, 1)
        return let(
            index % period, lambda phase: within(tirx.Min(phase, period - phase - (not self.align_corners)), size)
        )


def _sampled(read: Callable[..., Expr], tables: Sequence[tuple[Tensor, Tensor]], sample: Sequence[Expr]) -> Expr:
    def term(taps: Sequence[int]) -> Expr:
        indices, weights = zip(*((at(i, tap, *sample), at(w, tap, *sample)) for (i, w), tap in zip(tables, taps)))
        return let(functools.reduce(tirx.Mul, weights), lambda weight: weighted(weight, read(*indices)))

    corners = itertools.product(*(range(shape_of(indices)[0]) for indices, _ in tables))
    return functools.reduce(tirx.Add, map(term, corners))


def _require_pixels(image: Sequence[Dim], samples: Sequence[Dim]) -> None:
    has_pixels, has_samples = (dims.as_expr(dims.product(shape)) > 0 for shape in (image, samples))
    require(tirx.any(has_pixels, tirx.Not(has_samples)), "the image has no pixels to sample")


@image_operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    one_of("mode", mode, [*_TAPS, *_OLD_MODES])
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    batch, *image, channels = shape_of(x)
    require_rank(grid, "the grid", x.ndim, x.ndim)
    samples = [batch, *shape_of(grid)[1:-1]]
    require_shape(grid, "the grid", [*samples, len(image)])
    _require_pixels(image, samples)
    sampler, dtype = _Sampler(_OLD_MODES.get(mode, mode), padding_mode, bool(align_corners)), dtype_of(x)
    if dtype == "bool" and sampler.mode != "nearest":
        raise Error("Booleans can't be interpolated; use the mode 'nearest'")

    def position(axis: int, *sample: Expr) -> Expr:
        # The grid lists the last axis first.
        value = at(grid, *sample, len(image) - 1 - axis)
        one, half, size = like(1, value), like(0.5, value), like(image[axis], value)
        return (value + one) * half * (size - one) if align_corners else ((value + one) * size - one) * half

    tables = [sampler.tables(samples, functools.partial(position, axis), size) for axis, size in enumerate(image)]

    def element(*i: Expr) -> Expr:
        if sampler.mode == "nearest":
            inside = all_of(at(weights, 0, *i[:-1]) > 0 for _, weights in tables)
            return select(inside, x(i[0], *(at(indices, 0, *i[:-1]) for indices, _ in tables), i[-1]), 0)
        wide = dtype if dtypes.is_float(dtype) else "float64"
        return cast(_sampled(lambda *pixel: cast(x(i[0], *pixel, i[-1]), wide), tables, i[:-1]), dtype)

    return compute([*samples, channels], element)


@operator("DeformedPatches", domain=DIALECT)
def deformed_patches(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    offset_group: int,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """What each tap of a DeformConv reads, by (image, *pixel, tap, offset group, channel in it).

    `x` has its channels last, and the other two have theirs first.
    """
    batch, *image, channels = shape_of(x)
    window = Window.over(image, kernel_shape, dilations=dilations, pads=pads, strides=strides)
    taps, rank = dims.product(kernel_shape), len(image)
    if offset_group < 1:
        raise Error(f"offset_group is {offset_group}, and must be positive")
    require(channels % offset_group == 0, f"{channels} channels do not divide into {offset_group} offset groups")
    require_shape(offset, "offset", [batch, offset_group * taps * rank, *window.output])
    if mask is not None:
        require_shape(mask, "mask", [batch, offset_group * taps, *window.output])
    samples, depth = [batch, offset_group, taps, *window.output], dims.simplify(channels // offset_group)
    _require_pixels(image, samples)

    def position(axis: int, n: Expr, group: Expr, tap: Expr, *pixel: Expr) -> Expr:
        regular = window.unpadded(window.padded(pixel, dims.unravel(tap, kernel_shape)))[axis]
        return like(regular, offset) + offset(n, (group * taps + tap) * rank + axis, *pixel)

    tables = [_Sampler().tables(samples, functools.partial(position, axis), size) for axis, size in enumerate(image)]

    def element(n: Expr, *rest: Expr) -> Expr:
        *pixel, tap, group, channel = rest
        value = _sampled(lambda *place: x(n, *place, group * depth + channel), tables, [n, group, tap, *pixel])
        return value if mask is None else value * mask(n, group * taps + tap, *pixel)

    return compute([batch, *window.output, taps, offset_group, depth], element)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Dims, *, align_corners: int = 0) -> Tensor:
    if len(size) not in (4, 5):
        raise Error(f"size has {len(size)} entries, and must have 4 or 5")
    batch, _, *image = size
    require_shape(theta, "theta", [batch, len(image), len(image) + 1])

    def normalized(index: Expr, length: Dim) -> Expr:
        if align_corners:
            return like(2 * index, theta) / like(dims.maximum(length - 1, 1), theta) - like(1, theta)
        return per(like(2 * index + 1 - length, theta), length)

    def element(n: Expr, *rest: Expr) -> Expr:
        *pixel, row = rest
        point = [*map(normalized, pixel, image)][::-1]
        return sum((at(theta, n, row, k) * value for k, value in enumerate(point)), at(theta, n, row, len(image)))

    return compute([batch, *image, len(image)], element)
