"""onnxruntime's attention operators, written with the standard's."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import require, require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import number_like, reshape
from tvm_ops.graph.composites.attention import grouped, in_heads, merged
from tvm_ops.graph.composites.microsoft import MICROSOFT, counting, plus, refuse, require_sizes, shape_of_rank
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Dims, Pattern, operator

_INT64 = ir.DataType.INT64


def _padding_bias(op: Builder, mask: ir.Value, q: ir.Value, keys: Dim, penalty: float) -> ir.Value:
    """The mask has a flag for each key, or for each query and key, or each batch's end and then perhaps its start."""
    batch, _, queries, _ = values.info(q).shape
    shape = shape_of_rank(mask, "the mask", 1, 2, 3)
    if len(shape) > 1:
        require_sizes(mask, "the mask", [batch, *[queries] * (len(shape) == 3), keys])
        is_seen = op("Greater", op("Unsqueeze", mask, [1] if len(shape) == 3 else [1, 2]), number_like(0, mask))
    else:
        sides = 2 if dims.same(shape[0], 2 * batch) else 1
        require_equal(shape[0], sides * batch, "the length of the mask and the batch size differ")
        bounds = reshape(op, op("Cast", mask, to=_INT64), [sides, batch, 1, 1, 1])
        is_seen = op("Less", counting(op, keys), op("Gather", bounds, np.int64(0)))
        if sides == 2:
            is_seen = op("And", is_seen, op("GreaterOrEqual", counting(op, keys), op("Gather", bounds, np.int64(1))))
    return op("Where", is_seen, number_like(0, q), number_like(penalty, q))


def _attend(
    op: Builder,
    projections: Sequence[ir.Value],
    past: Sequence[ir.Value | None],
    mask: ir.Value | None,
    bias: ir.Value | None,
    *,
    heads: int,
    scale: float,
    penalty: float,
    is_causal: int,
) -> list[ir.Value]:
    """The result, and all the keys and values so far."""
    q, k, v = (in_heads(op, x, heads) for x in projections)
    (batch, _, queries, depth), new_keys = values.info(q).shape, values.info(k).shape[2]
    if (past[0] is None) != (past[1] is None):
        raise Error("past_key and past_value go together")
    if not scale and not isinstance(depth, int):
        raise Error("the scale depends on the size of a head, which is open; fix it")
    k, v = (new if old is None else op("Concat", old, new, axis=2) for old, new in zip(past, (k, v)))
    keys = values.info(k).shape[2]
    if bias is not None:
        require_equal(shape_of_rank(bias, "attention_bias", 4)[3], keys, "attention_bias and the keys differ in length")
    if mask is not None:
        bias = plus(op, _padding_bias(op, mask, q, keys, penalty), bias)
    if is_causal:
        # A lone query sees all keys, even with no past to tell where it stands.
        sizes = [batch, queries, keys, dims.choose(queries == 1, keys, keys - new_keys)]
        bias = op(f"{DIALECT}.AttentionBias", sizes, bias, behind=-1, ahead=0)
    return [merged(op, grouped(op, q, k, v, bias, scale or max(depth, 1) ** -0.5, may_see_nothing=False)), k, v]


