"""Operators that pick elements by position."""

from collections.abc import Sequence

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import checked
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import all_of, axis_index, axis_indices, compute, select, shape_of
from tvm_ops.ops.registry import Constant, Dims, Pattern, operator

# No axis is this long, so a bound beyond it means "to the end" whatever the size.
_BEYOND_ANY_SIZE = (1 << 48) + 1


def at_positions(x: Tensor, indices: Sequence[Expr], given: Sequence[int]) -> Expr:
    """Read `x`. The indices along the axes `given` come from data: they are checked, and count from the end if < 0."""
    shape, resolved, valid = shape_of(x), list(indices), []
    for axis in given:
        index = indices[axis].astype("int64")
        resolved[axis] = select(index < 0, index + shape[axis], index)
        valid += [index >= -shape[axis], index < shape[axis]]
    sizes = ", ".join(str(shape[axis]) for axis in given)
    return checked(all_of(valid), x(*resolved), f"an index is out of range for the size {sizes}")


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis, shape = axis_index(axis, x.ndim), shape_of(x)
    end = axis + indices.ndim
    return compute(
        [*shape[:axis], *shape_of(indices), *shape[axis + 1 :]],
        lambda *i: at_positions(x, [*i[:axis], indices(*i[axis:end]), *i[end:]], [axis]),
    )


@operator("Slice", Pattern.VIEW)
def slice_(x: Tensor, starts: Dims, ends: Dims, axes: Constant | None = None, steps: Dims | None = None) -> Tensor:
    sliced = axis_indices(range(len(starts)) if axes is None else axes.ravel(), x.ndim)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(sliced) == len(steps):
        raise Error("starts, ends, axes and steps differ in length")
    shape = list(shape_of(x))
    first: list[Dim] = [0] * x.ndim
    stride: list[Dim] = [1] * x.ndim
    for axis, start, end, step in zip(sliced, starts, ends, steps):
        require(step != 0, "a step is 0")
        size, stride[axis] = shape[axis], dims.maximum(dims.minimum(step, _BEYOND_ANY_SIZE), -_BEYOND_ANY_SIZE)
        # Going backwards, both bounds lie one lower: the end may be -1, before the first element.
        back = dims.choose(step < 0, 1, 0)
        first[axis] = _position(start, size, 0, size - back)
        distance = (_position(end, size, -back, size - back) - first[axis]) * (1 - 2 * back)
        shape[axis] = dims.maximum(dims.ceil_div(distance, stride[axis] * (1 - 2 * back)), 0)
    return compute(shape, lambda *i: x(*(start + index * step for start, index, step in zip(first, i, stride))))


def _position(bound: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """A bound counted from the start, and clamped. If the limits cross, as on an empty axis, `high` wins."""
    if isinstance(bound, int) and abs(bound) >= _BEYOND_ANY_SIZE:
        return high if bound > 0 else dims.minimum(low, high)
    return dims.minimum(dims.maximum(dims.choose(bound < 0, bound + size, bound), low), high)
