"""The fused operators that onnxruntime's optimizers write, taken apart. Fusion here puts them together again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.requirements import require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import number_like
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import one_of
from tvm_ops.ops.registry import DIALECT, Pattern, operator

MICROSOFT = "com.microsoft"

# Each activation's attributes, in the order in which a fused operator lists their values.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def shape_of_rank(x: ir.Value, name: str, *ranks: int) -> Shape:
    if (rank := values.info(x).rank) not in ranks:
        raise Error(f"{name} has rank {rank}, and must have rank {' or '.join(map(str, ranks))}")
    return values.info(x).shape


def require_sizes(x: ir.Value, name: str, shape: Sequence[Dim]) -> None:
    for size, wanted in zip(shape_of_rank(x, name, len(shape)), shape):
        require_equal(size, wanted, f"the size of {name} and the size that it must have differ")


def refuse(**features: object) -> None:
    """Refuse the inputs that are present and the attributes that are set."""
    for name, value in features.items():
        if isinstance(value, ir.Value) or value:
            raise Error(f"its {name} is not supported; export the model without it")


def plus(op: Builder, x: ir.Value, *addends: ir.Value | None) -> ir.Value:
    for addend in addends:
        x = x if addend is None else op("Add", x, addend)
    return x


@operator("Gelu", Pattern.COMPOSITE, domain=MICROSOFT)
def gelu(op: Builder, x: ir.Value) -> ir.Value:
    return op("Gelu", x)


@operator("BiasGelu", Pattern.COMPOSITE, domain=MICROSOFT)
def bias_gelu(op: Builder, x: ir.Value, bias: ir.Value) -> ir.Value:
    return op("Gelu", plus(op, x, bias))


@operator("FastGelu", Pattern.COMPOSITE, domain=MICROSOFT)
def fast_gelu(op: Builder, x: ir.Value, bias: ir.Value | None = None) -> ir.Value:
    return op("Gelu", plus(op, x, bias), approximate="tanh")


@operator("QuickGelu", Pattern.COMPOSITE, domain=MICROSOFT)
def quick_gelu(op: Builder, x: ir.Value, *, alpha: float = 1.702) -> ir.Value:
    return op("Swish", x, alpha=alpha)


@operator("FusedMatMul", Pattern.COMPOSITE, domain=MICROSOFT)
def fused_matmul(
    op: Builder,
    a: ir.Value,
    b: ir.Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> ir.Value:
    def arranged(x: ir.Value, is_transposed: int, has_rows_first: int) -> ir.Value:
        order = list(range(values.info(x).rank))
        if len(order) < 2:
            return x
        *batch, rows, columns = [*order[1:-1], 0, order[-1]] if has_rows_first else order
        return op("Transpose", x, perm=[*batch, columns, rows] if is_transposed else [*batch, rows, columns])

    a, b = arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)
    if alpha == 1:
        return op("MatMul", a, b)
    # A narrow product may be in range only once it is scaled.
    product = op(f"{DIALECT}.WideMatMul" if values.info(a).dtype in dtypes.HALVES else "MatMul", a, b)
    return op("CastLike", op("Mul", product, number_like(alpha, product)), a)


@operator("FusedConv", Pattern.COMPOSITE, domain=MICROSOFT)
def fused_conv(
    op: Builder,
    x: ir.Value,
    weights: ir.Value,
    bias: ir.Value | None = None,
    addend: ir.Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> ir.Value:
    window: dict[str, Any] = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = plus(op, op("Conv", x, weights, bias, outputs=None, auto_pad=auto_pad, group=group, **window), addend)
    one_of("activation", activation, ("", "Clip", *_ACTIVATIONS))
    names = ("min", "max") if activation == "Clip" else _ACTIVATIONS.get(activation, ())
    if len(activation_params) != len(names):
        raise Error(f"{activation or 'no activation'} takes {len(names)} parameters, not {len(activation_params)}")
    if activation == "Clip":
        with np.errstate(over="ignore"):
            return op("Clip", y, *(number_like(bound, y) for bound in activation_params))
    return op(activation, y, outputs=None, **dict(zip(names, activation_params))) if activation else y


@operator("FusedGemm", Pattern.COMPOSITE, domain=MICROSOFT)
def fused_gemm(
    op: Builder,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> ir.Value:
    one_of("activation", activation, ("", *_ACTIVATIONS))
    y = op("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: given[name] for name in _ACTIVATIONS.get(activation, ())}
    return op(activation, y, outputs=None, **parameters) if activation else y


@operator("SkipLayerNormalization", Pattern.COMPOSITE, domain=MICROSOFT)
def skip_layer_normalization(
    op: Builder,
    x: ir.Value,
    skip: ir.Value,
    gamma: ir.Value,
    beta: ir.Value | None = None,
    bias: ir.Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[ir.Value]:
    total = plus(op, x, bias, skip)
    return [*op("LayerNormalization", total, gamma, beta, outputs=3, epsilon=epsilon), total]


@operator("SkipSimplifiedLayerNormalization", Pattern.COMPOSITE, domain=MICROSOFT)
def skip_rms_normalization(
    op: Builder, x: ir.Value, skip: ir.Value, gamma: ir.Value, bias: ir.Value | None = None, *, epsilon: float = 1e-12
) -> list[ir.Value | None]:
    total = plus(op, x, bias, skip)
    return [op("RMSNormalization", total, gamma, epsilon=epsilon), None, None, total]


@operator("SimplifiedLayerNormalization", Pattern.COMPOSITE)
def rms_normalization(
    op: Builder, x: ir.Value, scale: ir.Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> ir.Value:
    return op("RMSNormalization", x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


@operator("EmbedLayerNormalization", Pattern.COMPOSITE, domain=MICROSOFT)
def embed_layer_normalization(
    op: Builder,
    input_ids: ir.Value,
    segment_ids: ir.Value | None,
    word_embedding: ir.Value,
    position_embedding: ir.Value,
    segment_embedding: ir.Value | None,
    gamma: ir.Value,
    beta: ir.Value,
    mask: ir.Value | None = None,
    position_ids: ir.Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[ir.Value]:
    one_of("mask_index_type", mask_index_type, (0, 1))
    if (segment_ids is None) != (segment_embedding is None):
        raise Error("segment_ids and segment_embedding go together")
    batch, length = shape_of_rank(input_ids, "input_ids", 2)
    positions = op("Gather", position_embedding, position_ids or counting(op, length))
    segments = None if segment_ids is None else op("Gather", segment_embedding, segment_ids)
    total = plus(op, op("Gather", word_embedding, input_ids), positions, segments)
    if mask is None:
        lengths = op("Expand", np.int32(0), [batch])
    else:
        lengths = op("ReduceSum", op("CastLike", op("Equal", mask, number_like(1, mask)), mask), [1], keepdims=0)
    return [op("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total]


def counting(op: Builder, count: Dim) -> ir.Value:
    return op("Range", np.int64(0), op("Reshape", [count], []), np.int64(1))


@operator("MatMulNBits", Pattern.COMPOSITE, domain=MICROSOFT)
def matmul_n_bits(
    op: Builder,
    a: ir.Value,
    b: ir.Value,
    scales: ir.Value,
    zero_points: ir.Value | None = None,
    g_idx: ir.Value | None = None,
    bias: ir.Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # It allows a narrower type for the sums, and never asks for one.
    weight_prepacked: int = 0,
) -> ir.Value:
    refuse(g_idx=g_idx, weight_prepacked=weight_prepacked)
    one_of("bits", bits, (2, 4, 8))
    if block_size < 16 or block_size & (block_size - 1):
        raise Error(f"block_size is {block_size}, and must be a power of two from 16 up")
    if min(K, N) < 1 or values.info(b).dtype != "uint8" or not values.info(a).rank:
        raise Error("K and N must be positive, A must have an axis, and B must be of uint8")
    require_equal(values.info(a).shape[-1], K, "the columns of A and K differ")
    blocks = dims.ceil_div(K, block_size)
    if zero_points is None:
        zeros = op("Expand", np.uint8(1 << bits - 1), [N, blocks])
    elif values.info(zero_points).dtype == "uint8":
        packed = op("Reshape", zero_points, [N, dims.ceil_div(blocks * bits, 8)])
        zeros = op("Slice", op(f"{DIALECT}.Unpack", packed, bits=bits), [0], [blocks], [1])
    else:
        zeros = op("Reshape", zero_points, [N, blocks])
    if K % block_size:
        a = op("Pad", a, [0, -K % block_size], None, [-1])
    codes = op("Reshape", b, [N, blocks, block_size * bits // 8])
    return plus(op, op(f"{DIALECT}.PackedMatMul", a, codes, op("Reshape", scales, [N, blocks]), zeros, bits=bits), bias)
