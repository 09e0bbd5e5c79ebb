"""Keeping channels last through reshapes: of the pixels alone, of a shuffle, and of GroupNorm as exporters spell it."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.graph import values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.passes.transposes import first, is_sinking, last, order_of
from tvm_ops.graph.rewrite import (
    Rule,
    argument,
    either_order,
    is_per_channel,
    made_by,
    made_only_for_us,
    name_of,
    same_shape,
)
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


def _as_image(op: Builder, x: ir.Value, shape: Shape) -> ir.Value:
    """Elements in channels-last order, as the channels-first image of that shape."""
    batch, channels, *pixels = shape
    return first(op, reshape(op, x, [batch, *pixels, channels]))


def reshaped_pixels(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) not in _RESHAPES:
        return None
    x, shape = values.operands(node)[0], values.info(node.outputs[0]).shape
    # A hybrid of transformer and convolutions makes an image of its tokens like this.
    is_from_tokens = len(shape) > 3 and (swap := made_by(x, "Transpose")) is not None and order_of(swap) == [0, 2, 1]
    if not is_from_tokens and not is_sinking(x):
        return None
    if len(shape) < 3 or not dims.same_shape(shape[:2], values.info(x).shape[:2]):
        return None
    return _as_image(op, last(op, x), shape)


def shuffle(node: ir.Node, op: Builder) -> ir.Value | None:
    """Reshape, Transpose and Reshape, as in a shuffle of channels or of pixels, where no part mixes the two."""
    transpose = made_only_for_us(values.operand(node, 0), "Transpose") if name_of(node) == "Reshape" else None
    opening = made_only_for_us(values.operand(transpose, 0), "Reshape")
    if transpose is None or opening is None or not is_sinking(x := values.operands(opening)[0]):
        return None
    parts, order, shape = values.info(opening.outputs[0]).shape, order_of(transpose), values.info(node.outputs[0]).shape
    before = _channels_last_order(parts, values.info(x).shape)
    after = _channels_last_order([parts[axis] for axis in order], shape)
    if before is None or after is None:
        return None
    opened = reshape(op, last(op, x), [parts[axis] for axis in before])
    return _as_image(op, op("Transpose", opened, perm=[before.index(order[axis]) for axis in after]), shape)


def _channels_last_order(parts: Sequence[Dim], image: Shape) -> list[int] | None:
    """For a finer shape of a channels-first image, the order of its axes that puts those of the channels last."""
    if len(image) < 3 or not parts or not dims.same(parts[0], image[0]):
        return None
    for end, channels in enumerate(itertools.accumulate(parts[1:], lambda a, b: a * b), 2):
        if dims.same(channels, image[1]):
            return [0, *range(end, len(parts)), *range(1, end)]
    return None


def group_norm(node: ir.Node, op: Builder) -> ir.Value | None:
    """Reshape to (batch, groups, ...), Standardize, perhaps a scale and a bias for each group, and Reshape back."""
    if name_of(node) != "Reshape":
        return None
    inner, bias = _without(values.operands(node)[0], "Add")
    inner, scale = _without(inner, "Mul")
    standardize = made_only_for_us(inner, f"{DIALECT}.Standardize")
    opening = made_by(values.operand(standardize, 0), "Reshape")
    if standardize is None or opening is None or not is_sinking(x := values.operands(opening)[0]):
        return None
    grouped, (batch, channels) = values.info(inner).shape, values.info(x).shape[:2]
    if list(argument(standardize, "axes")) != list(range(2, len(grouped))) or not same_shape(x, node.outputs[0]):
        return None
    groups = grouped[1]
    if not dims.same(grouped[0], batch) or not dims.is_static(groups, channels) or not groups or channels % groups:
        return None
    y = op(f"{DIALECT}.StandardizeGroups", last(op, x), groups=groups, epsilon=argument(standardize, "epsilon"))
    for name, term in (("Mul", scale), ("Add", bias)):
        if term is not None:
            repeated = op("Expand", reshape(op, term, [-1, 1]), [groups, channels // groups])
            y = op(name, y, reshape(op, repeated, [channels]))
    return first(op, y)


def _without(value: ir.Value, name: str) -> tuple[ir.Value, ir.Value | None]:
    """The operands of a Mul or an Add with a constant for each group, or the value itself if it is no such thing."""
    for x, term in either_order(made_only_for_us(value, name)):
        if is_per_channel(term, x) and same_shape(x, value):
            return x, term
    return value, None


RULES: list[Rule] = [group_norm, shuffle, reshaped_pixels]
