"""Recognising attention: a product of queries and keys, scaled and masked, a softmax, and a product with values."""

import math

import onnx_ir as ir

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.graph import values
from tvm_ops.graph.passes.products import product_of
from tvm_ops.graph.rewrite import (
    Rule,
    argument,
    either_order,
    made_only_for_us,
    name_of,
    scalar_beside,
)
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT


def attention(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != "MatMul" or values.info(node.outputs[0]).dtype not in dtypes.AS_FLOAT32:
        return None
    weights, value_rows = values.operands(node)
    softmax, zero_nan = _softmax_under(weights)
    rank = values.info(weights).rank
    if softmax is None or argument(softmax, "axis") % rank != rank - 1:
        return None
    scores = values.operands(softmax)[0]
    for unmasked, mask in (*either_order(made_only_for_us(scores, "Add")), (scores, None)):
        selected, keep, keep_is_inverted, fill = _selection(unmasked)
        products, scale = _scaled(selected)
        first = made_only_for_us(products, "MatMul")
        if first is None or not _fits(first, scores, value_rows):
            continue
        (queries, query_scale), (keys, key_scale) = map(_scaled, values.operands(first))
        if mask is not None and values.is_constant(mask) and not values.constant(mask).any():
            mask = None
        keep = op("Not", keep) if keep_is_inverted else keep
        scale = float(scale * query_scale * key_scale)
        operands = queries, keys, value_rows, mask, keep
        return op(f"{DIALECT}.Attention", *operands, scale=scale, fill=fill, zero_nan=int(zero_nan))
    return None


def _softmax_under(weights: ir.Value) -> tuple[ir.Node | None, bool]:
    """The softmax that gives the weights, and whether `Where(IsNaN(p), 0, p)` follows it."""
    if (guard := made_only_for_us(weights, "Where")) is None:
        return made_only_for_us(weights, "Softmax"), False
    condition, zero, unguarded = values.operands(guard)
    test = made_only_for_us(condition, "IsNaN")
    is_guard = test is not None and test.inputs[0] is unguarded and scalar_beside(unguarded, zero) == 0
    return made_only_for_us(unguarded, "Softmax", users=2) if is_guard else None, True


def _selection(scores: ir.Value) -> tuple[ir.Value, ir.Value | None, bool, float]:
    """Read `scores` as `Where(keep, x, fill)`. Return `x`, the condition, whether it is `keep` inverted, and `fill`."""
    if where := made_only_for_us(scores, "Where"):
        condition, a, b = values.operands(where)
        for x, other, inverted in ((a, b, False), (b, a, True)):
            if (fill := scalar_beside(x, other)) is not None:
                return x, condition, inverted, fill
    return scores, None, False, 0.0


def _scaled(value: ir.Value) -> tuple[ir.Value, float]:
    product = product_of(value)
    # A factor far from 1 may be there to keep the products in range, so it stays where it is.
    if len(product.factors) == 1 and math.isfinite(product.coefficient) and 1e-4 < abs(product.coefficient) < 1e4:
        return product.factors[0], product.coefficient
    return value, 1.0


def _fits(first: ir.Node, scores: ir.Value, value_rows: ir.Value) -> bool:
    """Whether all operands are matrices, and the masks add no queries, keys or heads of their own."""
    products, full = values.info(first.outputs[0]).shape, values.info(scores).shape
    if min(values.info(each).rank for each in (*first.inputs, value_rows)) < 2 or len(products) != len(full):
        return False

    def may_grow(own: Dim, whole: Dim) -> bool:
        """An open size that meets a fixed one may turn out to be 1."""
        return not dims.same(own, whole) and (dims.is_constant(own, 1) or dims.is_static(whole))

    return not any(map(may_grow, products, full))


RULES: list[Rule] = [attention]
