"""Reductions, softmax and the norms. A task makes all passes over its rows while they are in the cache."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import body_at, element
from tvm_ops.expr.walk import Expr, Tensor, dtype_of, identity, is_reduction, substitute
from tvm_ops.ops.build import compute, guarded, shape_of
from tvm_ops.ops.reducers import Reducer, over
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, accumulate, below, loops_of, run_in_parallel
from tvm_ops.schedules.cpu.rows import NotRows, Rows
from tvm_ops.schedules.problem import Implementation, Problem, Result
from tvm_ops.targets import Cpu

# Independent partial results, to cover the latency of an addition.
_MOST_VECTORS = 4
# A reduction with fewer tasks than this is cut into parts of about `_PART` elements, for the threads to share.
_ENOUGH_TASKS = 16
_PART = 1 << 14


@dataclass(frozen=True)
class Reduction(Implementation):
    name = "rows"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return None if all(map(has_rows, problem.results)) else "its stages do not all work on the same rows"

    def emit(self, problem: Problem) -> None:
        for result in problem.results:
            add_rows(problem, result)


def has_rows(result: Result) -> bool:
    try:
        Rows(result)
    except NotRows:
        return False
    return True


def add_rows(problem: Problem, result: Result) -> None:
    nest = _Nest(Rows(result), problem.target)
    if (parts := _parts(nest)) > 1:
        nest = _Nest(Rows(_after_parts(problem, result, parts)), problem.target)
    nest.add_to(problem)


class _Nest:
    """A vector runs along a row if that is how the row lies in memory, and otherwise across neighbouring rows."""

    def __init__(self, rows: Rows, cpu: Cpu) -> None:
        self.rows = rows
        *outer, across = rows.across.extents
        *self.inner, along = rows.along.extents

        def terms(row: Dim, inner: Dim) -> list[Expr]:
            return rows.terms(rows.passes[0][0], [*[0] * len(outer), row], [*[0] * len(self.inner), inner], {})

        fits_along = axes.reads_consecutively(lambda i: terms(0, i)) and dims.estimate(along) >= cpu.lanes // 2
        self.is_along = fits_along or dims.estimate(across) < min(dims.estimate(along), cpu.lanes // 2)
        self.columns = along if self.is_along else across
        self.lanes = cpu.lanes
        self.width = _width(self.columns, cpu.lanes)
        self.chunks = dims.ceil_div(self.columns, self.width)
        # Whichever axis the vectors run along is counted in chunks of `width`.
        self.tasks = [*outer, across if self.is_along else self.chunks]
        self.steps = [*self.inner, self.chunks if self.is_along else along]
        self._values: dict[int, Callable[..., Expr]] = {}
        self._placements: list[Callable[..., None]] = []

    def add_to(self, problem: Problem) -> None:
        for number, stages in enumerate(self.rows.passes):
            (self._reduce if is_reduction(stages[0]) else self._keep)(f"pass{number}", stages)
        spans = self.rows.result_spans_row
        width = self.width if spans or not self.is_along else 1
        shape = [*self.tasks, *(self.steps if spans else [1] * len(self.steps)), width]

        def finish(*indices: Expr) -> Expr:
            row, inner, exists = self._position(indices)
            return self.rows.store(row, inner, self._known(indices), exists if spans or not self.is_along else [])

        problem.add(compute(shape, finish, OUTPUT), self._schedule, Reduction())

    def _schedule(self, sch: Schedule) -> None:
        loops = loops_of(sch, OUTPUT)
        run_in_parallel(sch, loops[: len(self.tasks)])
        sch.vectorize(loops[-1])
        for place in reversed(self._placements):
            place(sch, at=loops[len(self.tasks) - 1])

    def _position(self, indices: Sequence[Expr]) -> tuple[list[Expr], list[Expr], list[Any]]:
        """From (task..., step..., lane) to the row, the place in it, and the conditions for them to exist."""
        row, inner = list(indices[: len(self.tasks)]), list(indices[len(self.tasks) : -1])
        vectorized = inner if self.is_along else row
        vectorized[-1] = vectorized[-1] * self.width + indices[-1]
        return row, inner, below(vectorized[-1], self.columns, self.chunks * self.width)

    def _known(self, indices: Sequence[Expr]) -> dict[int, Expr]:
        return {key: read(*indices) for key, read in self._values.items()}

    def _terms(self, stage: Tensor, indices: Sequence[Expr], neutral: Sequence[Any]) -> list[Expr]:
        row, inner, exists = self._position(indices)
        terms = self.rows.terms(stage, row, inner, self._known(indices))
        return [guarded(exists, term, otherwise) for term, otherwise in zip(terms, neutral)]

    def _keep(self, name: str, stages: list[Tensor]) -> None:
        kept = compute([*self.tasks, *self.steps, self.width], lambda *i: self._terms(stages[0], i, [0])[0], name)
        self._values[identity(stages[0])] = kept
        self._placements.append(lambda sch, at: sch.vectorize(loops_of(sch, name, at)[-1]))

    def _reduce(self, name: str, stages: list[Tensor]) -> None:
        combiner = stages[0].op.body[0].combiner

        def stage(label: str, width: int, extents: Sequence[Dim], terms: Callable[..., list[Expr]]) -> list[Tensor]:
            def body(*i: Expr) -> Any:
                return over(_reducer(combiner), extents, lambda *k: terms(i[:-1], k, i[-1]))

            made = compute([*self.tasks, width], body, label)
            self._placements.append(functools.partial(accumulate, name=label, tile_rank=1))
            return list(made) if isinstance(made, tuple) else [made]

        width, neutral = self.width, combiner.identity_element
        totals = stage(
            name, width, self.steps, lambda task, k, lane: self._terms(stages[0], [*task, *k, lane], neutral)
        )
        # Along a row the lanes are partial results. Folding them in steps keeps the chain of additions short.
        for narrower in (self.lanes, 4, 1) if self.is_along else ():
            if narrower < width and width % narrower == 0:
                wide, parts, width = totals, [width // narrower], narrower
                totals = stage(
                    f"{name}_{width}", width, parts, lambda task, k, lane: [t(*task, k[0] * width + lane) for t in wide]
                )
        for original, total in zip(stages, totals):
            self._values[identity(original)] = functools.partial(self._total_at, total)

    def _total_at(self, total: Tensor, *indices: Expr) -> Expr:
        return total(*indices[: len(self.tasks)], dims.as_expr(0) if self.is_along else indices[-1])


def _width(columns: Dim, lanes: int) -> int:
    """The elements that are worked on at once: whole vectors, as many as leave no tail if that can be had."""
    if not isinstance(columns, int):
        return lanes
    if columns < lanes:
        return max(columns, 1)
    vectors = -(-columns // lanes)
    return lanes * next(count for count in range(_MOST_VECTORS, 0, -1) if vectors % count == 0 or vectors > 16 * count)


def _reducer(combiner: Any) -> Reducer:
    def reduce(terms: Sequence[Expr], axis: Any) -> list[Expr]:
        return [tirx.Reduce(combiner, terms, axis, tirx.const(True), index, []) for index in range(len(terms))]

    return reduce


def _parts(nest: _Nest) -> int:
    """How many parts to cut a lone reduction into. It depends on sizes alone, so threads never change a result."""
    rows = nest.rows
    if len(rows.passes) > 1 or len(rows.passes[0]) > 1 or dims.estimate(dims.product(nest.tasks)) >= _ENOUGH_TASKS:
        return 1
    return min(_ENOUGH_TASKS, dims.estimate(dims.product(nest.steps)) * nest.width // _PART)


def _after_parts(problem: Problem, result: Result, most: int) -> Result:
    """Add a nest that reduces each part, and return what is left to do."""
    stage = next(filter(is_reduction, result.stages))
    shape, combiner = shape_of(stage), stage.op.body[0].combiner
    extents = [dims.simplify(axis.dom.extent) for axis in stage.op.reduce_axis]
    cut = next((axis for axis, extent in enumerate(extents) if dims.estimate(extent) >= most), 0)
    length = dims.ceil_div(extents[cut], most)
    count = dims.ceil_div(extents[cut], length) if isinstance(length, int) else most

    def reduce_part(part: Expr, *row: Expr) -> Any:
        body = body_at(stage, row)

        def term(*k: Expr) -> list[Expr]:
            indices = [part * length + index if axis == cut else index for axis, index in enumerate(k)]
            value = substitute(body.source[0], {axis.var: index for axis, index in zip(body.axis, indices)})
            return [guarded(below(indices[cut], extents[cut], count * length), value, combiner.identity_element[0])]

        return over(_reducer(combiner), [length if axis == cut else n for axis, n in enumerate(extents)], term)

    buffer = problem.temporary([count, *shape], dtype_of(stage))
    _Nest(Rows(Result(encoded(compute(buffer.shape, reduce_part)), result.sources, buffer)), problem.target).add_to(
        problem
    )
    total = compute(shape, lambda *row: over(_reducer(combiner), [count], lambda part: [buffer(part, *row)]))
    sources = {**result.sources, identity(stage): total}
    rest = compute(shape_of(result.tensor), lambda *i: element(result.tensor, i, sources))
    return Result(rest, {}, result.destination)


def encoded(stage: Tensor) -> Tensor:
    """A stage in the storage type of its own type."""
    return compute(shape_of(stage), lambda *i: dtypes.encode(stage(*i), dtype_of(stage)))
