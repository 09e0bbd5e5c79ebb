"""Matrix products."""

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.intrinsics import cast, checked
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import broadcast_indices, broadcast_reader, broadcast_shapes, elementwise
from tvm_ops.ops.build import at, compute, kept, like, literal, require_rank, require_shape, shape_of, typed
from tvm_ops.ops.reducers import SUM, over
from tvm_ops.ops.registry import DIALECT, operator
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


@operator("WideMatMul", domain=DIALECT)
def wide_matmul(a: Tensor, b: Tensor) -> Tensor:
    """A product whose sums stay in the type that they are accumulated in. Its operands may differ in width."""
    return typed(matmul(a, b), dtype_of(a))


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
    require_rank(a, "A", 1)
    require_rank(b, "B", 2, 2)
    product = matmul(_swapped(a) if transA else a, _swapped(b) if transB else b)
    shape = shape_of(product)
    if c is None or beta == 0:
        return compute(shape, lambda *i: _scaled(product(*i), alpha))
    addend = broadcast_reader(c, shape, "C")
    return compute(shape, lambda *i: _scaled(product(*i), alpha) + _scaled(addend(*i), beta))


@operator("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """Reads each group's matrix where it lies. The standard's definition would copy it for each row."""
    require_rank(weights, "weights", 3, 3)
    require_rank(group_indices, "group_indices", 2, 2)
    matrices = _swapped(weights) if transB else weights
    (groups, depth, columns), (rows, choices) = shape_of(matrices), shape_of(group_indices)
    require_shape(x, "the input", [rows, depth])
    require(tirx.any(dims.as_expr(groups) > 0, dims.as_expr(rows * choices) == 0), "there is no group to choose")

    def valid(index: Expr) -> Expr:
        return checked(tirx.all(index >= 0, index < groups), index, "a group's index is out of range")

    group = kept(elementwise(lambda index: valid(index.astype("int64")), group_indices))
    shape = [rows, choices, columns]
    product = compute(shape, lambda m, s, n: over(SUM, [depth], lambda k: x(m, k) * matrices(group(m, s), k, n)))
    if bias is None:
        return product
    require_shape(bias, "the bias", [groups, columns])
    return compute(shape, lambda m, s, n: product(m, s, n) + bias(group(m, s), n))


def _swapped(x: Tensor) -> Tensor:
    axes = list(range(x.ndim))
    return permuted(x, axes[:-2] + axes[-2:][::-1])


def _scaled(value: Expr, factor: float) -> Expr:
    """Integers are scaled as floats, since the factor may be a fraction."""
    if factor == 1 or dtypes.is_float(dtype_of(value)):
        return value * like(factor, value)
    return cast(value.astype("float64") * literal(factor, "float64"), dtype_of(value))
