"""Operators that put elements at positions which come from data."""

from collections.abc import Callable, Sequence

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import (
    all_of,
    at,
    axis_index,
    compute,
    guarded,
    one_of,
    replaced,
    require_rank,
    require_shape,
    shape_of,
)
from tvm_ops.ops.indexing import require_within, resolve, tuple_length
from tvm_ops.ops.reducers import larger, smaller
from tvm_ops.ops.registry import operator
from tvm_ops.ops.sequential import Array, bind, loops, provided, sequential, tasks, when

_Combine = Callable[[Expr, Expr], Expr]

_REDUCTIONS: dict[str, _Combine] = {
    "none": lambda old, new: new,
    "add": lambda old, new: old + new,
    "mul": lambda old, new: old * new,
    "max": larger,
    "min": smaller,
    "mean": lambda old, new: old + new,
}
_OF_BOOLEANS: dict[str, _Combine] = {"add": tirx.any, "mul": tirx.all, "max": tirx.any, "min": tirx.all}


def scattered(
    x: Tensor,
    updates: Tensor,
    reduction: str,
    target: Callable[..., Sequence[Expr]],
    given: Sequence[int],
    *,
    shared: int = 0,
    whole: int = 0,
) -> Tensor:
    """A copy of `x` that takes in each update, in order, so that the last of those for one place wins.

    `target(*indices of an update)` is its place, of which the axes `given` come from data. The first `shared` and the
    last `whole` axes of the updates are those of `x`; `target` neither gets nor returns the latter.
    """
    one_of("reduction", reduction, _REDUCTIONS)
    shape, sizes, dtype = shape_of(x), shape_of(updates), dtype_of(x)
    if dtype == "bool" and reduction == "mean":
        raise Error("the reduction mean does not take Booleans")
    combine = (_REDUCTIONS | (_OF_BOOLEANS if dtype == "bool" else {}))[reduction]
    # The sum of narrow integers may overflow where their mean does not.
    total = "int64" if reduction == "mean" and not dtypes.is_float(dtype) and dtype != "uint64" else dtype

    def fill(y: Array, counts: Array | None = None) -> None:
        with tasks(shape[:shared]) as outer:
            with loops(shape[shared:]) as inner:
                y[*outer, *inner] = x(*outer, *inner)
                if counts is not None:
                    counts[*outer, *inner] = 1
            is_updated = [index < size for index, size in zip(outer, sizes)]
            with when(*is_updated), loops(sizes[shared : updates.ndim - whole]) as row:
                start, valid, complaint = resolve(shape, [*map(bind, target(*outer, *row))], given)
                with provided(valid, complaint), loops(sizes[updates.ndim - whole :]) as rest:
                    update = updates(*outer, *row, *rest).astype(total)
                    y[*start, *rest] = combine(y[*start, *rest], update)
                    if counts is not None:
                        counts[*start, *rest] += 1

    if reduction != "mean":
        return sequential(fill, (shape, dtype))[0]
    sums, counts = sequential(fill, (shape, total), (shape, "int64"))
    divide = tirx.div if dtypes.is_float(dtype) else tirx.floordiv
    return compute(shape, lambda *i: divide(sums(*i), counts(*i).astype(total)).astype(dtype))


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    axis = axis_index(axis, x.ndim)
    require_within(indices, x, axis)
    require_shape(updates, "updates", shape_of(indices))
    return scattered(x, updates, reduction, lambda *i: replaced(i, axis, indices(*i)), [axis], shared=axis)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    length = tuple_length(indices, x.ndim)
    require_shape(updates, "updates", [*shape_of(indices)[:-1], *shape_of(x)[length:]])

    def target(*row: Expr) -> list[Expr]:
        return [at(indices, *row, part) for part in range(length)]

    return scattered(x, updates, reduction, target, range(length), whole=x.ndim - length)


@operator("TensorScatter")
def tensor_scatter(
    past_cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    one_of("mode", mode, ["linear", "circular"])
    axis, shape = axis_index(axis, past_cache.ndim), shape_of(past_cache)
    if axis == 0:
        raise Error("axis is 0, which is the batch's")
    require_rank(update, "update", len(shape), len(shape))
    capacity, length = shape[axis], shape_of(update)[axis]
    require_shape(update, "update", replaced(shape, axis, length))
    require(length <= capacity, f"the update's length {length} exceeds the cache's, {capacity}")
    if write_indices is not None:
        require_shape(write_indices, "write_indices", shape[:1])

    def element(*i: Expr) -> Expr:
        def merged(offset: Expr) -> Expr:
            return guarded([offset >= 0, offset < length], update(*replaced(i, axis, offset)), past_cache(*i))

        if write_indices is None:
            return merged(i[axis])
        start, period = write_indices(i[0]), dims.maximum(capacity, 1)
        if mode == "circular":
            return merged((i[axis] - start % period) % period)
        fits = all_of([start >= 0, start <= capacity - length])
        return intrinsics.checked(fits, merged(i[axis] - start), "a write index puts the update outside the cache")

    return compute(shape, element)
