"""What passes match and rewrite with."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import calls, edit, support, values
from tvm_ops.graph.infer import Inference
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Kind, Pattern, full_name

# A rule returns what replaces the node's outputs, or None if it does not apply.
Rule: TypeAlias = Callable[[ir.Node, Builder], ir.Value | Sequence[ir.Value] | None]


def apply_rules(main: ir.Graph, inference: Inference, rules: Sequence[Rule]) -> None:
    """Offer each node that runs, in order, to each rule. Nodes that a rule adds are not offered again."""

    def visit(graph: ir.Graph) -> None:
        for node in list(graph):
            if node.graph is None or all(map(values.is_constant, node.outputs)):
                continue
            for body in values.bodies(node):
                visit(body)
            for rule in rules:
                if (result := rule(node, inference.builder(node))) is not None:
                    _replace(node, [result] if isinstance(result, ir.Value) else result)
                    break

    visit(main)
    remove_dead_code(main)


def _replace(node: ir.Node, results: Sequence[ir.Value]) -> None:
    graph = node.graph
    assert graph is not None
    for old, new in zip(node.outputs, results):
        assert values.info(old).dtype == values.info(new).dtype, f"a rewrite of {values.label(node)} changed its type"
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    # Removing what has just died lets the next rule see who really uses a value.
    pending = [node]
    while pending:
        if (dead := pending.pop()).graph is graph and _is_dead(dead):
            pending += dead.predecessors()
            graph.remove(dead, safe=True)


def remove_dead_code(graph: ir.Graph) -> None:
    """Remove the nodes whose outputs are unused, and those that only told a fixed shape."""
    for node in reversed(list(graph)):
        # As a user of its input, such a node would keep that from being fused.
        if _is_dead(node) or (name_of(node) in ("Shape", "Size") and values.is_constant(node.outputs[0])):
            edit.discard([node])
        else:
            for body in values.bodies(node):
                remove_dead_code(body)


def _is_dead(node: ir.Node) -> bool:
    # These bind symbols, whose uses the graph's edges don't show.
    binds = node.domain == DIALECT and node.op_type in ("Read", "If", "Loop")
    return not binds and not any(map(values.is_used, node.outputs))


def name_of(node: ir.Node) -> str:
    return full_name(node.domain, node.op_type)


def broadcasts(node: ir.Node) -> bool:
    """Whether a node is elementwise in all its inputs. One that is a list of sizes or an array does not broadcast."""
    if (operator := support.operator_of(node)) is None or operator.pattern != Pattern.ELEMENTWISE:
        return False
    return all(formal.kind == Kind.TENSOR for formal in operator.inputs)


def made_by(value: ir.Value | None, *names: str) -> ir.Node | None:
    """The node that computes a value at run time, if it is one of those operators."""
    node = None if value is None or values.is_constant(value) else value.producer()
    return node if node is not None and name_of(node) in names else None


def made_only_for_us(value: ir.Value | None, *names: str, users: int = 1) -> ir.Node | None:
    """Like `made_by`, if the match accounts for all the value's users, so that replacing it saves the node."""
    if value is None or value.is_graph_output() or values.is_widely_used(value) or len(value.consumers()) != users:
        return None
    return made_by(value, *names)


def either_order(node: ir.Node | None) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The operands of a commutative node both ways round, and nothing if there is no node."""
    if node is not None:
        a, b = values.operands(node)
        yield from ((a, b), (b, a))


def scalar_beside(other: ir.Value, value: ir.Value | None) -> float | None:
    """The value of a one-element constant that does not change the rank of `other` by broadcasting."""
    return values.scalar(value) if value is not None and values.info(value).rank <= values.info(other).rank else None


def same_shape(a: ir.Value | None, b: ir.Value | None) -> bool:
    return dims.same_shape(values.info(a).shape, values.info(b).shape)


def is_per_channel(term: ir.Value, image: ir.Value) -> bool:
    """Whether `term` is a constant that, broadcast against a channels-first `image`, varies along no other axis."""
    shape, channel_axis = values.info(term).shape, 1 - values.info(image).rank
    others = (size for axis, size in enumerate(shape, -len(shape)) if axis != channel_axis)
    return values.is_constant(term) and all(dims.is_constant(size, 1) for size in others)


def argument(node: ir.Node, name: str) -> Any:
    """What the operator's parameter gets from this node, be it an input, an attribute or the default."""
    call = calls.bind(node)
    if name in call.operator.attributes:
        return call.attributes.get(name, call.operator.attributes[name].default)
    return call.arguments[[formal.name for formal in call.operator.inputs].index(name)]


def repeated(op: Builder, node: ir.Node, inputs: Sequence[Any]) -> ir.Value:
    """A node's first result on other inputs. It keeps its attributes, its opset's meaning and its name in messages."""
    result = op(name_of(node), *inputs, outputs=None, opset=node.version, **values.attributes(node))
    if (maker := result.producer()) is not None:
        maker.meta["label"] = values.label(node)
    return result
