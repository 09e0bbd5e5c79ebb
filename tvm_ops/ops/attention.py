"""Attention, as one operator that the graph passes recognise."""

from tvm_ops.expr.intrinsics import is_nan
from tvm_ops.expr.walk import Tensor
from tvm_ops.ops.broadcast import elementwise
from tvm_ops.ops.build import kept, like, named, select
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
    scores = elementwise(lambda score: score * like(scale, score), named(matmul(queries, keys), "products"))
    if keep is not None:
        scores = elementwise(lambda wanted, score: select(wanted, score, fill), keep, scores)
    if mask is not None:
        scores = elementwise(lambda score, addend: score + addend, scores, mask)
    weights = softmax(named(scores, "scores"), [scores.ndim - 1])
    if zero_nan:
        weights = elementwise(lambda weight: select(is_nan(weight), 0, weight), weights)
    return matmul(kept(weights), values)
