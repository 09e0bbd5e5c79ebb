"""Operators that add elements at a tensor's borders, or take them away."""

from collections.abc import Callable, Mapping
from typing import Any

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import all_of, axis_indices, compute, guarded, one_of, scalar, shape_of
from tvm_ops.ops.registry import Constant, Dims, operator

# Beyond this, index arithmetic could overflow even where a pad and a crop cancel.
_LARGEST_PAD = 1 << 48


def _reflect(position: Expr, size: Dim) -> Expr:
    phase = position % dims.maximum(2 * size - 2, 1)
    return tirx.Min(phase, 2 * size - 2 - phase)


# The element of an axis that a position outside it stands for.
_BORDERS: dict[str, Callable[[Expr, Dim], Expr]] = {
    "edge": lambda position, size: tirx.Max(tirx.Min(position, dims.as_expr(size - 1)), dims.as_expr(0)),
    "reflect": _reflect,
    "wrap": lambda position, size: position % dims.maximum(size, 1),
}


def padded(x: Tensor, pads: Mapping[int, tuple[Dim, Dim]], mode: str = "constant", value: Any = 0) -> Tensor:
    """Add so many elements before and after each axis. Negative pads crop, before the others are added."""
    one_of("mode", mode, ["constant", *_BORDERS])
    sizes, shape = shape_of(x), list(shape_of(x))
    pads = {axis: pair for axis, pair in pads.items() if not all(dims.is_constant(each, 0) for each in pair)}
    for axis, (before, after) in pads.items():
        for each in (before, after):
            require(all_of([each >= -_LARGEST_PAD, each <= _LARGEST_PAD]), f"the pad {each} is too large")
        shape[axis] = dims.simplify(before + sizes[axis] + after)

    def is_inside(*i: Expr) -> list[Expr]:
        starts = [i[axis] >= before for axis, (before, _) in pads.items() if not dims.decide(before <= 0)]
        ends = [i[axis] < before + sizes[axis] for axis, (before, after) in pads.items() if not dims.decide(after <= 0)]
        return starts + ends

    def inside(*i: Expr) -> Expr:
        return x(*(index - pads[axis][0] if axis in pads else index for axis, index in enumerate(i)))

    if mode == "constant":
        return compute(shape, lambda *i: guarded(is_inside(*i), inside(*i), value))
    left = {axis: sizes[axis] + dims.minimum(pair[0], 0) + dims.minimum(pair[1], 0) for axis, pair in pads.items()}
    for axis, size in left.items():
        is_defined = tirx.any(dims.as_expr(size) > 0, dims.as_expr(dims.product(shape)) == 0)
        require(is_defined, f"axis {axis} has no elements for the mode {mode} to pad with")

    def source(axis: int, index: Expr) -> Expr:
        before, _ = pads[axis]
        return _BORDERS[mode](index - dims.maximum(before, 0), left[axis]) - dims.minimum(before, 0)

    def border(*i: Expr) -> Expr:
        return x(*(source(axis, index) if axis in pads else index for axis, index in enumerate(i)))

    # The border's indices are right everywhere, but only those of the inside are plain enough to load as vectors.
    return compute(shape, lambda *i: guarded(is_inside(*i), inside(*i), border(*i)))


def _chosen_axes(x: Tensor, axes: Constant | None) -> list[int]:
    return axis_indices(range(x.ndim) if axes is None else axes.ravel(), x.ndim)


def _by_axis(pads: Dims, axes: list[int]) -> dict[int, tuple[Dim, Dim]]:
    if len(pads) != 2 * len(axes):
        raise Error(f"there are {len(pads)} pads for {len(axes)} axes, and each axis needs two")
    return dict(zip(axes, zip(pads, pads[len(axes) :])))


@operator("Pad")
def pad_2(x: Tensor, pads: Dims, *, mode: str = "constant", value: float = 0.0) -> Tensor:
    return padded(x, _by_axis(pads, _chosen_axes(x, None)), mode, value)


@operator("Pad", since=11)
def pad(
    x: Tensor, pads: Dims, constant_value: Tensor | None = None, axes: Constant | None = None, *, mode: str = "constant"
) -> Tensor:
    value = 0 if constant_value is None or mode != "constant" else scalar(constant_value, "constant_value")
    return padded(x, _by_axis(pads, _chosen_axes(x, axes)), mode, value)


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Dims, axes: Constant | None = None) -> Tensor:
    chosen = _chosen_axes(x, axes)
    if len(shape) != len(chosen):
        raise Error(f"the shape has {len(shape)} sizes for {len(chosen)} axes")

    def halves(growth: Dim) -> tuple[Dim, Dim]:
        """The odd element is added or cropped at the end."""
        before = dims.choose(growth < 0, -(-growth // 2), growth // 2)
        return before, dims.simplify(growth - before)

    return padded(x, {axis: halves(size - shape_of(x)[axis]) for axis, size in zip(chosen, shape)})
