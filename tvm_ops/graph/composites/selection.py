"""Operators whose results' sizes depend on data: a result in room for the most, cut to the count that came with it."""

from collections.abc import Sequence

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.graph import values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import axis_index
from tvm_ops.ops.registry import DIALECT, Pattern, operator


def _positions_of_non_zero(op: Builder, x: ir.Value) -> ir.Value:
    return op(f"{DIALECT}.Head", *op(f"{DIALECT}.FindNonZero", x, outputs=2))


def _along(op: Builder, x: ir.Value, axis: int | None) -> tuple[ir.Value, int]:
    """Without an axis, these operators work on the flattened tensor."""
    info = values.info(x)
    return (reshape(op, x, [info.size]), 0) if axis is None else (x, axis_index(axis, info.rank))


@operator("NonZero", Pattern.COMPOSITE)
def non_zero(op: Builder, x: ir.Value) -> ir.Value:
    return op(f"{DIALECT}.Unravel", _positions_of_non_zero(op, x), values.info(x).shape)


@operator("Compress", Pattern.COMPOSITE)
def compress(op: Builder, x: ir.Value, condition: ir.Value, *, axis: int | None = None) -> ir.Value:
    if (rank := values.info(condition).rank) != 1:
        raise Error(f"the condition has rank {rank}, and must have rank 1")
    x, axis = _along(op, x, axis)
    return op("Gather", x, _positions_of_non_zero(op, condition), axis=axis)


@operator("Unique", Pattern.COMPOSITE)
def unique(op: Builder, x: ir.Value, *, axis: int | None = None, sorted: int = 1) -> Sequence[ir.Value]:
    x, axis = _along(op, x, axis)
    others = [other for other in range(values.info(x).rank) if other != axis]
    rows = op("Flatten", op("Transpose", x, perm=[axis, *others]), axis=1)
    firsts, inverse, counts, total = op(f"{DIALECT}.FindUnique", rows, sorted=sorted, outputs=4)
    firsts = op(f"{DIALECT}.Head", firsts, total)
    return op("Gather", x, firsts, axis=axis), firsts, inverse, op(f"{DIALECT}.Head", counts, total)


@operator("NonMaxSuppression", Pattern.COMPOSITE)
def non_max_suppression(
    op: Builder,
    boxes: ir.Value,
    scores: ir.Value,
    max_output_boxes_per_class: ir.Value | None = None,
    iou_threshold: ir.Value | None = None,
    score_threshold: ir.Value | None = None,
    *,
    center_point_box: int = 0,
) -> ir.Value:
    inputs = (boxes, scores, max_output_boxes_per_class, iou_threshold, score_threshold)
    return op(f"{DIALECT}.Head", *op(f"{DIALECT}.SuppressBoxes", *inputs, center_point_box=center_point_box, outputs=2))
