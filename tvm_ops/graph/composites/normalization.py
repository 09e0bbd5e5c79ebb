"""GroupNormalization. The standard's own definition takes the variance in one pass, which cancels."""

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import require
from tvm_ops.graph import values
from tvm_ops.graph.building import narrowed_like, reshape, widened
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern, operator


@operator("GroupNormalization", Pattern.COMPOSITE, since=21)
def group_normalization(
    op: Builder,
    x: ir.Value,
    scale: ir.Value,
    bias: ir.Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> ir.Value:
    shape = values.info(x).shape
    if len(shape) < 2 or num_groups < 1:
        raise Error("X must have rank 2 or more, and num_groups must be positive")
    require(shape[1] % num_groups == 0, f"the {shape[1]} channels do not divide into {num_groups} groups")
    grouped = reshape(op, widened(op, x), [shape[0], num_groups, dims.product(shape[1:]) // num_groups])
    y = reshape(op, op(f"{DIALECT}.Standardize", grouped, axes=[2], epsilon=epsilon), shape)
    per_channel = [shape[1], *[1] * (len(shape) - 2)]
    factor, shift = (reshape(op, widened(op, each), per_channel) for each in (scale, bias))
    return narrowed_like(op, op("Add", op("Mul", y, factor), shift), x)
