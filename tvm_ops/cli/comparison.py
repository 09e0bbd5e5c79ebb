"""Comparing results with onnxruntime's, and finding the node at which they part."""

import argparse
import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tvm_ops import emulation
from tvm_ops.cli import options as shared
from tvm_ops.cli import parts, reference, ties
from tvm_ops.cli.ties import Ties
from tvm_ops.emulation import Runnable
from tvm_ops.errors import Error
from tvm_ops.graph import load, values
from tvm_ops.runtime.agreement import Difference, difference
from tvm_ops.runtime.model import Array
from tvm_ops.temporary import temporary_folder


def compile_and_load(source: Path, options: argparse.Namespace) -> Runnable:
    with temporary_folder() as folder:
        return emulation.load(shared.compile_to(source, Path(folder, "model.so"), options), options.threads)


@dataclass(frozen=True)
class Comparison:
    outputs: dict[str, Difference]
    ties: Ties = field(default_factory=Ties)

    @property
    def agrees(self) -> bool:
        return all(each.is_allowed for each in self.outputs.values())


def compare(model: Runnable, source: Path, feeds: Mapping[str, Array], options: argparse.Namespace) -> Comparison:
    ours, theirs = model(feeds), reference.onnxruntime(source, model.threads, optimize=False)(feeds)
    found = Comparison(_differences(ours, {port.name: x for port, x in zip(model.outputs, theirs)}, options))
    if not found.agrees and (settled := _with_our_ties(ours, source, feeds, options)) and settled.agrees:
        return settled
    return found


def _differences(
    ours: Mapping[str, Array], theirs: Mapping[str, Array], options: argparse.Namespace
) -> dict[str, Difference]:
    return {name: difference(each, theirs[name], options.precision, options.tolerance) for name, each in ours.items()}


def _with_our_ties(
    ours: Mapping[str, Array], source: Path, feeds: Mapping[str, Array], options: argparse.Namespace
) -> Comparison | None:
    """Only the steps' results come from a model with more outputs, since that may fuse differently."""
    model = load.load(source)
    if not (steps := ties.steps(model)):
        return None
    parts.expose(model.graph, steps)
    with parts.saved(model) as path:
        exposed = compile_and_load(path, options)(feeds)
    try:
        followed = ties.follow(model, steps, feeds, exposed, narrow=options.precision != "fp32")
    except Error:  # Our steps gave a size or an index that does not fit, or the opset is too old for the noise.
        return None
    if followed is None:
        return None
    theirs, found = followed
    return Comparison(_differences(ours, theirs, options), found)


def first_node_that_differs(options: argparse.Namespace, feeds: Mapping[str, Array]) -> str | None:
    """Bisect over the model's first so many nodes. Each such part is compiled as usual, so its nodes still fuse."""
    nodes = list(load.load(options.model).graph)

    def differs(last: int) -> bool:
        parts.keep_first_nodes((model := load.load(options.model)).graph, last + 1)
        with parts.saved(model) as part:
            return not compare(compile_and_load(part, options), part, feeds, options).agrees

    first = bisect.bisect_left(range(len(nodes)), True, key=differs)
    return values.label(nodes[first]) if first < len(nodes) else None
