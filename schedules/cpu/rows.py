"""Reading an operator's tensor expression as work on independent rows, as reductions, softmax and the norms are."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tvm_ffi
from tvm import te, tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.inline import Reader, body_at, inline
from tvm_ops.expr.walk import KEPT, Expr, Tensor, dtype_of, identity, is_reduction, substitute
from tvm_ops.ops.build import shape_of
from tvm_ops.schedules import axes
from tvm_ops.schedules.problem import Implementation, Problem, Result, always


@tvm_ffi.register_error
class NotRows(Exception):
    """The stages do not all work on the same rows."""


class RowImplementation(Implementation):
    """One that serves any operator whose results can be read as `Rows`."""

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        try:
            for result in problem.results:
                Rows(result)
        except NotRows:
            return "its stages do not all work on the same rows"
        return None


class Rows:
    """Passes over each row: reductions to one value, stages that are kept for a later pass, and the result.

    A position is an index for each merged axis that tells rows apart, and one for each merged axis along a row.
    """

    def __init__(self, result: Result) -> None:
        self._result = result
        stages = result.stages
        if any(isinstance(stage.op, te.ExternOp) for stage in stages) or not any(map(is_reduction, stages)):
            raise NotRows
        passes = {hash(s.op): s.op for s in stages if is_reduction(s) or s.op.name == KEPT}
        self.passes = [[op.output(index) for index in range(op.num_outputs)] for op in passes.values()]
        first = next(filter(is_reduction, stages))
        self._row_shape, self._span = shape_of(first), _long(_reduced_extents(first))
        self.result_spans_row = not dims.same_shape(_long(shape_of(result.tensor)), _long(self._row_shape))
        cut = len(_long(self._row_shape))
        self.across, self.along = axes.merge([*_long(self._row_shape), *self._span], self._probe, [cut]).cut(cut)

    def terms(self, stage: Tensor, row: Sequence[Dim], inner: Sequence[Dim], known: Mapping[int, Expr]) -> list[Expr]:
        """What a pass computes at a position, given the earlier passes' values there."""
        sources = {key: always(value) for key, value in known.items()}
        return self._terms(stage, self.across.indices(row), self.along.indices(inner), sources)

    def store(self, row: Sequence[Dim], inner: Sequence[Dim], known: Mapping[int, Expr], exists: Iterable[Any]) -> Expr:
        indices = self._indices(self._result.tensor, self.across.indices(row), self.along.indices(inner))
        return self._result.store(indices, {key: always(value) for key, value in known.items()}, exists)

    def first_terms(self, indices: Sequence[Dim], inner: Sequence[Dim]) -> list[Expr]:
        """What the first pass reduces at a place along the row that has those indices in the pass's own shape."""
        row = [index for index, size in zip(indices, self._row_shape) if not dims.is_constant(size, 1)]
        return self._terms(self.passes[0][0], row, self.along.indices(inner), {})

    def row_indices(self, row: Sequence[Dim]) -> list[Dim]:
        return _spread(self._row_shape, self.across.indices(row))

    def _terms(
        self, stage: Tensor, row: Sequence[Dim], inner: Sequence[Dim], given: Mapping[int, Reader]
    ) -> list[Expr]:
        body, sources = body_at(stage, self._indices(stage, row, inner)), {**self._result.sources, **given}
        if not is_reduction(stage):
            return [inline(body, sources)]
        extents = _reduced_extents(stage)
        if not dims.same_shape(_long(extents), self._span):
            raise NotRows
        at = {axis.var: dims.as_expr(index) for axis, index in zip(body.axis, _spread(extents, inner))}
        return [inline(substitute(source, at), sources) for source in body.source]

    def _indices(self, stage: Tensor, row: Sequence[Dim], inner: Sequence[Dim]) -> list[Dim]:
        """A stage's indices at a position. It has one element for each row, or one for each position."""
        shape = shape_of(stage)
        if dims.same_shape(_long(shape), _long(self._row_shape)):
            return _spread(shape, row)
        if len(shape) != len(self._row_shape) or is_reduction(stage):
            raise NotRows
        along = [size if dims.is_constant(own, 1) else 1 for size, own in zip(shape, self._row_shape)]
        expected = [size * own for size, own in zip(along, self._row_shape)]
        if not dims.same_shape(_long(along), self._span) or not dims.same_shape(expected, shape):
            raise NotRows
        return [a + b for a, b in zip(_spread(self._row_shape, row), _spread(along, inner))]

    def _probe(self, *position: Expr) -> list[Expr]:
        """All that is computed at a position. Checks that each pass is read at that position alone."""
        row, inner = position[: len(position) - len(self._span)], position[len(position) - len(self._span) :]

        def checking(stage: Tensor) -> Callable[..., Expr]:
            def read(*indices: Expr) -> Expr:
                if not dims.same_shape(indices, self._indices(stage, row, inner)):
                    raise NotRows
                return tirx.Var("pass", dtype_of(stage))

            return read

        given: dict[int, Reader] = {}
        computed = []
        for stages in self.passes:
            computed += self._terms(stages[0], row, inner, given)
            given |= {identity(stage): checking(stage) for stage in stages}
        if not self.result_spans_row and any(not is_reduction(stages[0]) for stages in self.passes):
            raise NotRows
        return [*computed, self._result.store(self._indices(self._result.tensor, row, inner), given)]


def _reduced_extents(stage: Tensor) -> Shape:
    return tuple(dims.simplify(axis.dom.extent) for axis in stage.op.reduce_axis)


def _long(shape: Sequence[Dim]) -> Shape:
    return tuple(size for size in shape if not dims.is_constant(size, 1))


def _spread(shape: Sequence[Dim], indices: Sequence[Dim]) -> list[Dim]:
    """Indices for all axes from those for the long ones."""
    remaining = iter(indices)
    return [0 if dims.is_constant(size, 1) else next(remaining) for size in shape]
