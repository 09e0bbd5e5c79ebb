"""Pixels that only strided pointwise convolutions skip are not computed.

In the original ResNet each stage opens with those, so the block before needs only a quarter of its pixels.
"""

from collections.abc import Sequence

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import support, values
from tvm_ops.graph.rewrite import Rule, name_of, repeated, same_shape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern
from tvm_ops.ops.window import Window

_CONV = f"{DIALECT}.Conv"
_DEEPEST = 8


def hoist_strides(node: ir.Node, op: Builder) -> ir.Value | None:
    strides = _skipping(node)
    if strides is None or max(strides) == 1 or (x := values.operands(node)[0]).is_graph_output():
        return None
    # The first of the readers makes the smaller image for all.
    small: ir.Value | None = x.meta.get("subsampled")
    if small is None or small.graph is not node.graph:
        if any(at or user.graph is not node.graph or _skipping(user) != strides for user, at in x.uses()):
            return None
        if not _saves_work(x, _DEEPEST):
            return None
        small = x.meta["subsampled"] = _recomputed(op, x, strides, _DEEPEST)
    return op(_CONV, small, *node.inputs[1:], outputs=None, **values.attributes(node) | {"strides": None})


def _window(node: ir.Node) -> Window | None:
    if name_of(node) != _CONV:
        return None
    image, weights = (values.info(each).shape for each in node.inputs[:2])
    return Window.over(image[1:-1], weights[2:], **values.attributes(node))


def _skipping(node: ir.Node) -> tuple[int, ...] | None:
    """The strides of a convolution that reads one pixel for each."""
    if (window := _window(node)) is None or not all(dims.is_constant(size, 1) for size in window.kernel):
        return None
    return window.strides if all(dims.is_constant(pad, 0) for pad in (*window.before, *window.after)) else None


def _saves_work(value: ir.Value, depth: int) -> bool:
    """Whether a value comes from a convolution that could take the strides, by way of elementwise nodes."""
    maker = value.producer()
    if not depth or maker is None or values.is_constant(value):
        return False
    if window := _window(maker):
        return max(window.strides) == 1 and dims.is_static(*window.before, *window.after)
    if support.pattern_of(maker) != Pattern.ELEMENTWISE or len(maker.outputs) != 1:
        return False
    images = [each for each in values.operands(maker) if not _is_per_channel(each)]
    if not all(same_shape(each, value) for each in images):
        return False
    return any(_is_private(each) and _saves_work(each, depth - 1) for each in images)


def _is_per_channel(value: ir.Value) -> bool:
    return all(dims.is_constant(size, 1) for size in values.info(value).shape[:-1])


def _is_private(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def _recomputed(op: Builder, value: ir.Value, strides: Sequence[int], depth: int) -> ir.Value:
    maker = value.producer()
    assert maker is not None

    def subsampled(x: ir.Value) -> ir.Value:
        if _is_private(x) and _saves_work(x, depth - 1):
            return _recomputed(op, x, strides, depth - 1)
        image = values.info(x).shape[1:-1]
        return op("Slice", x, [0] * len(image), list(image), [*range(1, len(image) + 1)], list(strides))

    if (window := _window(maker)) is None:
        return repeated(op, maker, [x if x is None or _is_per_channel(x) else subsampled(x) for x in maker.inputs])
    if _skipping(maker):
        return repeated(op, maker, [subsampled(values.operands(maker)[0]), *maker.inputs[1:]])
    changes = {"strides": list(strides), "pads": [*window.before, *window.after], "auto_pad": "NOTSET"}
    return op(_CONV, *maker.inputs, outputs=None, **values.attributes(maker) | changes)


RULES: list[Rule] = [hoist_strides]
