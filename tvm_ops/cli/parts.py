"""Altered copies of a model, in which `verify` can see more than the outputs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from tvm_ops.cli import reference
from tvm_ops.temporary import temporary_folder


@contextmanager
def saved(model: ir.Model) -> Iterator[Path]:
    with temporary_folder() as folder:
        ir.save(model, path := Path(folder, "part.onnx"), external_data="part.data", size_threshold_bytes=1 << 16)
        yield path


def engine(model: ir.Model) -> reference.Engine:
    with saved(model) as path:
        return reference.onnxruntime(path, 1, optimize=False)


def types(model: ir.Model) -> dict[str, str]:
    """The type of each input and result, such as `tensor(float)`. ONNX's own inference stops at other domains."""
    graph, outputs = model.graph, list(model.graph.outputs)
    graph.outputs[:] = [value for node in graph for value in node.outputs if value.name]
    with saved(model) as path:
        session = reference.onnxruntime_session(path, 1, optimize=False)
    graph.outputs[:] = outputs
    return {port.name: port.type for port in (*session.get_inputs(), *session.get_outputs())}


def keep_first_nodes(graph: ir.Graph, count: int) -> None:
    """Each value that they hand on becomes an output."""
    kept, dropped = list(graph)[:count], set(list(graph)[count:])

    def is_handed_on(value: ir.Value) -> bool:
        return value.is_graph_output() or any(user in dropped or user.graph is not graph for user in value.consumers())

    outputs = [value for node in kept for value in node.outputs if value.name and is_handed_on(value)]
    graph.outputs[:] = outputs or graph.inputs[:1]
    graph.remove(dropped)


def expose(graph: ir.Graph, values: Iterable[ir.Value]) -> None:
    graph.outputs.extend([value for value in values if not value.is_graph_output()])


def give_instead(graph: ir.Graph, value: ir.Value, given: ir.Value) -> None:
    """The nodes that use a value read a new input in its place."""
    graph.inputs.append(given)
    for user, position in list(value.uses()):
        user.replace_input_with(position, given)
