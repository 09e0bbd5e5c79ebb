"""Comparing results with onnxruntime's, and finding the node at which they part."""

import argparse
import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tvm_ops import emulation
from tvm_ops.cli import options as shared
from tvm_ops.cli import parts, reference, ties
from tvm_ops.cli.ties import Ties
from tvm_ops.emulation import Runnable
from tvm_ops.errors import Error
from tvm_ops.graph import load, values
from tvm_ops.runtime.model import Array
from tvm_ops.temporary import temporary_folder

_TOLERANCE = 1e-4
_NARROW_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Difference:
    error: float  # The largest one, over the reference's largest finite element. Infinite if that does not apply.
    allowed: float
    remark: str = ""

    @property
    def is_allowed(self) -> bool:
        return self.error <= self.allowed

    def as_json(self) -> dict[str, Any]:
        return {"agrees": self.is_allowed, "error": self.error if math.isfinite(self.error) else None}

    def __str__(self) -> str:
        return f"{'agrees' if self.is_allowed else 'DIFFERS'}, {self.remark or f'error {self.error:.1e}'}"


def difference(ours: Array, theirs: Array, options: argparse.Namespace) -> Difference:
    """Only floats have a tolerance, and their NaNs and infinities must match."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return Difference(math.inf, 0, f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}")
    if "float" not in ours.dtype.name:
        unequal = int(np.count_nonzero(ours != theirs))
        return Difference(math.inf if unequal else 0, 0, f"{unequal} of {ours.size} elements are unequal")
    if (tolerance := options.tolerance) is None:
        tolerance = _TOLERANCE if ours.itemsize >= 4 and options.precision == "fp32" else _NARROW_TOLERANCE
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Difference(math.inf, tolerance, "NaN or infinity stands in other places")
    scale = max(np.abs(theirs[finite]).max(initial=0), np.finfo(np.float32).tiny)
    return Difference(float(np.abs(ours[finite] - theirs[finite]).max(initial=0) / scale), tolerance)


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
    found = Comparison({port.name: difference(ours[port.name], x, options) for port, x in zip(model.outputs, theirs)})
    if not found.agrees and (settled := _with_our_ties(ours, source, feeds, options)) and settled.agrees:
        return settled
    return found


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
    return Comparison({name: difference(each, theirs[name], options) for name, each in ours.items()}, found)


def first_node_that_differs(options: argparse.Namespace, feeds: Mapping[str, Array]) -> str | None:
    """Bisect over the model's first so many nodes. Each such part is compiled as usual, so its nodes still fuse."""
    nodes = list(load.load(options.model).graph)

    def differs(last: int) -> bool:
        parts.keep_first_nodes((model := load.load(options.model)).graph, last + 1)
        with parts.saved(model) as part:
            return not compare(compile_and_load(part, options), part, feeds, options).agrees

    first = bisect.bisect_left(range(len(nodes)), True, key=differs)
    return values.label(nodes[first]) if first < len(nodes) else None
