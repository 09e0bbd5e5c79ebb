"""Operators that rearrange elements, or that make tensors from sizes."""

import itertools
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.broadcast import broadcast_indices, broadcast_shapes
from tvm_ops.ops.build import (
    at,
    axis_index,
    axis_indices,
    compute,
    literal,
    replaced,
    require_addressable,
    shape_of,
    typed,
)
from tvm_ops.ops.registry import DIALECT, Constant, Dims, Pattern, operator


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The same elements in the same order. Axes that both shapes start or end with keep their indices."""
    old, new = ([n for n in sizes if not dims.is_constant(n, 1)] for sizes in (shape_of(x), shape))
    lead = len(list(itertools.takewhile(bool, map(dims.same, old, new))))
    trail = len(list(itertools.takewhile(bool, map(dims.same, old[lead:][::-1], new[lead:][::-1]))))

    def element(*indices: Expr) -> Expr:
        given = [index for index, n in zip(indices, shape) if not dims.is_constant(n, 1)]
        position = dims.ravel(given[lead : len(new) - trail], new[lead : len(new) - trail])
        found = iter([*given[:lead], *dims.unravel(position, old[lead : len(old) - trail]), *given[len(new) - trail :]])
        return at(x, *(0 if dims.is_constant(n, 1) else next(found) for n in shape_of(x)))

    return compute(shape, element)


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = shape_of(x)
    return compute([shape[axis] for axis in order], lambda *i: x(*(i[order.index(axis)] for axis in range(x.ndim))))


def listed(values: Sequence[Expr], position: Expr) -> Expr:
    """The entry of a short list at a computed position."""
    result = values[-1]
    for index in reversed(range(len(values) - 1)):
        result = tirx.Select(position == index, values[index], result)
    return result


@operator("Identity", Pattern.RESHAPE)
def identity(x: Tensor) -> Tensor:
    return x


@operator("Reshape", Pattern.RESHAPE)
def reshape(x: Tensor, shape: Dims, *, allowzero: int = 0) -> Tensor:
    require_addressable(shape)
    old, count = shape_of(x), dims.product(shape_of(x))
    sizes = list(shape)
    for axis, size in enumerate(shape):
        if not allowzero and axis < len(old):
            sizes[axis] = _size_or_copy(size, old[axis])
        elif not allowzero:
            require(size != 0, f"the 0 at position {axis} of the shape has no size to copy")
    known = dims.product(dims.choose(size == -1, 1, size) for size in sizes)
    inferred = sum(dims.choose(size == -1, 1, 0) for size in sizes)
    require(inferred <= 1, "the shape has more than one -1")
    require(dims.choose(inferred == 1, known, 1) != 0, "-1 in the shape is ambiguous beside a size of 0")
    if not dims.is_constant(inferred, 0):
        sizes = [dims.choose(size == -1, _quotient(count, known), size) for size in sizes]
    require_equal(count, dims.product(sizes), f"{list(old)} and the shape {list(shape)} differ in element count")
    return reshaped(x, sizes)


def _size_or_copy(size: Dim, old: Dim) -> Dim:
    """0 copies the old size. A size that was computed from the inputs' is taken at its word, and checked."""
    if isinstance(size, int) or dims.decide(size >= 0) is None:
        return dims.choose(size == 0, old, size)
    if not dims.same(size, old):
        require(tirx.any(size != 0, dims.as_expr(old) == 0), f"the size {size} is 0, which would copy {old}")
    return size


