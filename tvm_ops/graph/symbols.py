"""What the model assumes about its open dimensions."""

from collections.abc import Iterable

import onnx_ir as ir
from tvm import ir as tvm_ir
from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.walk import Expr, Var, substitute, variables
from tvm_ops.graph import values


class Symbols:
    """Collects requirements, and merges the inputs' dimensions that they show to be equal."""

    def __init__(self) -> None:
        self._merged: dict[Var, Expr] = {}
        self._inputs: dict[Var, str | None] = {}

    def declare(self, inputs: Iterable[ir.Value]) -> None:
        """The entry point checks each dimension of each input, so these may be replaced by what they must equal."""
        self._inputs |= {symbol: value.name for value in inputs for symbol in values.info(value).symbols}

    def input_with(self, symbol: Var) -> str | None:
        """The name of the model's input that has this dimension."""
        return self._inputs.get(symbol)

    def assume(self, graph: ir.Graph, label: str, requirements: Iterable[Requirement]) -> None:
        """Record a node's requirements with its graph, where they outlive any rewrite of the node."""
        for requirement in requirements:
            # A branch's needs say nothing about the calls that don't take it.
            if not (graph.meta.get("is_main") and self._merge(self._resolve(requirement.condition))):
                complaint = f"{label}: {requirement.complaint}"
                graph.meta.setdefault("requirements", []).append(Requirement(requirement.condition, complaint))

    def resolve_value(self, value: ir.Value) -> None:
        if self._merged and "info" in value.meta:
            info = values.info(value)
            values.set_info(value, info.replace(shape=[dims.replace(size, self._merged) for size in info.shape]))
            if (numbers := values.numbers(value)) is not None:
                values.set_numbers(value, [self._resolve(number) for number in numbers])

    def resolve_graph(self, main: ir.Graph) -> None:
        for graph in (main, *main.subgraphs()):
            for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
                self.resolve_value(value)
            graph.meta["requirements"] = [
                Requirement(self._resolve(each.condition), each.complaint) for each in requirements_of(graph)
            ]

    def _resolve(self, expr: Expr) -> Expr:
        return substitute(expr, self._merged)

    def _merge(self, condition: Expr) -> bool:
        """Take in an equality that fixes one symbol to a constant or to another symbol."""
        if not isinstance(condition, tirx.EQ) or str(condition.a.ty) != "int64":
            return False
        difference = dims.simplify(condition.a - condition.b)
        symbols = dims.symbols_in([difference])
        if not symbols or not self._inputs.keys() >= set(symbols):
            return False
        symbol = symbols[-1]
        (coefficient,), others = dims.linear_terms(difference, [symbol])
        if others or not isinstance(coefficient, int) or not coefficient:
            return False
        rest = dims.simplify(symbol * coefficient - difference)
        solution: Dim = dims.simplify(rest // coefficient)
        is_size = solution >= 0 if isinstance(solution, int) else isinstance(solution, tvm_ir.Var)
        if not is_size or not dims.same(solution * coefficient, rest) or symbol in variables(solution):
            return False
        step = {symbol: dims.as_expr(solution)}
        self._merged = {other: substitute(value, step) for other, value in self._merged.items()} | step
        return True


def requirements_of(graph: ir.Graph) -> list[Requirement]:
    return list(graph.meta.get("requirements", ()))
