"""Sequences and optionals, as the tensors that hold them. None is left in the graph after inference."""

import functools
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir
import tvm_ffi

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, variables
from tvm_ops.graph.control.scope import Scope


class RanksDiffer(Error):
    """Tensors that would have to share one place have different ranks."""


@dataclass(frozen=True)
class Shaped:
    """What some tensors have in common. A size in which they differ is None."""

    dtype: str
    sizes: tuple[tvm_ffi.StructuralKey | None, ...]

    @staticmethod
    def of(op: Scope, value: ir.Value) -> "Shaped":
        info = op.info(value)
        return Shaped(info.dtype, tuple(tvm_ffi.StructuralKey(dims.as_expr(size)) for size in info.shape))

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if size is None]

    def shape(self, open_sizes: list[Dim]) -> list[Dim]:
        given = iter(open_sizes)
        return [next(given) if size is None else dims.simplify(size.key) for size in self.sizes]

    def without(self, symbols: set[Var]) -> "Shaped":
        sizes = (size if size is not None and symbols.isdisjoint(variables(size.key)) else None for size in self.sizes)
        return Shaped(self.dtype, tuple(sizes))

    def join(self, other: "Shaped") -> "Shaped":
        if self.dtype != other.dtype:
            raise Error(f"a value is of {self.dtype} in one case and of {other.dtype} in another")
        if len(self.sizes) != len(other.sizes):
            raise RanksDiffer(f"a value has rank {len(self.sizes)} in one case and {len(other.sizes)} in another")
        return Shaped(self.dtype, tuple(a if a == b else None for a, b in zip(self.sizes, other.sizes)))


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known."""

    elements: tuple[ir.Value, ...]

    def length(self, op: Scope) -> Dim:
        return len(self.elements)

    def at(self, op: Scope, index: Dim) -> ir.Value:
        return self.elements[index] if isinstance(index, int) else self.packed(op, self.element(op)).at(op, index)

    def element(self, op: Scope) -> Shaped:
        if not self.elements:
            raise Error("the sequence is empty")
        return functools.reduce(Shaped.join, (Shaped.of(op, each) for each in self.elements))

    def packed(self, op: Scope, element: Shaped) -> "Packed":
        flat = [op.flatten(each) for each in self.elements] or [op.zeros([0], element.dtype)]
        sizes = [op.shape(each)[axis] for each in self.elements for axis in element.open_axes]
        table = op.tensor(sizes, [len(self.elements), len(element.open_axes)])
        return Packed(op("Concat", *flat, axis=0) if flat[1:] else flat[0], table, element)


@dataclass(frozen=True)
class Packed:
    """A sequence of any length: its elements end to end, and a table with a row of open sizes for each."""

    data: ir.Value
    table: ir.Value
    element: Shaped

    def length(self, op: Scope) -> Dim:
        return op.shape(self.table)[0]

    def at(self, op: Scope, index: Dim) -> ir.Value:
        shape = self.element.shape(_sizes(op, op.pick(self.table, index)) if self.element.open_axes else [])
        return op.reshape(op.narrow(self.data, self._start(op, index), dims.product(shape)), shape)

    def between(self, op: Scope, first: Dim, end: Dim) -> "Packed":
        start = self._start(op, first)
        data = op.narrow(self.data, start, self._start(op, end) - start)
        return Packed(data, op.narrow(self.table, first, end - first), self.element)

    def _start(self, op: Scope, index: Dim) -> Dim:
        if dims.is_constant(index, 0):
            return 0
        if open_axes := self.element.open_axes:
            index = _sizes(op, op("ReduceSum", op("ReduceProd", op.narrow(self.table, 0, index), [1])))[0]
        return dims.product([index, *self.element.shape([1] * len(open_axes))])

    def packed(self, op: Scope, element: Shaped) -> "Packed":
        """With a column for each size that is open in `element` too."""
        if element == self.element:
            return self
        own, shape = self.element.open_axes, self.element.shape([0] * len(self.element.open_axes))
        columns = [
            op.narrow(self.table, own.index(axis), 1, axis=1)
            if axis in own
            else op("Expand", op.tensor([shape[axis]]), [self.length(op), 1])
            for axis in element.open_axes
        ]
        return Packed(self.data, op("Concat", *columns, axis=1), element)


@dataclass(frozen=True)
class Cut:
    """The parts of a tensor, each a view that is made when it is asked for."""

    whole: ir.Value
    axis: int
    sizes: Dim | ir.Value  # Of all parts but the last, or of each.
    keeps_axis: bool

    def length(self, op: Scope) -> Dim:
        if isinstance(self.sizes, ir.Value):
            return op.shape(self.sizes)[0]
        return dims.ceil_div(op.shape(self.whole)[self.axis], self.sizes)

    def at(self, op: Scope, index: Dim) -> ir.Value:
        shape = op.shape(self.whole)
        if isinstance(self.sizes, ir.Value):
            start = op.integer(op("ReduceSum", op.narrow(self.sizes, 0, index)), "a position")
            size = op.integer(op.pick(self.sizes, index), "a size")
        else:
            start = index * self.sizes
            is_even = dims.same(self.length(op) * self.sizes, shape[self.axis])
            size = self.sizes if is_even else dims.minimum(self.sizes, shape[self.axis] - start)
        part = op.narrow(self.whole, start, size, self.axis)
        return part if self.keeps_axis else op("Squeeze", part, [self.axis])


@dataclass(frozen=True)
class Maybe:
    """An optional. `content` is None if it is known to be absent."""

    is_present: Expr
    content: ir.Value | None


AnySequence: TypeAlias = Listed | Packed | Cut
Aggregate: TypeAlias = AnySequence | Maybe


def wrap(aggregate: Aggregate) -> ir.Value:
    value = ir.Value()
    value.meta["aggregate"] = aggregate
    return value


def unwrap(value: ir.Value) -> Aggregate | None:
    """None for a tensor."""
    found: Aggregate | None = value.meta.get("aggregate")
    return found


def _sizes(op: Scope, tensor: ir.Value) -> list[Dim]:
    tensor.name = f"the sizes in {op.label}"
    return [dims.maximum(dims.simplify(size), 0) for size in op.numbers(tensor)]
