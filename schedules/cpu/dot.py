"""The dot-product step of integer kernels, which is all that an instruction set adds to the shared nests.

A *word* is an int32 that holds neighbours along the reduced axis, the first in its lowest bits. A tile multiplies
words as it does floats: a broadcast word of unsigned bytes by a vector of words of signed ones.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, dtype_of, find_all, is_call
from tvm_ops.ops.build import guarded
from tvm_ops.schedules.cpu.loops import below

_DOT = intrinsics.declare("dot")
_PAIR_DOT = intrinsics.declare("pair_dot")
_WORD = intrinsics.declare("word")
ir.register_op_attr(_PAIR_DOT, "TVectorizable", True)
ir.register_op_attr(_DOT, "TVectorizable", True)


def dot(left: Expr, right: Expr) -> Expr:
    """The sum of the products of two words' values. It must be a term of a sum."""
    return intrinsics.call("int32", _DOT, left, right)


def pair_dot(left: Expr, right: Expr) -> Expr:
    """Like `dot`, for words of two int16 on every CPU."""
    return intrinsics.call("int32", _PAIR_DOT, left, right)


def word_at(place: Expr) -> Expr:
    """The word that starts at the element that `place` reads, aligned or not."""
    return intrinsics.call("int32", _WORD, place)


def as_elements(element: str, count: int, words: Expr) -> Expr:
    """Each word of a vector as `count` elements."""
    return tirx.reinterpret(f"{element}x{count * words.ty.dtype.lanes}", words)


@dataclass(frozen=True)
class Step:
    """How a CPU adds `dot(left, right)` to a sum. Vectors for which it has no instruction take plain arithmetic."""

    depth: int  # The values in a word.
    spare_registers: int  # For the products, where adding them is an instruction of its own.
    # By the number of lanes, a function of vectors of the sums, the left words and the right words.
    instructions: Mapping[int, Callable[[Expr, Expr, Expr], Expr]] = field(default_factory=dict)
    unroll: int = 1  # The steps in a turn of the loop. Few channels make few words, and must still make a loop.
    left_offset: int = 0  # 128 where the instructions take signed bytes on the left too.
    multiplies: int = 1  # The instructions that multiply in a step.

    @property
    def bits(self) -> int:
        return 32 // self.depth

    @property
    def left_type(self) -> str:
        """An array of this type is an array of left words already."""
        return f"uint{self.bits}"

    def words(self, count: Dim) -> Dim:
        return dims.ceil_div(count, self.depth)

    def pack(self, value: Callable[[Dim], Expr], word: Dim, count: Dim) -> Expr:
        """One word of `count` values. Zeros fill up the last."""
        covered = dims.simplify(self.words(count) * self.depth)
        indices = [word * self.depth + position for position in range(self.depth)]
        fields = [self.single(guarded(below(index, count, covered), value(index), 0)) for index in indices]
        return functools.reduce(operator.or_, (each << position * self.bits for position, each in enumerate(fields)))

    def single(self, value: Expr) -> Expr:
        """The word that holds one value."""
        return intrinsics.opaque(value.astype("int32")) & (1 << self.bits) - 1

    def centered(self, left: Expr) -> Expr:
        """A left word as `dot` takes it, with `left_offset` taken from each value."""
        return left ^ int.from_bytes([self.left_offset] * 4, signed=True) if self.left_offset else left

    def uncentered(self, total: Expr, right_sum: Expr) -> Expr:
        """A sum of steps on `centered` words as it would be without the offset, from the sum of the right values."""
        return intrinsics.wrapping(tirx.Add, total, right_sum * self.left_offset)

    def value(self, right: Expr, position: int) -> Expr:
        """One of the values in a right word, or in each of a vector's."""
        return right << _like(32 - (position + 1) * self.bits, right) >> _like(32 - self.bits, right)

    def tap(self, weight: Expr) -> Expr:
        """A weight as `times` takes it."""
        return self.single(weight)

    def times(self, pixel: Expr, tap: Expr) -> Expr:
        """One product, as a term of a sum."""
        return dot(pixel.astype("int32"), tap)

    def add(self, total: Expr, left: Expr, right: Expr) -> Expr:
        return self.instructions.get(total.ty.dtype.lanes, self._portable)(total, left, right)

    def _portable(self, total: Expr, left: Expr, right: Expr) -> Expr:
        is_signed = self.left_offset or self.bits > 8
        for position in range(self.depth):
            unsigned = left >> _like(position * self.bits, left) & _like(0xFF, left)
            total += (self.value(left, position) if is_signed else unsigned) * self.value(right, position)
        return total


def lower_dots(body: tirx.Stmt, step: Step, pair_step: Step) -> tirx.Stmt:
    """Turn `dot` and `pair_dot` into code, once loops are vectors."""

    def lower_sum(node: Expr) -> Expr:
        total, term = (node.b, node.a) if _is_dot(node.a) else (node.a, node.b)
        return (step if is_call(term, _DOT) else pair_step).add(total, *term.args) if _is_dot(term) else node

    body = tvm_ffi.structural_map(body, (tirx.For, _keep_rolled))
    return tvm_ffi.structural_map(body, (tirx.Add, lower_sum))


def _is_dot(value: Expr) -> bool:
    return is_call(value, _DOT) or is_call(value, _PAIR_DOT)


def _like(number: int, words: Expr) -> Expr:
    return tirx.const(number, "int32").astype(dtype_of(words))


def _keep_rolled(loop: tirx.For) -> tirx.For:
    """Hide the count of a loop over steps from LLVM.

    It would unroll a short one and then finish one sum after another, each step waiting for the one before.
    """
    if loop.kind != tirx.ForKind.SERIAL or not isinstance(loop.extent, tirx.IntImm):
        return loop
    has_steps = any(map(_is_dot, find_all(loop.body, ir.Call)))
    if not has_steps or any(inner.kind == tirx.ForKind.SERIAL for inner in find_all(loop.body, tirx.For)):
        return loop
    count = tirx.call_llvm_pure_intrin("float64", "llvm.arithmetic.fence", loop.extent.astype("float64"))
    extent = tirx.Max(count.astype("int64"), dims.as_expr(1))
    return tirx.For(loop.loop_var, loop.min, extent, loop.kind, loop.body)


def lower_words(body: tirx.Stmt) -> tirx.Stmt:
    return tvm_ffi.structural_map(body, (ir.Call, _lower_word))


def _lower_word(call: Any) -> Expr:
    if call.op.name != _WORD:
        return call
    place = call.args[0]
    (index,), count = place.indices, 32 // place.ty.dtype.bits
    return tirx.reinterpret("int32", place.source[tirx.Ramp(index, dims.as_expr(1), count)])
