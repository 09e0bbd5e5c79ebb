"""The steps of a branch and of a loop. graph/control says what their nodes mean."""

from typing import TYPE_CHECKING

import onnx_ir as ir

from tvm_ops.codegen.program import Assign, Branch, Cell, Place, Repeat, Resize, Step, Swap
from tvm_ops.expr.walk import Expr
from tvm_ops.graph import values
from tvm_ops.graph.rewrite import argument, made_by

if TYPE_CHECKING:
    from tvm_ops.codegen.planner import Planner


def plan_branch(planner: "Planner", node: ir.Node) -> None:
    token, *results = node.outputs
    cells, symbols = [Cell() for _ in results], token.meta["bound"]
    blocks = []
    for body in values.bodies(node):
        yielded = values.operands(body[-1])
        wanted = [Place(cell, values.info(value)) for cell, value in zip(cells, yielded)]
        steps = planner.block(body, yielded, wanted, [Resize(c, p.info.nbytes) for c, p in zip(cells, wanted)])
        blocks.append([*steps, Assign(symbols, _numbers(body[-1]))])
    planner.add(Branch(_numbers(node)[0], *blocks), binds=symbols)
    for result, cell in zip(results, cells):
        planner.put(result, Place(cell, values.info(result)))


def plan_loop(planner: "Planner", node: ir.Node) -> None:
    """A carried value alternates between two cells, so memory does not grow with the iterations."""
    token, *results = node.outputs
    (body,), (goes_on, *first), symbols = values.bodies(node), _numbers(node), token.meta["bound"]
    yielded, wanted, resizes = values.operands(body[-1]), [], []
    swaps: list[Step] = []
    for initial, parameter, following, result in zip(values.operands(node), body.inputs, yielded, results):
        cell = Cell()
        planner.add(Resize(cell, values.info(initial).nbytes))
        planner.copy(initial, Place(cell, values.info(initial)), values.label(node))
        planner.put(parameter, Place(cell, values.info(parameter)))
        planner.put(result, Place(cell, values.info(result)))
        next_cell = cell if _extends(following, parameter) else Cell()
        wanted.append(Place(next_cell, values.info(following)))
        resizes.append(Resize(next_cell, values.info(following).nbytes, keeps=next_cell is cell))
        swaps += [] if next_cell is cell else [Swap(cell, next_cell)]
    planner.add(Assign(symbols, first))
    steps = planner.block(body, yielded, wanted, resizes, binds=symbols)
    planner.add(Repeat(goes_on, [*steps, *swaps, Assign(symbols, _numbers(body[-1]))]), binds=symbols)


def _extends(value: ir.Value, start: ir.Value) -> bool:
    """Whether a value begins with the elements of another, so that it can grow where that one lies."""
    concat = made_by(value, "Concat")
    if concat is not None and argument(concat, "axis") % values.info(value).rank == 0:
        return _extends(values.operands(concat)[0], start)
    return value is start


def _numbers(node: ir.Node) -> list[Expr]:
    return values.numbers(node.outputs[0]) or []
