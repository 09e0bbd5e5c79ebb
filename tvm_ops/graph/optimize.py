"""Running inference and the passes on a graph."""

from collections.abc import Iterator

import onnx_ir as ir

from tvm_ops.graph import rewrite
from tvm_ops.graph.infer import Evaluator, Inference
from tvm_ops.graph.passes import PASSES

# These serve kernels that only CPUs have. Tensor cores take float16 as it is, and a GPU has math instructions.
# It has no Winograd, and its products copy no rows.
_FOR_CPUS = ("dilation", "prologues", "dilation", "expansions", "widen", "tables")


def passes(graph: ir.Graph, evaluate: Evaluator, for_gpu: bool = False) -> Iterator[str]:
    """Transform a graph whose inputs are bound. Yields each pass's name after it, to dump, verify or stop at."""
    inference = Inference(evaluate)
    graph.meta["is_main"] = True
    inference.symbols.declare(graph.inputs)
    rewrite.remove_dead_code(graph)
    inference.graph(graph)
    rewrite.remove_dead_code(graph)
    inference.symbols.resolve_graph(graph)
    yield "inference"
    for name, rules in PASSES.items():
        if for_gpu and name in _FOR_CPUS:
            continue
        try:
            rewrite.apply_rules(graph, inference, rules)
        except Exception as error:
            error.add_note(f"in the pass {name!r}")
            raise
        inference.symbols.resolve_graph(graph)
        yield name