@operator("Attention", Pattern.COMPOSITE, domain=MICROSOFT)
def attention(
    op: Builder,
    x: ir.Value,
    weights: ir.Value,
    bias: ir.Value | None = None,
    mask_index: ir.Value | None = None,
    past: ir.Value | None = None,
    attention_bias: ir.Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int,
) -> list[ir.Value]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    shape_of_rank(x, "the input", 3)
    widths = list(qkv_hidden_sizes) or [shape_of_rank(weights, "the weights", 2)[1] // 3] * 3
    y, *present = _attend(
        op,
        op("Split", plus(op, op("MatMul", x, weights), bias), widths, outputs=3, axis=2),
        [None if past is None else op("Gather", past, np.int64(index)) for index in range(2)],
        mask_index,
        attention_bias,
        heads=num_heads,
        scale=scale,
        penalty=mask_filter_value,
        is_causal=unidirectional,
    )
    return [y, op("Concat", *(op("Unsqueeze", each, [0]) for each in present), axis=0)] if outputs > 1 else [y]


@operator("MultiHeadAttention", Pattern.COMPOSITE, domain=MICROSOFT)
def multi_head_attention(
    op: Builder,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    bias: ir.Value | None = None,
    key_padding_mask: ir.Value | None = None,
    attention_bias: ir.Value | None = None,
    past_key: ir.Value | None = None,
    past_value: ir.Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[ir.Value]:
    projections, width = [query, key, value], shape_of_rank(query, "the query", 3)[2]
    if bias is not None:
        biases = op("Split", bias, [width, width, values.info(bias).size - 2 * width], outputs=3)
        # Keys and values that are in heads already come from a cache, and have had their bias.
        projections = [x if values.info(x).rank == 4 else op("Add", x, own) for x, own in zip(projections, biases)]
    return _attend(
        op,
        projections,
        [past_key, past_value],
        key_padding_mask,
        attention_bias,
        heads=num_heads,
        scale=scale,
        penalty=mask_filter_value,
        is_causal=unidirectional,
    )


def _positions_from(op: Builder, starts: ir.Value, batch: Dim, length: Dim) -> ir.Value:
    """By [batch, position]."""
    return op("Expand", op("Add", op("Reshape", starts, [-1, 1]), counting(op, length)), [batch, length])


@operator("RotaryEmbedding", Pattern.COMPOSITE, domain=MICROSOFT)
def rotary_embedding(
    op: Builder,
    x: ir.Value,
    position_ids: ir.Value,
    cos_cache: ir.Value,
    sin_cache: ir.Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> ir.Value:
    refuse(scale=scale != 1, is_packed_batching=is_packed_batching)
    shape, half = shape_of_rank(x, "the input", 3, 4), shape_of_rank(cos_cache, "cos_cache", 2)[1]
    if len(shape) == 3 and not rotary_embedding_dim:
        num_heads = dims.simplify(shape[2] // dims.maximum(2 * half, 1))
        if not isinstance(num_heads, int):
            raise Error("the number of heads depends on open dimensions; fix those of the input and of cos_cache")
    if len(shape_of_rank(position_ids, "position_ids", 0, 1, 2)) < 2:
        position_ids = _positions_from(op, op("Reshape", position_ids, [1]), shape[0], shape[-2])
    options = {"interleaved": interleaved, "num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return op("RotaryEmbedding", x, cos_cache, sin_cache, position_ids, outputs=None, **options)


def _cached(op: Builder, past: ir.Value | None, new: ir.Value, starts: ir.Value, total: Dim) -> ir.Value:
    """The cache keeps its length if that is enough, since it may be a buffer of the greatest length."""
    if past is None:
        require_equal(values.info(new).shape[2], total, "with no past, the query and the total differ in length")
        return new
    missing = dims.maximum(total - shape_of_rank(past, "the past", 4)[2], 0)
    return op("TensorScatter", op("Pad", past, [0, missing], None, [2]), new, starts, axis=2)


@operator("GroupQueryAttention", Pattern.COMPOSITE, domain=MICROSOFT)
def group_query_attention(
    op: Builder,
    query: ir.Value,
    key: ir.Value | None,
    value: ir.Value | None,
    past_key: ir.Value | None,
    past_value: ir.Value | None,
    seqlens_k: ir.Value,
    total_sequence_length: Dims,
    cos_cache: ir.Value | None = None,
    sin_cache: ir.Value | None = None,
    position_ids: ir.Value | None = None,
    attention_bias: ir.Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    causal: int = 1,
) -> list[ir.Value]:
    refuse(smooth_softmax=smooth_softmax == 1, qk_output=qk_output, **{"causal=0": not causal})
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise Error("key goes with value, and past_key with past_value")
    if len(total_sequence_length) != 1 or min(num_heads, kv_num_heads) < 1:
        raise Error("total_sequence_length must be one number, and the numbers of heads must be positive")
    (total,), (batch, length, width) = total_sequence_length, shape_of_rank(query, "the query", 3)
    require(total >= length, "total_sequence_length is less than the length of the query")
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = op("Split", query, [width // sum(counts) * n for n in counts], outputs=3, axis=2)
    q, k, v = (in_heads(op, x, count) for x, count in zip((query, key, value), counts))

    # The first prompt starts at 0, and may be padded at its end. Later steps end where seqlens_k says.
    ends = op("Add", op("Cast", op("Reshape", seqlens_k, [batch]), to=_INT64), np.int64(1))
    starts = op("Mul", op("Sub", ends, [length]), [dims.choose(total == length, 0, 1)])
    positions = _positions_from(op, starts, batch, length)
    if do_rotary:
        if cos_cache is None or not isinstance(half := shape_of_rank(cos_cache, "cos_cache", 2)[1], int):
            raise Error("do_rotary needs cos_cache and sin_cache, of a fixed width")
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * half}
        tables = cos_cache, sin_cache, position_ids or positions
        q, k = (op("RotaryEmbedding", x, *tables, outputs=None, **options) for x in (q, k))
    present = [_cached(op, past, new, starts, total) for past, new in ((past_key, k), (past_value, v))]

    distance = op("Sub", op("Unsqueeze", positions, [1, 3]), counting(op, total))
    is_seen = op("GreaterOrEqual", distance, np.int64(0))
    if local_window_size >= 0:
        is_seen = op("And", is_seen, op("Less", distance, np.int64(local_window_size)))
    bias = op("Where", is_seen, attention_bias or number_like(0, q), number_like(-np.inf, q))
    used = (op("Slice", each, [0], [total], [2]) for each in present)
    return [merged(op, op("Attention", q, *used, bias, scale=scale or None, softcap=softcap)), *present]
