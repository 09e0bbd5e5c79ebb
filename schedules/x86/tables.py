"""Looking bytes up in a table that four registers of AVX-512 hold. Elsewhere each lane is loaded by itself."""

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr, Var

LANES = 16
_VECTOR_BYTES = 4 * LANES


def look_up(table: Var, indices: Expr) -> Expr:
    """Two permutations find the int32 that holds each entry, which is then shifted down."""
    count = indices.ty.dtype.lanes
    starts = range(0, 256, _VECTOR_BYTES)
    quarters = [table[tirx.Ramp(dims.as_expr(start), dims.as_expr(1), _VECTOR_BYTES)] for start in starts]
    a, b, c, d = (tirx.reinterpret(f"int32x{LANES}", each) for each in quarters)

    def constant(number: int) -> Expr:
        return tirx.Broadcast(tirx.const(number, "int32"), LANES)

    def entries(first: int) -> Expr:
        index = tirx.Shuffle([indices], list(range(first, first + LANES))).astype(f"int32x{LANES}")
        low, high = (
            tirx.call_llvm_pure_intrin(f"int32x{LANES}", "llvm.x86.avx512.vpermi2var.d.512", x, index >> constant(2), y)
            for x, y in ((a, b), (c, d))
        )
        word = tirx.Select(index < constant(128), low, high)
        turned = tirx.call_llvm_pure_intrin(f"int32x{LANES}", "llvm.fshr", word, word, index << constant(3))
        return turned.astype(f"uint8x{LANES}")

    return tirx.Shuffle([*map(entries, range(0, count, LANES))], list(range(count)))
