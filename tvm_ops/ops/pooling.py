"""Pooling, in any number of spatial dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops import reducers
from tvm_ops.ops.build import compute, like, require_rank, shape_of
from tvm_ops.ops.reducers import Reducer, over
from tvm_ops.ops.registry import operator
from tvm_ops.ops.window import Window, image_operator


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
) -> Tensor:
    geometry: dict[str, Any] = {
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
        "auto_pad": auto_pad,
        "ceil_mode": ceil_mode,
    }
    window = Window.over(shape_of(x)[1:-1], kernel_shape, **geometry)
    return pooled(reducers.MAX, x, window, reducers.lowest(dtype_of(x)))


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
    geometry: dict[str, Any] = {
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
        "auto_pad": auto_pad,
        "ceil_mode": ceil_mode,
    }
    window = Window.over(shape_of(x)[1:-1], kernel_shape, **geometry)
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
        return total(*i) / like(count if window.has_padding else math.prod(kernel_shape), total)

    return compute(shape_of(total), element)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    require_rank(x, "the image", 2)
    return reducers.mean(x, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    require_rank(x, "the image", 2)
    return reducers.reduce(reducers.MAX, x, range(2, x.ndim))
