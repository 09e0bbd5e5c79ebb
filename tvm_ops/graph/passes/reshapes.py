"""An elementwise node goes before a reshape or a Concat, and so joins the anchor there."""

import itertools

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Shape
from tvm_ops.graph import support, values
from tvm_ops.graph.rewrite import Rule, argument, broadcasts, made_only_for_us, name_of, repeated, same_shape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import Pattern


def compose(node: ir.Node, op: Builder) -> ir.Value | None:
    if support.pattern_of(node) != Pattern.RESHAPE or _reshape_under(x := values.operands(node)[0]) is None:
        return None
    return reshaped(op, x, values.info(node.outputs[0]).shape)


def elementwise_first(node: ir.Node, op: Builder) -> ir.Value | None:
    if not broadcasts(node) or len(node.outputs) != 1:
        return None
    shape = values.info(node.outputs[0]).shape
    for value in values.operands(node):
        if not same_shape(value, node.outputs[0]) or (source := _open_to_fusion(value)) is None:
            continue
        wanted = values.info(source).shape
        shapes = {each: _counterpart(values.info(each).shape, shape, wanted) for each in values.operands(node)}
        fitting = {each: own for each, own in shapes.items() if own is not None}
        if len(fitting) == len(shapes):
            inputs = [each and reshaped(op, each, fitting[each]) for each in node.inputs]
            return reshaped(op, repeated(op, node, inputs), shape)
    return None


def elementwise_by_parts(node: ir.Node, op: Builder) -> ir.Value | None:
    """After a Concat of convolutions, an activation or a constant scale would be a pass of its own."""
    computed = [each for each in values.operands(node) if not values.is_constant(each)]
    if not broadcasts(node) or len(node.outputs) != 1 or len(computed) != 1:
        return None
    concat = made_only_for_us(computed[0], "Concat")
    if concat is None or not same_shape(computed[0], node.outputs[0]):
        return None
    rank, parts = values.info(computed[0]).rank, values.operands(concat)
    axis = argument(concat, "axis") % rank - rank
    sizes = [values.info(part).shape[axis] for part in parts]
    if not dims.is_static(*sizes) or not all(len(part.uses()) == 1 and _is_computed(part, node) for part in parts):
        return None

    def share(value: ir.Value, part: ir.Value, start: int, end: int) -> ir.Value:
        if value is computed[0]:
            return part
        shape = values.info(value).shape
        return op("Slice", value, [start], [end], [axis]) if len(shape) >= -axis and shape[axis] > 1 else value

    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    results = [
        repeated(op, node, [each and share(each, part, *span) for each in node.inputs])
        for part, span in zip(parts, bounds)
    ]
    return repeated(op, concat, results)


def tile_as_broadcast(node: ir.Node, op: Builder) -> ir.Value | None:
    """With an axis for the repeats, rows are copied whole, and no index needs a division."""
    if name_of(node) != "Tile":
        return None
    x, shape = values.operands(node)[0], values.info(node.outputs[0]).shape
    pairs = list(zip(argument(node, "repeats"), values.info(x).shape))
    opened = reshaped(op, x, tuple(each for _, size in pairs for each in (1, size)))
    return reshaped(op, op("Expand", opened, [each for pair in pairs for each in pair]), shape)


def _reshape_under(value: ir.Value) -> ir.Node | None:
    maker = None if values.is_constant(value) else value.producer()
    return maker if maker is not None and support.pattern_of(maker) == Pattern.RESHAPE else None


def source_of(x: ir.Value) -> ir.Value:
    """A value before any reshapes."""
    while (inner := _reshape_under(x)) is not None:
        x = values.operands(inner)[0]
    return x


def reshaped(op: Builder, x: ir.Value, shape: Shape) -> ir.Value:
    while not dims.same_shape(values.info(x).shape, shape):
        if (inner := _reshape_under(x)) is None:
            return op("Reshape", x, list(shape), allowzero=1)
        x = values.operands(inner)[0]
    return x


def _open_to_fusion(value: ir.Value) -> ir.Value | None:
    """What a value is a reshape of, if that is computed, and need not be in memory but for the reshape."""
    if (reshape := _reshape_under(value)) is None or value.is_graph_output():
        return None
    source = values.operands(reshape)[0]
    users = (user for user in (*source.consumers(), *value.consumers()) if user is not reshape)
    is_open = all(support.pattern_of(user) == Pattern.ELEMENTWISE for user in users)
    return source if is_open and _is_computed(source, reshape) else None


def _is_computed(value: ir.Value, user: ir.Node) -> bool:
    """Whether a kernel beside the user makes the value, and could go on to do more with it."""
    maker = value.producer()
    if maker is None or maker.graph is not user.graph or value.is_graph_output() or values.is_constant(value):
        return False
    return support.pattern_of(maker) in (Pattern.ANCHOR, Pattern.REDUCTION, Pattern.ELEMENTWISE)


def _counterpart(own: Shape, full: Shape, wanted: Shape) -> Shape | None:
    """The shape in which an operand broadcasts against `wanted` as it does against `full`, if there is a plain one."""
    if dims.same_shape(own, full):
        return wanted
    long = tuple(itertools.dropwhile(lambda size: dims.is_constant(size, 1), own))
    last = slice(-len(long), None) if long else slice(0)
    return long if len(long) <= len(wanted) and dims.same_shape(full[last], wanted[last]) else None


RULES: list[Rule] = [compose, elementwise_first, elementwise_by_parts, tile_as_broadcast]
