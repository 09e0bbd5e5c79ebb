"""Merging neighbouring axes that every access walks through as one, so that loops are long and need no division."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.intrinsics import TENSOR_LOAD
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all
from tvm_ops.schedules.sizes import named


@dataclass(frozen=True)
class Merged:
    """The axes of a shape in runs. Axes of size 1 are in none."""

    shape: Shape
    runs: list[list[int]]

    @property
    def extents(self) -> Shape:
        return tuple(dims.product(self.shape[axis] for axis in run) for run in self.runs) or (1,)

    def indices(self, merged: Sequence[Dim]) -> list[Dim]:
        """Indices that address the same elements as an index for each run does. Each run's last axis overflows."""
        given = {run[-1]: index for run, index in zip(self.runs, merged)}
        return [given.get(axis, 0) for axis in range(len(self.shape))]

    def at(self, position: Dim) -> list[Dim]:
        """Indices for a row-major position in the whole shape."""
        return self.indices(dims.unravel(position, [*map(named, self.extents)]))

    def cut(self, axis: int) -> tuple["Merged", "Merged"]:
        """The axes before `axis`, and the rest."""
        before = [run for run in self.runs if run[0] < axis]
        after = [[each - axis for each in run] for run in self.runs[len(before) :]]
        return Merged(self.shape[:axis], before), Merged(self.shape[axis:], after)


def merge(shape: Sequence[Dim], uses: Callable[..., Any], barriers: Container[int] = ()) -> Merged:
    """Merge what can be merged in the expressions `uses(*indices)`, but not across the start of a barrier axis."""
    axes = {axis: tirx.Var("axis", "int64") for axis, size in enumerate(shape) if not dims.is_constant(size, 1)}
    order = list(axes)
    sums = _coefficients(uses(*(axes.get(axis, dims.as_expr(0)) for axis in range(len(shape)))), list(axes.values()))
    runs: list[list[int]] = []
    for position, axis in enumerate(order):
        is_free = position and not any(each in barriers for each in range(order[position - 1] + 1, axis + 1))
        if is_free and all(dims.same(steps[position - 1], steps[position] * shape[axis]) for steps in sums):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return Merged(tuple(shape), runs)


def reads_consecutively(uses: Callable[[Expr], Any]) -> bool:
    """Whether, as the index counts up, every read of `uses(index)` stays put or moves to the next element."""
    index = tirx.Var("axis", "int64")
    loads = [call for call in find_all(uses(index), ir.Call) if call.op.name == TENSOR_LOAD]
    terms = [dims.linear_terms(load.args[-1], [index]) for load in loads]
    return all(not others and isinstance(step, int) and step in (0, 1) for (step,), others in terms)


def _coefficients(root: Any, axes: list[Var]) -> list[list[Dim]]:
    """For each largest sum in `root`, the coefficient of each axis."""
    found: list[list[Dim]] = []

    def visit(node: Expr) -> Any:
        if dtype_of(node) != "int64":
            return tvm_ffi.WalkResult.ADVANCE
        coefficients, others = dims.linear_terms(node, axes)
        found.append(coefficients)
        for other in others:
            for factor in (other.a, other.b) if isinstance(other, tirx.Mul) else (other,):
                walk(factor)
        return tvm_ffi.WalkResult.SKIP

    def walk(node: Any) -> None:
        tvm_ffi.structural_walk(node, ((tirx.Add, tirx.Sub, tirx.Mul, ir.Var), visit), order="pre")

    walk(root)
    return found
