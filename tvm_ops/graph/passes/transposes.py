"""The transposes to channels-last and back, which the layout rules put in and move."""

from collections.abc import Sequence

import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.rewrite import argument, made_by
from tvm_ops.graph.values import Builder
from tvm_ops.ops.window import to_channels_first, to_channels_last


def transposed(op: Builder, x: ir.Value, order: Sequence[int]) -> ir.Value:
    """`Transpose`, composed with the one that makes `x`, and shared with any twin."""
    if inner := made_by(x, "Transpose"):
        x, order = values.operands(inner)[0], [order_of(inner)[axis] for axis in order]
    if list(order) == sorted(order):
        return x
    earlier: dict[tuple[int, ...], ir.Value] = x.meta.setdefault("transposes", {})
    twin = earlier.get(tuple(order))
    if twin is None or twin.graph is None or twin.graph is not x.graph:
        twin = earlier[tuple(order)] = op("Transpose", x, perm=list(order))
    return twin


def order_of(transpose: ir.Node) -> list[int]:
    return list(argument(transpose, "perm") or reversed(range(values.info(transpose.outputs[0]).rank)))


def is_sinking(value: ir.Value | None) -> bool:
    """Whether a value is a channels-last tensor that has been transposed to channels-first."""
    transpose = made_by(value, "Transpose")
    if transpose is None or (rank := values.info(value).rank) < 3 or order_of(transpose) != to_channels_first(rank):
        return False
    # A model's own swap of the last two of three axes is more likely a transformer's than an image's.
    return rank > 3 or "is_layout" in transpose.outputs[0].meta


def last(op: Builder, x: ir.Value, rank: int | None = None) -> ir.Value:
    """`x`, as it broadcasts against an image of that rank, with channels last."""
    own = values.info(x).rank
    rank = rank or own
    if own and own < rank:
        x = op("Unsqueeze", x, [*range(rank - own)])
    return transposed(op, x, to_channels_last(rank)) if own else x


def first(op: Builder, x: ir.Value) -> ir.Value:
    restored = transposed(op, x, to_channels_first(values.info(x).rank))
    restored.meta["is_layout"] = True
    return restored


def moved(axes: Sequence[int], rank: int) -> list[int]:
    """Where axes of a channels-first tensor are once it is channels-last."""
    return [to_channels_first(rank)[axis] for axis in axes]
