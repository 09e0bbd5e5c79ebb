"""If: the one branch that can run, or a `tvm_ops.If` of both."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Var, variables
from tvm_ops.graph import calls, edit, support, values
from tvm_ops.graph.control import forms
from tvm_ops.graph.control.aggregates import RanksDiffer
from tvm_ops.graph.control.repeat import settled
from tvm_ops.graph.control.scope import YIELD, Body, Scope, copy_nodes, copy_template, set_token, structural
from tvm_ops.ops.registry import DIALECT

# Each one may double the code after it.
_MOST_CONTINUATIONS = 64


@structural("If")
def if_(op: Scope, cond: ir.Value, *, then_branch: ir.Graph, else_branch: ir.Graph) -> None:
    """Run one of two subgraphs."""
    node, condition, templates = op.anchor, op.condition(cond), (then_branch, else_branch)
    for template in templates:
        if template.inputs or len(template.outputs) != len(node.outputs):
            raise Error(f"each branch must have no inputs and {len(node.outputs)} outputs")
    if (known := op.decide(condition)) is not None:
        _splice(op, templates[not known])
        return
    try:
        _choose(op, condition, templates, [], node.outputs)
    except (RanksDiffer, calls.NeedsShape, calls.NeedsConstant) as error:
        # A tensor has one rank. So what follows moves into both branches, in the hope that they end alike.
        op.inference.continuations += 1
        try:
            if op.inference.continuations > _MOST_CONTINUATIONS:
                raise error
            _choose(op, condition, templates, *_rest_after(node))
        except RanksDiffer as final:
            raise _advice(op, cond, condition, f"its branches lead to different ranks: {final}") from final


def _splice(op: Scope, template: ir.Graph) -> None:
    copies: dict[ir.Value, ir.Value] = {}
    nodes = copy_template(template, copies)
    op.anchor.prepend(nodes)
    edit.supersede(op.anchor, [copies.get(value, value) for value in template.outputs])
    for node in nodes:
        op.inference.node(node)


def _rest_after(node: ir.Node) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes from here to the end of the graph or subgraph, and the values that are needed of all these."""
    assert node.graph is not None
    following = list(itertools.dropwhile(lambda each: each is not node, node.graph))[1:]
    rest = list(itertools.takewhile(lambda each: f"{each.domain}.{each.op_type}" != YIELD, following))
    needed = set(following[len(rest)].inputs if following[len(rest) :] else node.graph.outputs)
    return rest, [value for each in (node, *rest) for value in each.outputs if value in needed]


def _choose(
    op: Scope, condition: Expr, templates: Sequence[ir.Graph], rest: list[ir.Node], wanted: Sequence[ir.Value]
) -> None:
    """Replace the If and the `rest` after it, of which `wanted` are the results."""
    bodies = [Body(op), Body(op)]
    outcomes: list[list[ir.Value] | Error] = []
    with bodies[0].discarded_on_error(), bodies[1].discarded_on_error():
        for body, template, holds in zip(bodies, templates, (True, False)):
            body.learn(condition, holds)
            outcomes.append(_attempt(body, op.anchor, template, rest, wanted))
        match outcomes:
            case [list() as first, list() as second]:
                results = _merge(op, condition, bodies, [first, second])
            case [list() as results, Error() as failure]:
                op.require(condition, f"its else_branch is taken, and cannot run ({failure})")
                bodies[0].move_into(op)
                bodies[1].discard()
            case [Error() as failure, list() as results]:
                op.require(tirx.Not(condition), f"its then_branch is taken, and cannot run ({failure})")
                bodies[1].move_into(op)
                bodies[0].discard()
            case _:
                raise Error(f"neither branch can run: {outcomes[0]}; {outcomes[1]}")
    for old, new in zip(wanted, results):
        edit.replace(old, new)
    edit.discard([op.anchor, *rest])


def _attempt(
    body: Body, node: ir.Node, template: ir.Graph, rest: list[ir.Node], wanted: Sequence[ir.Value]
) -> list[ir.Value] | Error:
    """A branch's results, or why it cannot run with these shapes. What the compiler lacks is no such reason."""
    copies: dict[ir.Value, ir.Value] = {}
    nodes = copy_template(template, copies)
    copies.update({outer: copies.get(inner, inner) for outer, inner in zip(node.outputs, template.outputs)})
    nodes += copy_nodes(rest, copies)
    try:
        return [settled(body, value) for value in body.infer(nodes, [copies[value] for value in wanted])]
    except (RanksDiffer, calls.NeedsShape, calls.NeedsConstant, support.Unsupported):
        raise
    except Error as error:
        return error


def _merge(op: Scope, condition: Expr, bodies: list[Body], results: list[list[ir.Value]]) -> list[ir.Value]:
    own = [[forms.form_of(body, value, body.own_symbols) for value in each] for body, each in zip(bodies, results)]
    shared = list(map(forms.join, *own))
    parts = [part for form in shared for part in forms.parts(form)]
    graphs = []
    for body, each in zip(bodies, results):
        tensors = [tensor for value, form in zip(each, shared) for tensor in forms.take_apart(body, value, form)]
        sizes = [body.shape(tensor)[axis] for tensor, part in zip(tensors, parts) for axis in part.open_axes]
        graphs.append(body.close(tensors, sizes))
    node = edit.insert(op.anchor, f"{DIALECT}.If", [], 1 + len(parts), dict(zip(("then", "otherwise"), graphs)))
    set_token(node, [condition])
    symbols: list[Var] = node.outputs[0].meta.setdefault("bound", [])
    for index, (result, part) in enumerate(zip(node.outputs[1:], parts)):
        added = [dims.size_symbol(f"axis {axis} of result {index} of {op.label}") for axis in part.open_axes]
        symbols += added
        # The outputs' shapes are computed before the branch checks that its sizes are not negative.
        shape: list[Dim] = [dims.maximum(size, 0) for size in part.shape(added)]
        values.set_info(result, TensorInfo(tuple(shape), part.dtype))
    merged = iter(node.outputs[1:])
    return [forms.put_together(op, merged, form) for form in shared]


def _advice(op: Scope, cond: ir.Value, condition: Expr, problem: str) -> Error:
    owners = [op.inference.symbols.input_with(symbol) for symbol in variables(condition)]
    if None in owners:
        return calls.NeedsConstant(f"{problem}; make its condition a constant", cond)
    names = [name for name in dict.fromkeys(owners) if name is not None]
    return calls.NeedsShape(f"{problem}; fix the shape of {' and '.join(map(repr, names))} with --shape", names)
