"""Recognising LayerNorm and RMSNorm where they are spelled out. Their scale and bias are left to fusion."""

from collections.abc import Iterator

import onnx_ir as ir

from tvm_ops.expr import dtypes
from tvm_ops.graph import values
from tvm_ops.graph.rewrite import (
    Rule,
    argument,
    either_order,
    made_by,
    made_only_for_us,
    name_of,
    scalar_beside,
)
from tvm_ops.graph.values import Builder
from tvm_ops.ops.reduction import reduced_axes
from tvm_ops.ops.registry import DIALECT


def layer_norm(node: ir.Node, op: Builder) -> ir.Value | None:
    """`(x - mean) / sqrt(mean((x - mean)²) + epsilon)`"""
    for terms, axes, epsilon in _over_root_mean_square(node):
        # Some exporters subtract the mean twice over.
        sources = {_centered_source(each, axes) for each in terms}
        if len(sources) == 1 and (x := sources.pop()) is not None:
            return op(f"{DIALECT}.Standardize", x, axes=axes, epsilon=epsilon)
    return None


def rms_norm(node: ir.Node, op: Builder) -> ir.Value | None:
    """`x / sqrt(mean(x²) + epsilon)`"""
    for terms, axes, epsilon in _over_root_mean_square(node):
        if len(terms) == 1:
            return op(f"{DIALECT}.DivideByRms", *terms, axes=axes, epsilon=epsilon)
    return None


def _over_root_mean_square(node: ir.Node) -> Iterator[tuple[set[ir.Value | None], list[int], float]]:
    """The ways to read a node as `a / sqrt(mean(b * c) + epsilon)`: the set of those three, the axes and epsilon."""
    for dividend, deviation in _quotients(node):
        root = made_only_for_us(deviation, "Sqrt")
        for variance, epsilon in either_order(made_only_for_us(values.operand(root, 0), "Add")):
            spread, number = made_only_for_us(variance, "ReduceMean"), scalar_beside(variance, epsilon)
            square = made_only_for_us(values.operand(spread, 0), "Mul")
            if spread is None or number is None or square is None or (axes := _kept_axes(spread)) is None:
                continue
            if values.info(dividend).dtype in dtypes.AS_FLOAT32:
                yield {dividend, *square.inputs}, axes, number


def _quotients(node: ir.Node) -> list[tuple[ir.Value | None, ir.Value | None]]:
    """The ways to read a node as a dividend and a divisor."""
    if name_of(node) == "Div":
        return [(node.inputs[0], node.inputs[1])]
    found: list[tuple[ir.Value | None, ir.Value | None]] = []
    for dividend, inverse in either_order(node if name_of(node) == "Mul" else None):
        if reciprocal := made_only_for_us(inverse, "Reciprocal"):
            found.append((dividend, reciprocal.inputs[0]))
        elif (division := made_only_for_us(inverse, "Div")) and scalar_beside(inverse, division.inputs[0]) == 1:
            found.append((dividend, division.inputs[1]))
    return found


def _kept_axes(mean: ir.Node) -> list[int] | None:
    axes = reduced_axes(
        values.info(mean.inputs[0]).rank, argument(mean, "axes"), argument(mean, "noop_with_empty_axes")
    )
    return axes if axes and argument(mean, "keepdims") else None


def _centered_source(value: ir.Value | None, axes: list[int]) -> ir.Value | None:
    """The `x` of a value that is `x - mean(x)` over those axes."""
    difference = made_by(value, "Sub")
    mean = made_by(values.operand(difference, 1), "ReduceMean")
    if difference is None or mean is None or mean.inputs[0] is not difference.inputs[0] or _kept_axes(mean) != axes:
        return None
    return mean.inputs[0]


RULES: list[Rule] = [layer_norm, rms_norm]
