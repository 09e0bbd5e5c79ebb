"""Attention, as one operator that the graph passes recognise."""

from tvm_ops.expr.intrinsics import is_nan
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.broadcast import broadcast_reader, elementwise
from tvm_ops.ops.build import compute, kept, like, named, select, shape_of
from tvm_ops.ops.matmul import matmul
from tvm_ops.ops.normalization import softmax
from tvm_ops.ops.registry import DIALECT, operator


@operator("Attention", domain=DIALECT)
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    keep: Tensor | None = None,
    *,
    scale: float,
    fill: float = 0.0,
    zero_nan: int = 0,
) -> Tensor:
    """`softmax(where(keep, queries @ keys * scale, fill) + mask) @ values`, where `keys` has a column for each key.

    With `zero_nan`, weights that are NaN, as those of a fully masked query are, count as 0.
    """
    products = named(matmul(queries, keys), "products")
    shape = shape_of(products)
    is_kept = None if keep is None else broadcast_reader(keep, shape, "the mask")
    addend = None if mask is None else broadcast_reader(mask, shape, "the mask")

    def score(*i: Expr) -> Expr:
        value = products(*i) * like(scale, products)
        value = value if is_kept is None else select(is_kept(*i), value, fill)
        return value if addend is None else value + addend(*i)

    weights = softmax(compute(shape, score, "scores"), [len(shape) - 1])
    if zero_nan:
        weights = elementwise(lambda weight: select(is_nan(weight), 0, weight), weights)
    return matmul(kept(weights), values)
