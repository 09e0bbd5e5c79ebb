"""Finding all that a model would be refused for, without building anything."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

import onnx_ir as ir
import tvm_ffi

from tvm_ops import targets
from tvm_ops.codegen import float_mode
from tvm_ops.codegen.cuda.refusals import refusals
from tvm_ops.codegen.evaluate import Evaluator
from tvm_ops.codegen.kernels import KernelBuilder
from tvm_ops.errors import Error
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.graph import edit, load, rewrite, support, values
from tvm_ops.graph.infer import Inference
from tvm_ops.graph.load import ModelSource
from tvm_ops.graph.support import Refusal


@tvm_ffi.register_error
class _NeedsKernel(Exception):
    """A shape depends on a constant that only a kernel can compute."""


class _NoBuilder:
    def start(self, *_: Any) -> NoReturn:
        raise _NeedsKernel


def validate(
    model: ModelSource,
    target: targets.Choice = "host",
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
) -> list[Refusal]:
    """Each node that `compile` would refuse with the same arguments, and why. The list is empty if there is none.

    Every node's operator, opset, attributes and inputs are checked. Its types and shapes are checked too, unless they
    depend on a node that is refused or on a constant that would take a kernel to compute.
    """
    return examine(model, target, shapes, dims)[0]


@float_mode.standard()
def examine(
    model: ModelSource,
    target: targets.Choice,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
) -> tuple[list[Refusal], list[TensorInfo | None]]:
    """What `validate` finds, and the type and shape of each output that they can be told of."""
    best = targets.find_all(target)[0]
    loaded = load.load(model)
    found, graph = support.all_refusals(loaded), loaded.graph
    refused = {node for node in support.certain_nodes(graph) if support.refusals_in_model(node)}
    unbound = {value: reason for value in graph.inputs if (reason := load.input_fault(value, shapes or {}))}
    found += [Refusal(None, None, reason) for value, reason in unbound.items() if not support.port_refusal(value)]
    for value in unbound:
        graph.inputs.remove(value)
    load.bind_inputs(graph, {k: v for k, v in (shapes or {}).items() if all(k != u.name for u in unbound)}, dims or {})
    in_file = {values.label(node): Refusal.of(node, "") for node in graph.all_nodes()}
    found += _inference_refusals(graph, refused, set(unbound))
    found += [replace(in_file[label], reason=why) for label, why in refusals(graph, best).items() if label in in_file]
    return found, [value.meta.get("info") for value in graph.outputs]


def _inference_refusals(graph: ir.Graph, refused: set[ir.Node], unknown: set[ir.Value]) -> list[Refusal]:
    inference, found = Inference(Evaluator(cast(KernelBuilder, _NoBuilder())).fold), []
    inference.symbols.declare(graph.inputs)
    rewrite.remove_dead_code(graph)
    for value in graph.initializers.values():
        try:
            assert value.const_value is not None
            load.bind_tensor(value, value.const_value)
        except Error as error:
            unknown.add(value)
            found += [Refusal.of(user, str(error)) for user in value.consumers() if user not in refused]
    for node in list(graph):
        within = [node, *(inner for body in values.bodies(node) for inner in body.all_nodes())]
        results, failure = list(node.outputs), Refusal.of(node, "")
        # These count unless inference shows that their branches are never taken.
        in_branches = [
            Refusal.of(each, reason)
            for each in within
            if each not in refused and node.graph is not None
            for reason in support.refusals_in_model(each)
        ]
        if refused.isdisjoint(within) and unknown.isdisjoint(value for each in within for value in each.inputs):
            try:
                inference.node(node)
                continue
            except _NeedsKernel:
                pass
            except Error as error:
                reason = str(error).removeprefix(f"{values.label(node)}: ")
                if not (in_branches and isinstance(error, support.Unsupported)):
                    found.append(Refusal(failure.node, failure.operator, reason))
        found += in_branches
        unknown.update(map(edit.current, results))
    return found
