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
_WORD = intrinsics.declare("word")
ir.register_op_attr(_DOT, "TVectorizable", True)


def dot(left: Expr, right: Expr) -> Expr:
    """The sum of the products of two words' values. It must be a term of a sum."""
    return intrinsics.call("int32", _DOT, left, right)


def word_at(place: Expr) -> Expr:
    """The word that starts at the element that `place` reads, aligned or not."""
    return intrinsics.call("int32", _WORD, place)


@dataclass(frozen=True)
class Step:
    """How a CPU adds `dot(left, right)` to a sum. Vectors for which it has no instruction take plain arithmetic."""

    depth: int  # The values in a word.
    spare_registers: int  # For the products, where adding them is an instruction of its own.
    # By the number of lanes, a function of vectors of the sums, the left words and the right words.
    instructions: Mapping[int, Callable[[Expr, Expr, Expr], Expr]] = field(default_factory=dict)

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

    def lower(self, body: tirx.Stmt) -> tirx.Stmt:
        """Turn the markers into code, once loops are vectors."""

        def lower_sum(node: Expr) -> Expr:
            total, term = (node.b, node.a) if is_call(node.a, _DOT) else (node.a, node.b)
            if not is_call(term, _DOT):
                return node
            return self.instructions.get(node.ty.dtype.lanes, self._portable)(total, *term.args)

        body = tvm_ffi.structural_map(body, (tirx.For, _keep_rolled))
        return tvm_ffi.structural_map(body, [(tirx.Add, lower_sum), (ir.Call, _lower_word)])

    def _portable(self, total: Expr, left: Expr, right: Expr) -> Expr:
        def constant(number: int) -> Expr:
            return tirx.const(number, "int32").astype(dtype_of(total))

        for shift in range(0, 32, self.bits):
            unsigned = left >> constant(shift) & constant(0xFF)
            signed = right << constant(24 - shift) >> constant(24)
            total += unsigned * signed
        return total


# Two values to a word leave fewer to take apart, and to hold in registers, than four would.
PORTABLE = Step(depth=2, spare_registers=3)


def _keep_rolled(loop: tirx.For) -> tirx.For:
    """Hide the count of a loop over steps from LLVM.

    It would unroll a short one and then finish one sum after another, each step waiting for the one before.
    """
    if loop.kind != tirx.ForKind.SERIAL or not isinstance(loop.extent, tirx.IntImm):
        return loop
    has_steps = any(call.op.name == _DOT for call in find_all(loop.body, ir.Call))
    if not has_steps or any(inner.kind == tirx.ForKind.SERIAL for inner in find_all(loop.body, tirx.For)):
        return loop
    count = tirx.call_llvm_pure_intrin("float64", "llvm.arithmetic.fence", loop.extent.astype("float64"))
    extent = tirx.Max(count.astype("int64"), dims.as_expr(1))
    return tirx.For(loop.loop_var, loop.min, extent, loop.kind, loop.body)


def _lower_word(call: Any) -> Expr:
    if call.op.name != _WORD:
        return call
    place = call.args[0]
    (index,), count = place.indices, 32 // place.ty.dtype.bits
    return tirx.reinterpret("int32", place.source[tirx.Ramp(index, dims.as_expr(1), count)])
