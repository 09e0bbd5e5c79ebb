"""A binary heap in statements, which is what selects and sorts in O(n log k) with no recursion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvm_ops.expr import dtypes, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, dtype_of
from tvm_ops.ops.build import like, select
from tvm_ops.ops.sequential import Variable, bind, loop, repeat_while, when, working


def ordinal(value: Expr) -> Expr:
    """An int64 that orders as the value does. NaN comes after infinity, and the two zeros are equal."""
    dtype = dtype_of(value)
    if dtype == "uint64":
        return tirx.reinterpret("int64", value) ^ tirx.const(np.iinfo("int64").min, "int64")
    if not dtypes.is_float(dtype):
        return value.astype("int64")
    bits = tirx.reinterpret(dtype.replace("float", "int"), value)
    largest = like(np.iinfo(dtype_of(bits)).max, bits)
    magnitude = bits & largest
    return select(intrinsics.is_nan(value), largest, select(bits < 0, -magnitude, magnitude)).astype("int64")


class Entry(NamedTuple):
    key: Expr
    position: Expr


def is_before(a: Entry, b: Entry) -> Expr:
    """Ascending keys, and for equal ones ascending positions."""
    return tirx.any(a.key < b.key, tirx.all(a.key == b.key, a.position < b.position))


class Heap:
    """Its top is the entry that `is_above` all others. That function may emit statements."""

    def __init__(self, capacity: Dim, is_above: Callable[[Entry, Entry], Expr] = is_before) -> None:
        self._keys, self._positions = working([capacity], "int64"), working([capacity], "int64")
        self._is_above = is_above
        self._size = Variable(0)

    @property
    def size(self) -> Expr:
        return self._size.value

    @property
    def top(self) -> Entry:
        return self._get(0)

    def append(self, entry: Entry) -> None:
        """Add an entry out of order. Call `arrange` after the last."""
        self._put(self.size, entry)
        self._size.value += 1

    def arrange(self) -> None:
        parents = bind(self.size >> 1)
        with loop(parents) as done:
            self._sink(self._get(parents - 1 - done), parents - 1 - done)

    def replace_top(self, entry: Entry) -> None:
        self._sink(entry, 0)

    def pop(self) -> Entry:
        top = self.top
        self._size.value -= 1
        self.replace_top(self._get(self.size))
        return top

    def _get(self, slot: Dim) -> Entry:
        return Entry(bind(self._keys[slot]), bind(self._positions[slot]))

    def _put(self, slot: Dim, entry: Entry) -> None:
        self._keys[slot], self._positions[slot] = entry

    def _sink(self, entry: Entry, start: Dim) -> None:
        """Put an entry at `start` or below it, moving up those that it passes."""
        size, hole, child = bind(self.size), Variable(start), Variable(2 * start + 1)
        with repeat_while(child.value < size):
            left = bind(child.value)
            right = bind(tirx.min(left + 1, size - 1))
            higher = bind(select(self._is_above(self._get(right), self._get(left)), right, left))
            rising = self._get(higher)
            child.value = size
            with when(self._is_above(rising, entry)):
                self._put(hole.value, rising)
                hole.value, child.value = higher, 2 * higher + 1
        self._put(hole.value, entry)
