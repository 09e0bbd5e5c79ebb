"""Pooling, in any number of spatial dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops import reducers
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import compute, guarded, like, one_of, per, require_rank, select, shape_of
from tvm_ops.ops.reducers import Reducer, over
from tvm_ops.ops.registry import operator
from tvm_ops.ops.window import Window, image_operator


def _window(x: Tensor, kernel: Sequence[int], auto_pad: str, ceil_mode: int, *lists: Sequence[int] | None) -> Window:
    dilations, pads, strides = lists
    image = shape_of(x)[1:-1]
    return Window.over(
        image, kernel, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad, ceil_mode=ceil_mode
    )


def pooled(combine: Reducer, x: Tensor, window: Window, fill: Any) -> Tensor:
    batch, *_, channels = shape_of(x)

    def element(n: Expr, *rest: Expr) -> Expr:
        *pixel, channel = rest
        return over(combine, window.kernel, lambda *tap: window.read(x, n, window.padded(pixel, tap), channel, fill))

    return compute([batch, *window.output, channels], element)


@image_operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    outputs: int,
) -> list[Tensor]:
    one_of("storage_order", storage_order, (0, 1))
    window = _window(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    peaks = pooled(reducers.MAX, x, window, reducers.lowest(dtype_of(x)))
    return [peaks, _peak_indices(x, peaks, window, storage_order)] if outputs > 1 else [peaks]


def _peak_indices(x: Tensor, peaks: Tensor, window: Window, column_major: int) -> Tensor:
    """Where each window's first maximum lies in the flattened channels-first image, or -1 if it is all padding."""
    taps, order = dims.product(window.kernel), -1 if column_major else 1

    def first_tap(n: Expr, *rest: Expr) -> Expr:
        *pixel, channel = rest

        def number(*tap: Expr) -> Expr:
            position = window.padded(pixel, tap)
            value = x(n, *window.unpadded(position), channel)
            is_peak = tirx.EQ(value, peaks(n, *rest))
            is_peak = tirx.any(is_peak, intrinsics.is_nan(value)) if dtypes.is_float(dtype_of(x)) else is_peak
            return guarded(window.inside(position), select(is_peak, dims.ravel(tap, window.kernel), taps), taps)

        return over(reducers.MIN, window.kernel, number)

    winners = compute(shape_of(peaks), first_tap)

    def index(n: Expr, *rest: Expr) -> Expr:
        *pixel, channel = rest
        place = window.unpadded(window.padded(pixel, dims.unravel(winners(n, *rest), window.kernel)))
        flat = dims.ravel([n, channel, *place[::order]], [shape_of(x)[0], shape_of(x)[-1], *window.image[::order]])
        return select(winners(n, *rest) < taps, flat, -1)

    return compute(shape_of(peaks), index)


@image_operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = _window(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        _require_no_overhang(window)
    total = pooled(reducers.SUM, x, window, 0)

    def taps_counted(axis: int, output: Expr) -> Expr:
        """Declared padding may count, but never the overhang that `ceil_mode` adds."""
        low, high = window.before[axis], window.before[axis] + window.image[axis]
        if count_include_pad:
            low, high = 0, high + window.after[axis]
        start, dilation = output * window.strides[axis], window.dilations[axis]
        first, end = (tirx.ceildiv(limit - start, dilation) for limit in (low, high))
        return tirx.min(end, dims.as_expr(window.kernel[axis])) - tirx.max(first, dims.as_expr(0))

    def element(*i: Expr) -> Expr:
        count = math.prod(taps_counted(axis, output) for axis, output in enumerate(i[1:-1]))
        return per(total(*i), count if window.has_padding else math.prod(kernel_shape))

    return compute(shape_of(total), element)


def _require_no_overhang(window: Window) -> None:
    """Whether an overhang counts is not in the standard's text, and ONNX's reference and onnxruntime disagree.

    PyTorch, which such models come from, settles that it does not. But it has no dilated average to settle that by.
    """
    for span, before, size, after in zip(window.span(window.output), window.before, window.image, window.after):
        require(
            span <= before + size + after,
            "a dilated window overhangs the padding, and engines disagree on whether count_include_pad counts that; "
            "add pads, or turn off ceil_mode or count_include_pad",
        )


def powered(value: Expr, p: int) -> Expr:
    """A term of the p-norm."""
    if p < 1:
        raise Error(f"p is {p}, and must be positive")
    if p == 2:
        return value * value
    return intrinsics.math("fabs", value) if p == 1 else intrinsics.math("pow", powered(value, 1), like(p, value))


def _root(totals: Tensor, p: int) -> Tensor:
    if p == 1:
        return totals
    return elementwise(
        lambda v: intrinsics.math("sqrt", v) if p == 2 else intrinsics.math("pow", v, like(1 / p, v)), totals
    )


@image_operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = _window(x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    return _root(pooled(reducers.SUM, elementwise(lambda v: powered(v, p), x), window, 0), p)


@image_operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _root(reducers.reduce(reducers.SUM, x, range(1, x.ndim - 1), term=lambda v, *_: powered(v, p)), p)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    require_rank(x, "the image", 2)
    return reducers.mean(x, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    require_rank(x, "the image", 2)
    return reducers.reduce(reducers.MAX, x, range(2, x.ndim))
