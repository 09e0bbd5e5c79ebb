"""The graph IR as text."""

import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.fuse import Group, fuse
from tvm_ops.graph.rewrite import name_of


class Names(dict[ir.Value, str]):
    """Short names, as those from files are long and rewritten values have none."""

    def __missing__(self, value: ir.Value) -> str:
        return self.setdefault(value, f"%{len(self)}")

    def use(self, value: ir.Value | None) -> str:
        if value is None:
            return "_"
        if not values.is_constant(value):
            return self[value]
        info = values.info(value)
        return str(values.constant(value).tolist()) if info.size <= 6 else f"constant<{info}>"

    def define(self, value: ir.Value) -> str:
        numbers = values.numbers(value)
        return f"{self[value]}: {value.meta.get('info')}" + ("" if numbers is None else f" {numbers}")


def graph_text(graph: ir.Graph, names: Names | None = None, indent: str = "") -> str:
    names = Names() if names is None else names
    lines = [f"graph({', '.join(map(names.define, graph.inputs))}) {{"]
    for node in graph:
        if all(map(values.is_constant, node.outputs)):
            continue
        attributes = [
            f"{name}={graph_text(value, names, indent + '  ') if isinstance(value, ir.Graph) else repr(value)}"
            for name, value in values.attributes(node).items()
        ]
        call = f"{name_of(node)}({', '.join([*map(names.use, node.inputs), *attributes])})"
        lines.append(f"{indent}  {', '.join(map(names.define, node.outputs))} = {call}  # {values.label(node)}")
    return "\n".join([*lines, f"{indent}  return {', '.join(map(names.use, graph.outputs))}", f"{indent}}}"])


def groups_text(graph: ir.Graph) -> str:
    names = Names()
    graph_text(graph, names)
    return "\n".join(_group_lines(graph, names))


def _group_lines(graph: ir.Graph, names: Names) -> list[str]:
    lines = []
    for group in fuse(graph):
        if isinstance(group, Group):
            operators = " ".join(call.operator.full_name for call in group.calls)
            results, inputs = ", ".join(map(names.define, group.outputs)), ", ".join(map(names.use, group.inputs))
            lines.append(f"{results} = [{operators}]({inputs})  # {group.label}")
            continue
        for body in values.bodies(group):
            inside = (f"  {line}" for line in _group_lines(body, names))
            lines += [f"{name_of(group)} {{  # {values.label(group)}", *inside, "}"]
    return lines
