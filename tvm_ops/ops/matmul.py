"""Matrix products."""

from tvm_ops.expr.requirements import require_equal
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.broadcast import broadcast_indices, broadcast_reader, broadcast_shapes
from tvm_ops.ops.build import at, compute, like, require_rank, shape_of
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.registry import operator
from tvm_ops.ops.shape import permuted


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    require_rank(a, "A", 1)
    require_rank(b, "B", 1)
    left, right = shape_of(a), shape_of(b)
    # A vector has no rows, or no columns, and the product then has none either.
    rows, columns = left[-2:-1], right[-1:] if b.ndim > 1 else ()
    depth = require_equal(left[-1], right[-min(b.ndim, 2)], "the columns of A and the rows of B differ")
    batch = broadcast_shapes(left[:-2], right[:-2])

    def element(*i: Expr) -> Expr:
        outer, row, column = i[: len(batch)], i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        in_a, in_b = (broadcast_indices(shape[:-2], outer, batch) for shape in (left, right))
        return over(SUM, [depth], lambda k: at(a, *in_a, *row, k) * at(b, *in_b, k, *column))

    return compute([*batch, *rows, *columns], element)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(a, "A", 2, 2)
    require_rank(b, "B", 2, 2)
    product = matmul(permuted(a, [1, 0]) if transA else a, permuted(b, [1, 0]) if transB else b)
    shape = shape_of(product)
    if c is None:
        return compute(shape, lambda *i: _scaled(product(*i), alpha))
    addend = broadcast_reader(c, shape, "C")
    return compute(shape, lambda *i: _scaled(product(*i), alpha) + _scaled(addend(*i), beta))


def _scaled(value: Expr, factor: float) -> Expr:
    """Integers are scaled as floats, since the factor may be a fraction."""
    if factor == 1 or "float" in str(value.ty):
        return value * like(factor, value)
    return (value.astype("float64") * factor).astype(value.ty)
