"""The standard's Attention on the fused kernel. Forms that the kernel lacks are left to the standard's definition."""

import math

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern, operator


@operator("Attention", Pattern.COMPOSITE)
def attention(
    op: Builder,
    queries: ir.Value,
    keys: ir.Value,
    value_rows: ir.Value,
    attn_mask: ir.Value | None = None,
    past_key: ir.Value | None = None,
    past_value: ir.Value | None = None,
    nonpad_kv_seqlen: ir.Value | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0,
    softmax_precision: int = ir.DataType.FLOAT,
    qk_matmul_output_mode: int = 0,
    outputs: int,
) -> list[ir.Value] | None:
    if (past_key is None) != (past_value is None) or (past_key is not None and nonpad_kv_seqlen is not None):
        raise Error("past_key and past_value go together, and neither goes with nonpad_kv_seqlen")
    if min(left_window_size, right_window_size) < -1:
        raise Error("a window's size must be -1 or more")
    types = {values.info(x).dtype for x in (queries, value_rows, attn_mask) if x is not None} - {"bool"}
    if (
        len(types) > 1
        or types.isdisjoint(dtypes.AS_FLOAT32)
        or softcap
        or softmax_precision != ir.DataType.FLOAT
        or outputs > 3
    ):
        return None
    q, k, v = (
        in_heads(op, queries, q_num_heads),
        in_heads(op, keys, kv_num_heads),
        in_heads(op, value_rows, kv_num_heads),
    )
    batch, _, length, depth = values.info(q).shape
    if scale is None and not isinstance(depth, int):
        return None
    if past_key is not None:
        k, v = op("Concat", past_key, k, axis=2), op("Concat", past_value, v, axis=2)
    bias, ahead = None, 0 if is_causal else right_window_size
    if attn_mask is not None or nonpad_kv_seqlen is not None or max(left_window_size, ahead) >= 0:
        sizes = [batch, length, values.info(k).shape[2], 0 if past_key is None else values.info(past_key).shape[2]]
        bias = op(f"{DIALECT}.AttentionBias", sizes, attn_mask, nonpad_kv_seqlen, behind=left_window_size, ahead=ahead)
    may_see_nothing = attn_mask is not None or nonpad_kv_seqlen is not None or left_window_size >= 0
    y = grouped(op, q, k, v, bias, 1 / math.sqrt(max(depth, 1)) if scale is None else scale, may_see_nothing)
    if values.info(queries).rank == 3:
        y = merged(op, y)
    return [y, op("Identity", k), op("Identity", v)]


def in_heads(op: Builder, x: ir.Value, count: int | None) -> ir.Value:
    """By [batch, head, position, feature]."""
    shape = values.info(x).shape
    if len(shape) == 4:
        return x
    if len(shape) != 3 or count is None or count < 1:
        raise Error("Q, K and V must have rank 4, or rank 3 with a positive number of heads")
    split = reshape(op, x, [*shape[:2], count, shape[2] // count])
    return op("Transpose", split, perm=[0, 2, 1, 3])


def merged(op: Builder, x: ir.Value) -> ir.Value:
    """The inverse of `in_heads`."""
    batch, heads, length, width = values.info(x).shape
    return reshape(op, op("Transpose", x, perm=[0, 2, 1, 3]), [batch, length, heads * width])


def grouped(
    op: Builder, q: ir.Value, k: ir.Value, v: ir.Value, bias: ir.Value | None, scale: float, may_see_nothing: bool
) -> ir.Value:
    """Heads that share keys and values get an axis of their own, along which those broadcast without a copy."""
    heads = values.info(q).shape[1]
    groups = require_equal(values.info(k).shape[1], values.info(v).shape[1], "the heads of K and V differ")
    require(heads % dims.maximum(groups, 1) == 0, "the heads of Q are no multiple of those of K")

    def in_groups(x: ir.Value) -> ir.Value:
        batch, own, *matrix = values.info(x).shape
        outer = dims.minimum(own, groups)
        return reshape(op, x, [batch, outer, own // dims.maximum(outer, 1), *matrix])

    columns = op("Transpose", in_groups(k), perm=[0, 1, 2, 4, 3])
    bias = None if bias is None else in_groups(bias)
    y = op(f"{DIALECT}.Attention", in_groups(q), columns, in_groups(v), bias, scale=float(scale))
    if may_see_nothing:
        is_blind = op("Equal", op("ReduceMax", bias, [4]), np.array(-np.inf, values.info(bias).dtype))
        y = op("Where", is_blind, np.zeros((), values.info(y).dtype), y)
    batch, _, _, *matrix = values.info(y).shape
    return reshape(op, y, [batch, heads, *matrix])