def _quotient(count: Dim, known: Dim) -> Dim:
    """Divide, taking dimensions of the same name as equal, so that a fixed size such as a head's stays fixed."""
    if dims.is_constant(known, 0):
        return 0  # It is never chosen: a -1 beside a 0 is refused.
    namesakes = {symbol.name: symbol for symbol in dims.symbols_in([count, known])}
    merged = {symbol: namesakes[symbol.name] for symbol in dims.symbols_in([count, known])}
    if isinstance(quotient := dims.simplify(dims.replace(count, merged) // dims.replace(known, merged)), int):
        return quotient
    return dims.simplify(count // known)


@operator("Flatten", Pattern.RESHAPE)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.ndim else axis_index(axis, x.ndim)
    return reshaped(x, [dims.product(shape_of(x)[:cut]), dims.product(shape_of(x)[cut:])])


@operator("Squeeze", Pattern.RESHAPE)
def squeeze(x: Tensor, axes: Constant | None = None) -> Tensor:
    shape = shape_of(x)
    if axes is None or not axes.size:
        dropped = [axis for axis, size in enumerate(shape) if dims.is_constant(size, 1)]
        for size in shape:
            if not isinstance(size, int):
                require(size != 1, f"without axes the rank would change when {size} is 1; fix that dimension")
    else:
        dropped = axis_indices(axes.ravel(), x.ndim)
    for axis in dropped:
        require_equal(shape[axis], 1, f"the size of axis {axis} is not 1")
    return reshaped(x, [size for axis, size in enumerate(shape) if axis not in dropped])


@operator("Unsqueeze", Pattern.RESHAPE)
def unsqueeze(x: Tensor, axes: Constant) -> Tensor:
    rank, sizes = x.ndim + axes.size, iter(shape_of(x))
    added = axis_indices(axes.ravel(), rank)
    return reshaped(x, [1 if axis in added else next(sizes) for axis in range(rank)])


@operator("Transpose", Pattern.VIEW)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    order = list(reversed(range(x.ndim)) if perm is None else perm)
    if sorted(order) != list(range(x.ndim)):
        raise Error(f"perm {order} is not an order of {x.ndim} axes")
    return permuted(x, order)


@operator("Expand", Pattern.VIEW)
def expand(x: Tensor, shape: Dims) -> Tensor:
    full = broadcast_shapes(shape_of(x), shape)
    return compute(full, lambda *i: at(x, *broadcast_indices(shape_of(x), i, full)))


@operator("Tile")
def tile(x: Tensor, repeats: Dims) -> Tensor:
    shape = shape_of(x)
    if len(repeats) != x.ndim:
        raise Error(f"there are {len(repeats)} repeats for {x.ndim} axes")
    require_addressable([*shape, *repeats])
    for count in repeats:
        require(count >= 0, f"the count of repeats {count} is negative")

    def element(*indices: Expr) -> Expr:
        wrapped = (i if dims.is_constant(r, 1) else i % dims.maximum(n, 1) for i, n, r in zip(indices, shape, repeats))
        return x(*wrapped)

    return compute([size * count for size, count in zip(shape, repeats)], element)


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    if any(part.ndim != parts[0].ndim for part in parts):
        raise Error(f"the inputs have different ranks: {[part.ndim for part in parts]}")
    axis = axis_index(axis, parts[0].ndim)
    shape = list(shape_of(parts[0]))
    for part in parts[1:]:
        for other, size in enumerate(shape_of(part)):
            what = f"the inputs' sizes along axis {other} differ"
            shape[other] = shape[axis] + size if other == axis else require_equal(shape[other], size, what)
    filled = [part for part in parts if not dims.is_constant(shape_of(part)[axis], 0)] or [parts[0]]
    starts = [0, *itertools.accumulate(shape_of(part)[axis] for part in filled)]

    def among(first: int, last: int, indices: Sequence[Expr]) -> Expr:
        if first == last:
            return filled[first](*replaced(indices, axis, indices[axis] - starts[first]))
        cut = (first + last + 1) // 2
        return tirx.if_then_else(indices[axis] < starts[cut], among(first, cut - 1, indices), among(cut, last, indices))

    return compute(shape, lambda *i: among(0, len(filled) - 1, i))


@operator("Split", Pattern.VIEW)
def split(
    x: Tensor, split: Dims | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Tensor]:
    axis = axis_index(axis, x.ndim)
    shape = shape_of(x)
    if not split:
        part = dims.ceil_div(shape[axis], outputs)
        split = [part] * (outputs - 1) + [part if num_outputs is None else shape[axis] - part * (outputs - 1)]
    if len(split) != outputs or num_outputs not in (None, outputs):
        raise Error(f"there are {num_outputs or len(split)} parts for {outputs} outputs")
    for size in split:
        require_addressable([size])
    require_equal(dims.simplify(sum(split)), shape[axis], "the sum of the parts and the size of the axis differ")
    return [
        compute(replaced(shape, axis, size), lambda *i: x(*replaced(i, axis, i[axis] + start)))
        for size, start in zip(split, [0, *itertools.accumulate(split)])
    ]


@operator("Shape")
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = shape_of(x)[start:end]
    return numbers(values=[*map(dims.as_expr, sizes)], shape=[len(sizes)], dtype="int64")


@operator("Size")
def size_(x: Tensor) -> Tensor:
    return compute([], lambda: dims.as_expr(dims.product(shape_of(x))))


@operator("Numbers", domain=DIALECT)
def numbers(*, values: Sequence[Expr], shape: Sequence[int], dtype: str) -> Tensor:
    """A small tensor whose elements are expressions of the model's open dimensions."""
    entries = [literal(value, dtypes.arithmetic(dtype)) for value in values or [0]]
    return typed(compute(shape, lambda *i: listed(entries, dims.as_expr(dims.ravel(i, shape)))), dtype)


@operator("ConstantOfShape")
def constant_of_shape(shape: Dims, *, value: Constant | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    if fill.size != 1:
        raise Error(f"value has {fill.size} elements, and must have one")
    dtype = str(fill.dtype)
    return typed(compute(shape, lambda *_: literal(fill.ravel()[0], dtypes.arithmetic(dtype))), dtype)
