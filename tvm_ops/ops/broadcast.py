"""NumPy's broadcasting, for sizes that may be known only at run time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, requirements
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import at, compute, require_rank, shape_of

_NAMESAKES = "sizes differ that must be equal, as they come from dimensions of one name"


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(map(_broadcast_axis, zip(*aligned)))


def broadcast_indices(shape: Sequence[Dim], indices: Sequence[Dim], full: Sequence[Dim]) -> list[Dim]:
    """The indices into a tensor of `shape` for the element at `indices` of its broadcast to the shape `full`."""
    skipped = len(full) - len(shape)
    return [
        index if _never_stretched(size, whole) else index * dims.choose(size == 1, 0, 1)
        for size, index, whole in zip(shape, indices[skipped:], full[skipped:])
    ]


def broadcast_reader(tensor: Tensor, shape: Sequence[Dim], name: str) -> Callable[..., Expr]:
    """Read `tensor` as if it were broadcast to exactly `shape`."""
    require_rank(tensor, name, 0, len(shape))
    own = shape_of(tensor)
    for size, whole in zip(reversed(own), reversed(shape)):
        requirements.require_equal(_broadcast_dims(whole, size), whole, f"{name} does not broadcast; the sizes differ")
    return lambda *i: at(tensor, *broadcast_indices(own, i, shape))


def elementwise(function: Callable[..., Any], *tensors: Tensor) -> Tensor:
    """Apply a scalar function to the elements of tensors that are broadcast against each other."""
    shapes = [shape_of(tensor) for tensor in tensors]
    full = broadcast_shapes(*shapes)
    return compute(full, lambda *i: function(*(at(x, *broadcast_indices(s, i, full)) for x, s in zip(tensors, shapes))))


def _broadcast_axis(sizes: Sequence[Dim]) -> Dim:
    whole = functools.reduce(_broadcast_dims, sizes)
    for size in sizes:
        if _never_stretched(size, whole):
            requirements.require_equal(size, whole, _NAMESAKES)
    return whole


def _broadcast_dims(a: Dim, b: Dim) -> Dim:
    if dims.is_constant(a, 1) or dims.is_constant(b, 1):
        return b if dims.is_constant(a, 1) else a
    if dims.is_static(a, b):
        return requirements.require_equal(a, b, "sizes differ that must broadcast")
    if _meant_equal(a, b):
        return requirements.require_equal(a, b, _NAMESAKES)
    requirements.require(
        tirx.any(*map(tirx.convert, (a == b, a == 1, b == 1))),
        f"sizes differ that must broadcast: {dims.text(a)} and {dims.text(b)}",
    )
    for whole, part in ((a, b), (b, a)):
        if isinstance(whole, int) or any(dims.same(part, source) for source in _broadcast_sources(whole)):
            return whole
        if isinstance(whole, ir.Var) and dims.is_constant(dims.replace(part, {whole: 1}), 1):
            return whole
    # The size that is tested appears twice, so along a chain of broadcasts it must be the shorter one.
    if len(_broadcast_sources(a)) > len(_broadcast_sources(b)):
        a, b = b, a
    return dims.choose(a == 1, b, a)


def _broadcast_sources(size: Dim) -> list[Dim]:
    """The sizes that `_broadcast_dims` made this one from."""
    if isinstance(size, tirx.Select) and tvm_ffi.structural_equal(size.condition, tirx.convert(size.false_value == 1)):
        return _broadcast_sources(size.true_value) + _broadcast_sources(size.false_value)
    return [size]


def _meant_equal(a: Dim, b: Dim) -> bool:
    """Whether two open sizes derive from dimensions of the same names, so that neither is there to be stretched.

    They must also agree at typical sizes, as a tensor and its first row don't.
    """
    if isinstance(a, int) or isinstance(b, int):
        return False
    names, others = ({symbol.name for symbol in dims.symbols_in([size])} for size in (a, b))
    return names == others and dims.estimate(a) == dims.estimate(b)


def _never_stretched(size: Dim, whole: Dim) -> bool:
    return dims.same(size, whole) or (_meant_equal(size, whole) and len(_broadcast_sources(whole)) == 1)
