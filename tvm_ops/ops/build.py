"""The helpers that operators are written with."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, requirements
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.walk import KEPT, Expr, Tensor, dtype_of, is_expr

_MOST_ELEMENTS = 1 << 52
_MOST_AXES = 256  # A stage may have several for each axis of its operator's tensors.


def shape_of(tensor: Tensor) -> Shape:
    return tuple(map(dims.simplify, tensor.shape))


def compute(shape: Sequence[Dim], element: Callable[..., Any], name: str = "stage", **attributes: Any) -> Tensor:
    """`te.compute` with int64 indices."""
    extents = [*map(dims.simplify, shape)]
    require_addressable(extents)
    return te.compute([*map(dims.as_expr, extents)], lambda *i: element(*i), name, attrs=attributes)


def require_addressable(factors: Sequence[Dim], owner: str = "") -> None:
    """Refuse constants whose product would overflow while compiling. At run time, arithmetic on sizes saturates."""
    if len(factors) > _MOST_AXES:
        raise Error(f"a tensor would have rank {len(factors)}, which is too high")
    if math.prod(max(dims.scale(factor), 1) for factor in factors) > _MOST_ELEMENTS:
        raise Error(f"the sizes {list(factors)}{owner and f' of {owner}'} are too large for any memory")


def at(tensor: Tensor, *indices: Dim) -> Expr:
    return tensor(*map(dims.as_expr, indices))


def typed(tensor: Tensor, dtype: str) -> Tensor:
    """Declare the element type of a result that is not that of the operator's inputs."""
    return compute(shape_of(tensor), tensor, dtype=dtype)


def declared_type(tensor: Tensor) -> str | None:
    dtype = tensor.op.attrs.get("dtype")
    return None if dtype is None else str(dtype)


def element_type(tensor: Tensor) -> str:
    """The type that an input is stored in, which may be narrower than the one that it is computed in."""
    return declared_type(tensor) or dtype_of(tensor)


def named(tensor: Tensor, name: str) -> Tensor:
    """Name a stage, so that an implementation can find it."""
    return compute(shape_of(tensor), tensor, name)


def kept(tensor: Tensor) -> Tensor:
    """Mark a stage that is read several times and is worth storing rather than computing again."""
    return named(tensor, KEPT)


def literal(value: Any, dtype: str) -> Expr:
    """A constant of an arithmetic type, from a Python or NumPy number or from a dimension."""
    if is_expr(value):
        return value.astype(dtype)
    return tirx.const(np.array(value).astype(dtype).item(), dtype)


def like(value: Any, other: Expr | Tensor) -> Expr:
    return literal(value, dtype_of(other))


def per(total: Expr, count: Dim) -> Expr:
    """A float over a count. That may be 0, where TVM would refuse to divide by the constant."""
    return total * like(np.inf, total) if dims.is_constant(count, 0) else total / like(count, total)


def select(condition: Any, if_true: Any, if_false: Any) -> Expr:
    """Choose between two values, of which both are evaluated and one may be a Python number."""
    dtype = dtype_of(if_true if is_expr(if_true) else if_false)
    return tirx.Select(tirx.convert(condition), literal(if_true, dtype), literal(if_false, dtype))


def guarded(conditions: Iterable[Any], value: Expr, otherwise: Any) -> Expr:
    """`value` where all conditions hold. Elsewhere it is not evaluated, so it may read out of bounds there."""
    return tirx.if_then_else(all_of(conditions), value, like(otherwise, value))


def all_of(conditions: Iterable[Any]) -> Expr:
    return tirx.all(tirx.const(True), *map(tirx.convert, conditions))


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def axis_indices(axes: Iterable[int], rank: int) -> list[int]:
    indices = [axis_index(axis, rank) for axis in axes]
    if len(set(indices)) < len(indices):
        raise Error(f"the axes {indices} name one axis twice")
    return indices


def replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


def one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in choices:
        raise Error(f"{name} is {value!r}, and must be one of {', '.join(map(str, choices))}")


def require_rank(tensor: Tensor, name: str, least: int, most: int | None = None) -> None:
    if tensor.ndim < least or (most is not None and tensor.ndim > most):
        wanted = least if least == most else f"at least {least}" if most is None else f"{least} to {most}"
        raise Error(f"{name} has rank {tensor.ndim}, and must have rank {wanted}")


def require_shape(tensor: Tensor, name: str, shape: Sequence[Dim]) -> None:
    require_rank(tensor, name, len(shape), len(shape))
    for actual, wanted in zip(shape_of(tensor), shape):
        requirements.require_equal(actual, wanted, f"the size of {name} and the size that it must have differ")


def only(numbers: Sequence[Dim], name: str) -> Dim:
    if len(numbers) != 1:
        raise Error(f"{name} has {len(numbers)} elements, and must have one")
    return numbers[0]


def scalar(tensor: Tensor, name: str) -> Expr:
    """The only element of a tensor of any rank."""
    requirements.require_equal(dims.product(shape_of(tensor)), 1, f"the element count of {name} is not 1")
    return at(tensor, *[0] * tensor.ndim)
