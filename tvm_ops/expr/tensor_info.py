"""What is known about a tensor before it exists."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim, Shape


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """A shape and an element type, and where the elements lie in a buffer.

    Without `layout`, the elements are row-major and dense. A view of another tensor has a `layout`.
    """

    shape: Shape
    dtype: str
    layout: Shape | None = None  # The step of each axis, in elements.
    start: Dim = 0  # The position of the first element, in elements.

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(dims.simplify, self.shape)))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def view(self, shape: Sequence[Dim], steps: Sequence[Dim], shift: Dim = 0) -> Self:
        """Other elements of the same buffer, from `shift` elements after this tensor's first."""
        return self.replace(
            shape=shape, layout=tuple(map(dims.simplify, steps)), start=dims.simplify(self.start + shift)
        )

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
    def steps(self) -> Shape:
        """The step of each axis, in elements."""
        return dims.contiguous_strides(self.shape) if self.layout is None else self.layout

    @property
    def offset(self) -> Dim:
        """The position of the first element, in bytes."""
        return dims.simplify(self.start * self.itemsize)

    @property
    def is_contiguous(self) -> bool:
        dense = dims.contiguous_strides(self.shape)
        return all(dims.is_constant(n, 1) or dims.same(a, b) for n, a, b in zip(self.shape, self.steps, dense))

    @property
    def symbols(self) -> list[Any]:
        return dims.symbols_in([*self.shape, *(self.layout or ()), self.start])

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"
