"""Making a case smaller for as long as it shows the same kind of fault."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from tests.differential import judge
from tests.differential.draft import model_of, port


def shrink(fault, find):
    """`find` takes a case and returns its fault, if any."""
    while True:
        faults = map(find, _smaller(fault.case))
        if (smaller := next((each for each in faults if each and each.kind == fault.kind), None)) is None:
            return fault
        fault = smaller


def _smaller(case):
    graph, values = case.model.graph, judge.all_values(case)
    outputs = [each.name for each in graph.output]
    if case.nested:
        yield replace(case, nested=frozenset())
    for name in outputs if len(outputs) > 1 else ():
        yield _rebuilt(case, [name])
    inner = [name for node in graph.node for name in node.output if name not in outputs]
    for name in inner if len(outputs) == 1 else ():
        if len((part := _rebuilt(case, [name])).model.graph.node) < len(graph.node):
            yield part
    for name in reversed(inner):
        if any(name in node.input for node in graph.node):
            yield _rebuilt(case, outputs, feeds={name: values[name]})
    if any(dim.dim_param for each in graph.input for dim in each.type.tensor_type.shape.dim):
        yield _rebuilt(case, outputs, feeds=case.feeds)
    if not all(np.isfinite(array).all() for array in case.feeds.values()):
        yield replace(case, feeds={name: np.nan_to_num(x, posinf=1, neginf=-1) for name, x in case.feeds.items()})
    for size in sorted({size for array in case.feeds.values() for size in array.shape if size > 1}, reverse=True):
        yield _rebuilt(case, outputs, halved=size)


def _rebuilt(case, outputs, feeds=None, halved=None):
    """What those outputs need. `feeds` become inputs of fixed shapes, and each axis of the size `halved` is halved."""
    graph, feeds = case.model.graph, feeds or {}
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.difference(feeds).intersection(node.output):
            nodes.insert(0, node)
            needed.update(node.input)
    made = {name for node in nodes for name in node.output}

    def cut(array):
        return array[(*(slice(size // 2 if size == halved else size) for size in array.shape), ...)]

    arrays = {name: cut(array) for name, array in (case.feeds | feeds).items() if name in needed - made}
    dims = {each.name: each.type.tensor_type.shape.dim for each in graph.input if each.name not in feeds}
    inputs = [
        port(name, array, [dim.dim_param or size for dim, size in zip(dims.get(name, ()), array.shape)])
        for name, array in arrays.items()
    ]
    constants = [
        numpy_helper.from_array(cut(numpy_helper.to_array(each)), each.name)
        for each in graph.initializer
        if each.name in needed
    ]
    model = model_of(nodes, inputs, outputs, constants, case.model.opset_import[0].version)
    return replace(case, model=model, feeds=arrays)
