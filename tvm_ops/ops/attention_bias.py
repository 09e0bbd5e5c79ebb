"""All that the standard's Attention adds to its scores, as one tensor that the heads share where they can."""

import math

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.broadcast import broadcast_reader, broadcast_shapes
from tvm_ops.ops.build import all_of, compute, guarded, literal, require_rank, require_shape, select, shape_of
from tvm_ops.ops.registry import DIALECT, Dims, operator


@operator("AttentionBias", domain=DIALECT)
def attention_bias(
    sizes: Dims, mask: Tensor | None = None, lengths: Tensor | None = None, *, behind: int, ahead: int
) -> Tensor:
    """By [batch or 1, heads or 1, query, key]: the mask, and -inf for a key that the query may not see.

    A query sees so many keys `behind` and `ahead` of its own place, or all of them for -1. Queries follow the `past`
    keys, or with `lengths` end where their row's keys do. Keys beyond the mask's last column are not seen.
    """
    batch, queries, keys, past = sizes
    lead: dims.Shape = (1, 1) if lengths is None else (batch, 1)
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", [batch])
    if mask is not None:
        require_rank(mask, "attn_mask", 1, 4)
        lead, covered = broadcast_shapes(lead, shape_of(mask)[:-2]), shape_of(mask)[-1]
        require(covered <= keys, "attn_mask has more columns than there are keys")
        mask_at = broadcast_reader(mask, [*lead, queries, covered], "attn_mask")

    def element(row: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        place = query + (past if lengths is None else lengths(row) - queries)
        seen = [] if lengths is None else [key < lengths(row)]
        seen += [distance <= limit for distance, limit in ((place - key, behind), (key - place, ahead)) if limit >= 0]
        bias = literal(0, "float32")
        if mask is not None:
            given = mask_at(row, head, query, key)
            addend = select(given, bias, -math.inf) if dtype_of(mask) == "bool" else given
            bias = addend if dims.same(covered, keys) else guarded([key < covered], addend, -math.inf)
        return tirx.Select(all_of(seen), bias, literal(-math.inf, "float32"))

    return compute([*lead, queries, keys], element)
