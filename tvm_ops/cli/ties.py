"""Comparing a model in which one value beside a tie can round either way, and then changes all that follows.

Such values are the results of *steps*: quantizing, casts to integers, comparisons, Floor and the like. onnxruntime is
given our result of each step in place of its own. So no difference spreads, and each can be examined where it arises.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tvm_ops.cli import parts, rounding
from tvm_ops.graph import values
from tvm_ops.runtime.model import Array

# An element at a tie falls our way in about every other run.
_MOST_RUNS = 64


@dataclass(frozen=True)
class Ties:
    count: int = 0
    first_node: str | None = None


def steps(model: ir.Model) -> list[ir.Value]:
    """The results of the nodes that make something discrete of floats that depend on the inputs' elements."""
    types, found = parts.types(model), []
    varying = {value for value in model.graph.inputs if not value.is_initializer()}

    def is_float(value: ir.Value) -> bool:
        return value.const_value.dtype.is_floating_point() if value.const_value else rounds(value)

    def rounds(value: ir.Value) -> bool:
        return types.get(value.name or "") in rounding.NOISE

    for node in model.graph:
        if node.op_type in ("Shape", "Size") or (varying.isdisjoint(node.inputs) and not list(values.bodies(node))):
            continue
        varying.update(results := [value for value in node.outputs if value.name])
        is_discrete = node.op_type in rounding.STEPS or not all(map(rounds, results))
        is_tensors = all(types[value.name or ""].startswith("tensor") for value in results)
        if is_discrete and is_tensors and any(value and is_float(value) for value in node.inputs):
            found += results
    return found


def follow(
    model: ir.Model, cuts: list[ir.Value], feeds: Mapping[str, Array], ours: Mapping[str, Array], narrow: bool
) -> tuple[dict[str, Array], Ties] | None:
    """onnxruntime's outputs when its steps give what ours gave, or None if one differs by more than a tie.

    `cuts` are the model's `steps`, which must be among its outputs. It alters the model.
    """
    graph, given = model.graph, dict(feeds)
    taken = {value.name or "": ours[value.name or ""] for value in cuts}
    for value, (name, array) in zip(cuts, taken.items()):
        given[f"our {name}"] = array
        parts.give_instead(graph, value, ir.val(f"our {name}", ir.DataType.from_numpy(array.dtype), [*array.shape]))
    theirs = {value.name or "": each for value, each in zip(graph.outputs, parts.engine(model)(given))}
    if rounding.unexplained(model, given, taken, _MOST_RUNS, narrow):
        return None
    counts = {value: _ties(array, theirs[name]) for value, (name, array) in zip(cuts, taken.items())}
    first = next((value.producer() for value, count in counts.items() if count), None)
    return theirs | taken, Ties(sum(counts.values()), None if first is None else values.label(first))


def _ties(ours: Array, theirs: Array) -> int:
    """A float that a step gives besides, such as a scale, may be off in its last digits."""
    if ours.shape != theirs.shape:
        return 1
    return int(
        np.count_nonzero(~np.isclose(ours, theirs, rtol=1e-4 * (ours.dtype.kind == "f"), atol=0, equal_nan=True))
    )
