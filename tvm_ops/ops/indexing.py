"""Operators that pick elements by position."""

from collections.abc import Sequence

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import checked
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import (
    all_of,
    at,
    axis_index,
    axis_indices,
    compute,
    element_type,
    like,
    only,
    replaced,
    require_rank,
    require_shape,
    select,
    shape_of,
    typed,
)
from tvm_ops.ops.registry import DIALECT, Constant, Dims, Pattern, Reals, operator

# No axis is this long, so a bound beyond it means "to the end" whatever the size.
_BEYOND_ANY_SIZE = (1 << 48) + 1


def resolve(shape: Sequence[Dim], indices: Sequence[Expr], given: Sequence[int]) -> tuple[list[Expr], Expr, str]:
    """Indices that come from data along the axes `given`, where they count from the end if they are negative.

    Return them counted from the start, whether they are all in range, and what to say if not.
    """
    resolved, valid = list(indices), []
    for axis in given:
        index = indices[axis].astype("int64")
        resolved[axis] = select(index < 0, index + shape[axis], index)
        valid += [index >= -shape[axis], index < shape[axis]]
    sizes = ", ".join(str(shape[axis]) for axis in given)
    return resolved, all_of(valid), f"an index is out of range for the size {sizes}"


def at_positions(x: Tensor, indices: Sequence[Expr], given: Sequence[int]) -> Expr:
    """Read `x` at indices that `resolve` checks."""
    resolved, valid, complaint = resolve(shape_of(x), indices, given)
    return checked(valid, x(*resolved), complaint)


def require_within(indices: Tensor, x: Tensor, axis: int) -> None:
    """Indices that stand for elements of `x` at their own place along all axes but one."""
    require_rank(indices, "indices", x.ndim, x.ndim)
    for other, (used, size) in enumerate(zip(shape_of(indices), shape_of(x))):
        if other != axis:
            require(used <= size, f"along axis {other}, the indices' size {used} exceeds the data's, {size}")


def tuple_length(indices: Tensor, most: int) -> int:
    """How many axes each row of `indices` addresses."""
    require_rank(indices, "indices", 1)
    length = shape_of(indices)[-1]
    if not isinstance(length, int):
        raise Error(f"the last size of indices, {length}, decides a rank; fix that dimension")
    if length > most:
        raise Error(f"the indices address {length} axes, and the data has only {most} for them")
    return length


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis, shape = axis_index(axis, x.ndim), shape_of(x)
    end = axis + indices.ndim
    return compute(
        [*shape[:axis], *shape_of(indices), *shape[axis + 1 :]],
        lambda *i: at_positions(x, [*i[:axis], indices(*i[axis:end]), *i[end:]], [axis]),
    )


@operator("Pick", Pattern.VIEW, domain=DIALECT)
def pick(x: Tensor, index: Dims, *, axis: int) -> Tensor:
    """Gather by one index that is known before the kernels run."""
    axis, shape = axis_index(axis, x.ndim), shape_of(x)
    (position,), size = index, shape[axis]
    require(all_of([position >= -size, position < size]), f"the index {position} is out of range for the size {size}")
    position = dims.choose(position < 0, position + size, position)
    return compute([*shape[:axis], *shape[axis + 1 :]], lambda *i: at(x, *i[:axis], position, *i[axis:]))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_index(axis, x.ndim)
    require_within(indices, x, axis)
    return compute(shape_of(indices), lambda *i: at_positions(x, replaced(i, axis, indices(*i)), [axis]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(x.ndim, indices.ndim):
        raise Error(f"batch_dims is {batch_dims}, and must be below both inputs' ranks, {x.ndim} and {indices.ndim}")
    length, shape, rows = tuple_length(indices, x.ndim - batch_dims), shape_of(x), shape_of(indices)[:-1]
    for size, wanted in zip(shape[:batch_dims], rows):
        require_equal(size, wanted, "the batch sizes of the data and the indices differ")

    def element(*i: Expr) -> Expr:
        picked = [at(indices, *i[: len(rows)], part) for part in range(length)]
        return at_positions(x, [*i[:batch_dims], *picked, *i[len(rows) :]], range(batch_dims, batch_dims + length))

    return compute([*rows, *shape[batch_dims + length :]], element)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require_rank(x, "the input", 2)
    if {batch_axis, time_axis} != {0, 1}:
        raise Error(f"batch_axis and time_axis are {batch_axis} and {time_axis}; one must be 0 and the other 1")
    shape = shape_of(x)
    require_shape(sequence_lens, "sequence_lens", [shape[batch_axis]])

    def element(*i: Expr) -> Expr:
        time, length = i[time_axis], sequence_lens(i[batch_axis])
        value = x(*replaced(i, time_axis, select(time < length, length - 1 - time, time)))
        is_valid = all_of([length >= 0, length <= shape[time_axis]])
        return checked(is_valid, value, f"a sequence's length is not between 0 and {shape[time_axis]}")

    return compute(shape, element)


@operator("OneHot")
def one_hot_9(indices: Tensor, depth: Reals, values: Tensor, *, axis: int = -1) -> Tensor:
    return _one_hot(indices, depth, values, axis, wraps=False)


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: Reals, values: Tensor, *, axis: int = -1) -> Tensor:
    return _one_hot(indices, depth, values, axis, wraps=not dtype_of(indices).startswith("uint"))


def _one_hot(indices: Tensor, depth: Reals, values: Tensor, axis: int, wraps: bool) -> Tensor:
    """With `wraps`, a negative index counts from the end."""
    classes = dims.simplify(dims.widen(only(depth, "depth")))
    require_shape(values, "values", [2])
    axis, shape = axis_index(axis, indices.ndim + 1), shape_of(indices)

    def element(*i: Expr) -> Expr:
        index = indices(*i[:axis], *i[axis + 1 :])
        if dtypes.is_float(dtype_of(index)):
            # NaN and what is beyond int64 have no defined conversion, and are in no class.
            is_small = all_of([index > like(-_BEYOND_ANY_SIZE, index), index < like(_BEYOND_ANY_SIZE, index)])
            index = select(is_small, index, _BEYOND_ANY_SIZE)
        index = index.astype("int64")
        is_on = tirx.any(index == i[axis], index == i[axis] - classes) if wraps else index == i[axis]
        return select(is_on, at(values, 1), at(values, 0))

    return typed(compute([*shape[:axis], classes, *shape[axis:]], element), element_type(values))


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
    if isinstance(bound, int) and bound <= 0 and dims.same(high, size):
        # This cannot pass the end. To say so would repeat the size, and double it along a chain of slices.
        return dims.maximum(bound + size, low) if bound else 0
    return dims.minimum(dims.maximum(dims.choose(bound < 0, bound + size, bound), low), high)
