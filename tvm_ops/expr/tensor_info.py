"""What is known about a tensor before it exists."""

import dataclasses
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.walk import is_expr


@dataclasses.dataclass(frozen=True)
class Quantization:
    """An element `q` stands for `(q - zero_point) * scale`. With `axis`, they may differ for each place along it."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None

    def __post_init__(self) -> None:
        scale, zero_point = np.asarray(self.scale), np.asarray(self.zero_point)
        if scale.dtype.kind not in "fiu" or zero_point.dtype.kind not in "iu":
            raise Error(f"a scale is a number and a zero point an integer, not {self.scale!r} and {self.zero_point!r}")
        if not (np.isfinite(scale) & (scale > 0)).all():
            raise Error(f"the scale {self.scale} must be positive and finite")
        if max(scale.ndim, zero_point.ndim) != (self.axis is not None):
            raise Error("a list of scales or zero points needs an axis, and an axis needs such a list")
        if zero_point.ndim and scale.ndim and len(zero_point) != len(scale):
            raise Error(f"there are {len(scale)} scales and {len(zero_point)} zero points")
        for name, array in (("scale", scale), ("zero_point", zero_point)):
            object.__setattr__(self, name, tuple(array.tolist()) if array.ndim else array.item())


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """A shape and an element type, and where the elements lie in a buffer.

    The buffer is row-major, and dense but for `padding`, unless the tensor is a view with a `layout` of its own.
    A size that is known only at run time may be given as a name.
    """

    shape: Shape
    dtype: str
    layout: Shape | None = None  # The step of each axis, in elements.
    start: Dim = 0  # Where the tensor begins, with its padding, in elements.
    _: dataclasses.KW_ONLY
    padding: tuple[tuple[int, int], ...] = ()  # The unused elements before and after each axis.
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        if not np.iterable(self.shape) or isinstance(self.shape, str):
            raise Error(f"the shape {self.shape!r} is not a sequence of sizes")
        object.__setattr__(self, "shape", tuple(map(_size, self.shape)))
        if not isinstance(self.dtype, str):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if not isinstance(self.padding, tuple) or self.padding:
            object.__setattr__(self, "padding", _padding(self.padding, self.rank))
        if self.quantization is not None and not isinstance(self.quantization, Quantization):
            raise Error(f"quantization is {self.quantization!r}, and must be a Quantization or None")

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def view(self, shape: Sequence[Dim], steps: Sequence[Dim], shift: Dim = 0) -> Self:
        """Other elements of the same buffer, from `shift` elements after this tensor's first."""
        layout, start = tuple(map(dims.simplify, steps)), dims.simplify(self._first + shift)
        return self.replace(shape=shape, layout=layout, start=start, padding=())

    def interior(self, buffer: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """The tensor's own elements in an array of the padded shape, without a copy."""
        return buffer[(*(slice(before, -after or None) for before, after in self.padding), ...)]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.dtype)

    @property
    def nbytes(self) -> Dim:
        return dims.simplify(self.size * self.itemsize)

    @property
    def padded_shape(self) -> Shape:
        if not self.padding:
            return self.shape
        return tuple(dims.simplify(size + sum(sides)) for size, sides in zip(self.shape, self.padding))

    @property
    def steps(self) -> Shape:
        """The step of each axis, in elements."""
        return dims.contiguous_strides(self.padded_shape) if self.layout is None else self.layout

    @property
    def strides(self) -> Shape:
        """The step of each axis, in bytes."""
        return tuple(dims.simplify(step * self.itemsize) for step in self.steps)

    @property
    def _first(self) -> Dim:
        if not self.padding:
            return self.start
        return self.start + dims.dot([before for before, _ in self.padding], self.steps)

    @property
    def offset(self) -> Dim:
        """The position of the first element, in bytes."""
        return dims.simplify(self._first * self.itemsize)

    @property
    def is_contiguous(self) -> bool:
        dense = dims.contiguous_strides(self.shape)
        return all(dims.is_constant(n, 1) or dims.same(a, b) for n, a, b in zip(self.shape, self.steps, dense))

    @property
    def symbols(self) -> list[Any]:
        return dims.symbols_in([*self.shape, *(self.layout or ()), self.start])

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def _size(size: Any) -> Dim:
    if isinstance(size, int) or is_expr(size):
        return dims.simplify(size)
    if isinstance(size, Integral):
        return int(size)
    if isinstance(size, str):
        return dims.size_symbol(size)
    raise Error(f"the size {size!r} is neither a whole number nor a name")


def _padding(given: Any, rank: int) -> tuple[tuple[int, int], ...]:
    sides = np.array(given, object)
    if sides.size and (
        sides.shape != (rank, 2) or not all(isinstance(n, Integral) and int(n) >= 0 for n in sides.flat)
    ):
        raise Error(f"the padding {given!r} must be a pair of sizes, before and after, for each of {rank} axes")
    return tuple((int(before), int(after)) for before, after in sides) if sides.any() else ()
