"""Operators on whole matrices, other than products."""

from collections.abc import Sequence

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast, is_nan, math
from tvm_ops.expr.requirements import require_equal
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import compute, element_type, literal, require_rank, scalar, select, shape_of, typed
from tvm_ops.ops.cast import dtype_named
from tvm_ops.ops.registry import DIALECT, operator
from tvm_ops.ops.sequential import Array, Variable, bind, loop, loops, sequential, tasks, when, working


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank(x, "the input", 2, 2)
    name = element_type(x) if dtype is None else dtype_named(dtype)
    return typed(
        compute(shape_of(x), lambda i, j: cast(tirx.EQ(j - i, dims.as_expr(k)), dtypes.arithmetic(name))), name
    )


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require_rank(x, "the input", 2)
    shape = shape_of(x)
    # Beyond the matrix all offsets mean the same, and a huge one would overflow where the simplifier moves it.
    reach = dims.as_expr(shape[-2] + shape[-1])
    offset = dims.as_expr(0) if k is None else tirx.max(tirx.min(scalar(k, "k"), reach), -reach)

    def element(*i: Expr) -> Expr:
        diagonal = i[-1] - i[-2]
        return select(diagonal >= offset if upper else diagonal <= offset, x(*i), 0)

    return compute(shape, element)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    """By Gaussian elimination with partial pivoting, in float64 so that no partial product overflows."""
    require_rank(x, "X", 2)
    *batch, rows, columns = shape_of(x)
    size = require_equal(rows, columns, "the matrices are not square; their sizes are")

    def swap_in_pivot(matrix: Array, step: Expr, product: Variable) -> None:
        best = Variable(step)
        with loop(size, step + 1) as row:
            candidate = bind(math("fabs", matrix[row, step]))
            with when(tirx.any(candidate > math("fabs", matrix[best.value, step]), is_nan(candidate))):
                best.value = row
        chosen = bind(best.value)
        with when(chosen != step):
            product.value *= -1
            with loop(size, step) as column:
                held = bind(matrix[step, column])
                matrix[step, column] = matrix[chosen, column]
                matrix[chosen, column] = held

    def fill(y: Array) -> None:
        with tasks([dims.product(batch)]) as (index,):
            matrix, product = working([size, size], "float64"), Variable(literal(1, "float64"))
            with loops([size, size]) as place:
                matrix[place] = cast(x(*map(dims.as_expr, dims.unravel(index, batch)), *place), "float64")
            with loop(size) as step:
                swap_in_pivot(matrix, step, product)
                pivot = bind(matrix[step, step])
                product.value *= pivot
                with when(pivot != 0), loop(size, step + 1) as row:
                    factor = bind(matrix[row, step] / pivot)
                    with loop(size, step + 1) as column:
                        matrix[row, column] -= factor * matrix[step, column]
            y[index] = product.value

    (flat,) = sequential(fill, ([dims.product(batch)], "float64"))
    return compute(batch, lambda *i: cast(flat(dims.as_expr(dims.ravel(i, batch))), dtype_of(x)))


@operator("Diagonal", domain=DIALECT)
def diagonal(x: Tensor, *, places: Sequence[int]) -> Tensor:
    """Axis `n` of `x` runs along axis `places[n]` of the result."""
    sizes: dict[int, Dim] = {}
    for place, size in zip(places, shape_of(x)):
        sizes[place] = require_equal(sizes.get(place, size), size, "the sizes along a diagonal differ")
    return compute([sizes[place] for place in sorted(sizes)], lambda *i: x(*(i[place] for place in places)))
