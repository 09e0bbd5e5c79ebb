"""Weights of a few bits, several to a byte with the first at its low end."""

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.expr.intrinsics import cast
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import compute, like, shape_of
from tvm_ops.ops.matmul import matmul
from tvm_ops.ops.registry import DIALECT, operator


def code_at(word: Expr, place: Expr, bits: int) -> Expr:
    return tirx.bitwise_and(word >> like(place * bits, word), like((1 << bits) - 1, word))


@operator("Unpack", domain=DIALECT)
def unpack(x: Tensor, *, bits: int) -> Tensor:
    *rows, length = shape_of(x)
    each = 8 // bits
    return compute([*rows, length * each], lambda *i: code_at(x(*i[:-1], i[-1] // each), i[-1] % each, bits))


@operator("PackedMatMul", domain=DIALECT)
def packed_matmul(a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, *, bits: int) -> Tensor:
    """`a` times `(codes - zeros) * scales`, which are by [column, block] and, for `codes`, by byte."""
    if not dtypes.is_float(dtype_of(a)) or dtype_of(scales) != dtype_of(a):
        raise Error(f"A and the scales must be floats of one type, and are of {dtype_of(a)} and {dtype_of(scales)}")
    unpacked = unpack(codes, bits=bits)
    columns, blocks, size = shape_of(unpacked)

    def weight(k: Expr, column: Expr) -> Expr:
        code, zero = unpacked(column, k // size, k % size), zeros(column, k // size)
        return (cast(code, dtype_of(a)) - cast(zero, dtype_of(a))) * scales(column, k // size)

    return matmul(a, compute([blocks * size, columns], weight))
