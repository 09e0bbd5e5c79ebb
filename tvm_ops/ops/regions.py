"""Pooling over regions of interest. How many pixels a bin covers depends on data, so these are statements."""

import functools
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import checked, math
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.activation import clamp
from tvm_ops.ops.build import all_of, at, guarded, like, one_of, require_rank, require_shape, select, shape_of
from tvm_ops.ops.interpolation import to_index, within
from tvm_ops.ops.reducers import larger, lowest
from tvm_ops.ops.sequential import Array, Variable, loop, provided, sequential, tasks
from tvm_ops.ops.window import image_operator

# Samples along one side of a bin. An infinite region would otherwise never be done.
_MOST_SAMPLES = 1 << 14


def _once(value: Dim) -> Expr:
    """TVM's simplifier would look through a chain of `bind`s, in time that is exponential in its length."""
    return Variable(value).value


def _in_batch(image: Expr, batch: Dim) -> AbstractContextManager[None]:
    return provided(all_of([image >= 0, image < batch]), "a region names an image that is not in the batch")


def _output_shape(x: Tensor, rois: Tensor, columns: int, bins: Sequence[int]) -> list[Dim]:
    require_rank(x, "X", 4, 4)
    require_shape(rois, "rois", [*shape_of(rois)[:1], columns])
    if len(bins) != 2 or min(bins) < 1:
        raise Error(f"the output's height and width are {list(bins)}, and must be two positive sizes")
    return [shape_of(rois)[0], *bins, shape_of(x)[-1]]


def _samples_along(length: Expr) -> Expr:
    count = _once(dims.maximum(_once(to_index(math("ceil", length))), 0))
    return checked(count <= _MOST_SAMPLES, count, "a region is too large to sample")


def _roi_align(
    x: Tensor, rois: Tensor, images: Tensor, bins: Sequence[int], mode: str, ratio: int, scale: float, centered: bool
) -> Tensor:
    one_of("mode", mode, ("avg", "max"))
    if ratio < 0:
        raise Error(f"sampling_ratio is {ratio}, and must not be negative")
    shape, (batch, *image, channels) = _output_shape(x, rois, 4, bins), shape_of(x)
    require_shape(images, "batch_indices", shape[:1])

    def side(roi: Expr, axis: int, index: Expr) -> tuple[Expr, Expr, Expr]:
        """Where a bin starts along an axis, its length, and its number of samples."""
        start, end = (at(rois, roi, k - axis) * like(scale, x) - like(centered / 2, x) for k in (1, 3))
        length = _once((end - start if centered else clamp(end - start, 1, None)) / like(bins[axis], x))
        return _once(start + like(index, x) * length), length, _once(ratio or _samples_along(length))

    def corners(start: Expr, length: Expr, count: Expr, sample: Expr, size: Dim) -> tuple[Expr, list[list[Expr]]]:
        """Whether a sample is near enough to the image, and the index and the weight of its two neighbours."""
        place = _once(start + (like(sample, x) + like(0.5, x)) * length / like(count, x))
        near = _once(clamp(place, 0, like(size - 1, x)))
        low = _once(within(to_index(math("floor", near)), size))
        fraction = _once(near - like(low, x))
        is_near = all_of([place >= -1, place <= like(size, x), size > 0])
        return is_near, [[low, like(1, x) - fraction], [_once(within(low + 1, size)), fraction]]

    def fill(y: Array) -> None:
        with tasks(shape[:-1]) as (roi, *bin_):
            n, sides = _once(images(roi)), [side(roi, axis, index) for axis, index in enumerate(bin_)]
            total = _once(sides[0][-1] * sides[1][-1])
            with loop(channels) as channel:
                y[roi, *bin_, channel] = 0 if mode == "avg" else select(total > 0, lowest(dtype_of(x)), 0)
            with _in_batch(n, batch), loop(sides[0][-1]) as i, loop(sides[1][-1]) as j:
                is_near, pairs = zip(*(corners(*each, k, size) for each, k, size in zip(sides, (i, j), image)))
                with loop(channels) as channel:
                    terms = [a * b * x(n, row, column, channel) for (row, a), (column, b) in itertools.product(*pairs)]
                    place = (roi, *bin_, channel)
                    if mode == "avg":
                        y[place] += guarded(is_near, functools.reduce(tirx.Add, terms), 0)
                    else:
                        for term in terms:
                            y[place] = larger(y[place], _once(guarded(is_near, term, 0)))
            if mode == "avg":
                with loop(channels) as channel:
                    y[roi, *bin_, channel] /= like(dims.maximum(total, 1), x)

    return sequential(fill, (shape, dtype_of(x)))[0]


def _register_roi_align(since: int, default_transform: str) -> None:
    @image_operator("RoiAlign", since)
    def roi_align(
        x: Tensor,
        rois: Tensor,
        batch_indices: Tensor,
        *,
        coordinate_transformation_mode: str = default_transform,
        mode: str = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Tensor:
        one_of("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
        bins, centered = [output_height, output_width], coordinate_transformation_mode == "half_pixel"
        return _roi_align(x, rois, batch_indices, bins, mode, sampling_ratio, spatial_scale, centered)


_register_roi_align(10, "output_half_pixel")
_register_roi_align(16, "half_pixel")


@image_operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    shape, (batch, *image, channels) = _output_shape(x, rois, 5, pooled_shape), shape_of(x)

    def pixel(coordinate: Expr) -> Expr:
        """Halves round away from zero."""
        scaled = _once(coordinate * like(spatial_scale, x))
        size = to_index(math("floor", math("fabs", scaled) + like(0.5, x)))
        return _once(select(scaled < 0, -size, size))

    def side(roi: Expr, axis: int, index: Expr) -> list[Expr]:
        """The first pixel of a bin along an axis, and the one after its last."""
        first, last = (pixel(at(rois, roi, k - axis)) for k in (2, 4))
        length = like(dims.maximum(last - first + 1, 1), x) / like(pooled_shape[axis], x)
        ends = math("floor", like(index, x) * length), math("ceil", like(index + 1, x) * length)
        return [_once(within(first + to_index(end), image[axis] + 1)) for end in ends]

    def fill(y: Array) -> None:
        with tasks(shape[:-1]) as (roi, *bin_):
            n = _once(to_index(at(rois, roi, 0)))
            (top, bottom), (left, right) = (side(roi, axis, index) for axis, index in enumerate(bin_))
            with loop(channels) as channel:
                y[roi, *bin_, channel] = select(all_of([top < bottom, left < right]), lowest(dtype_of(x)), 0)
            with _in_batch(n, batch), loop(bottom, top) as row, loop(right, left) as column, loop(channels) as channel:
                y[roi, *bin_, channel] = larger(y[roi, *bin_, channel], x(n, row, column, channel))

    return sequential(fill, (shape, dtype_of(x)))[0]
