"""The nest for work on rows. A task makes all passes over its rows while they are in the cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast
from tvm_ops.expr.walk import Expr, Tensor, dtype_of, identity, is_reduction, substitute
from tvm_ops.ops.build import compute, guarded
from tvm_ops.ops.reducers import over, reducer_of
from tvm_ops.ops.shape import listed
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Loop,
    Schedule,
    accumulate,
    balanced,
    below,
    extent_of,
    keep_in_registers,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.rows import Rows
from tvm_ops.schedules.problem import Operand, Problem
from tvm_ops.schedules.sizes import named
from tvm_ops.targets import Cpu

# Independent partial results, to cover the latency of an addition.
_MOST_VECTORS = 4
# The steps that are taken between a load of a total from the cache and its store.
_STREAMS = 8

# From (task..., lane) to an expression for each term of a reduction.
_Totals: TypeAlias = Callable[..., list[Expr]]


class RowNest:
    """A vector runs along a row if that is how the row lies in memory, and otherwise across neighbouring rows."""

    def __init__(self, rows: Rows, cpu: Cpu) -> None:
        self.rows = rows
        *outer, across = rows.across.extents
        *self._inner, along = rows.along.extents

        def terms(row: Dim, inner: Dim) -> list[Expr]:
            return rows.terms(rows.passes[0][0], [*[0] * len(outer), row], [*[0] * len(self._inner), inner], {})

        fits_along = axes.reads_consecutively(lambda i: terms(0, i)) and dims.estimate(along) >= cpu.lanes // 2
        self.is_along = fits_along or dims.estimate(across) < min(dims.estimate(along), cpu.lanes // 2)
        self.columns = along if self.is_along else across
        widest = max(dtypes.itemsize(dtype_of(stage)) for stages in rows.passes for stage in stages)
        self._lanes = cpu.vector_bytes // min(widest, 4)
        # Across rows, a last chunk that moves back to end with them needs no test in the loop.
        is_wide = isinstance(self.columns, int) and self.columns >= self._lanes
        self._overlaps = is_wide and not self.is_along and not rows.result_spans_row
        if self._overlaps:
            _, vectors = balanced(dims.ceil_div(self.columns, self._lanes), _MOST_VECTORS)
            self.width = self._lanes * min(vectors, self.columns // self._lanes)
        elif self.is_along and not rows.result_spans_row:
            self.width = self._lanes * _MOST_VECTORS  # Its tail needs no tests, so nothing speaks for less.
        else:
            self.width = _width(self.columns, self._lanes)
        self.chunks = named(dims.ceil_div(self.columns, self.width))
        # Whichever axis the vectors run along is counted in chunks of `width`.
        self.tasks = [*outer, across if self.is_along else self.chunks]
        self.steps = [*self._inner, self.chunks if self.is_along else along]
        # Rows that come from memory are read in long runs, into more totals than registers hold.
        elements = dims.estimate(dims.product([*outer, across, *self._inner, along]))
        is_streamed = self._overlaps and len(rows.passes) == 1 and elements * widest > cpu.l2_bytes
        most = cpu.l1_bytes // 2 // (self.width * widest * len(rows.passes[0]))
        self._chunks_in_task: int = balanced(self.chunks, most)[1] if is_streamed else 1
        self._values: dict[int, Callable[..., Expr]] = {}
        self._placements: list[Callable[..., None]] = []

    def add_result(self, problem: Problem, description: object) -> None:
        def store(indices: Sequence[Expr]) -> Expr:
            row, inner, exists = self._position(indices)
            is_vector = self.rows.result_spans_row or not self.is_along
            return self.rows.store(row, inner, self._known(indices), exists if is_vector else [])

        if self.rows.result_spans_row:
            self._add(problem, [*self.steps, self.width], store, description)
        else:
            self._add(problem, [*[1] * len(self.steps), 1 if self.is_along else self.width], store, description)

    def add_totals(self, problem: Problem, buffer: Operand, shift: Dim, description: object) -> None:
        """Store each term of the only pass, in a buffer of the shape (term, rows...), `shift` rows further on."""

        def store(indices: Sequence[Expr]) -> Expr:
            *position, term, lane = indices
            row, _, exists = self._position([*position, lane])
            totals = [cast(total, buffer.info.dtype) for total in self._known([*position, lane]).values()]
            first, *others = self.rows.row_indices(row)
            value = dtypes.encode(listed(totals, term), buffer.info.dtype)
            return buffer.store([term, first + shift, *others], value, [] if self.is_along else exists)

        shape = [*[1] * len(self.steps), buffer.shape[0], 1 if self.is_along else self.width]
        self._add(problem, shape, store, description)

    def _add(self, problem: Problem, shape: Sequence[Dim], store: Callable[..., Expr], description: object) -> None:
        for number, stages in enumerate(self.rows.passes):
            (self._reduce if is_reduction(stages[0]) else self._keep)(f"pass{number}", stages)
        problem.add(compute([*self.tasks, *shape], lambda *i: store(i), OUTPUT), self._schedule, description)

    def _schedule(self, sch: Schedule) -> None:
        loops = loops_of(sch, OUTPUT)
        tasks = loops[: len(self.tasks)]
        if self._chunks_in_task > 1:
            tasks[-1], _ = sch.split(tasks[-1], [None, self._chunks_in_task])
        run_in_parallel(sch, tasks)
        sch.vectorize(loops[-1])
        for place in reversed(self._placements):
            place(sch, at=tasks[-1])

    def _position(self, indices: Sequence[Expr]) -> tuple[list[Expr], list[Expr], list[Any]]:
        """From (task..., step..., lane) to the row, the place in it, and the conditions for them to exist."""
        row, inner = list(indices[: len(self.tasks)]), list(indices[len(self.tasks) : -1])
        vectorized = inner if self.is_along else row
        start = vectorized[-1] * self.width
        if self._overlaps and self.columns % self.width:
            vectorized[-1] = tirx.Min(start, dims.as_expr(self.columns - self.width)) + indices[-1]
            return row, inner, [vectorized[-1] >= start]
        vectorized[-1] = start + indices[-1]
        return row, inner, below(vectorized[-1], self.columns, self.chunks * self.width)

    def _known(self, indices: Sequence[Expr]) -> dict[int, Expr]:
        return {key: read(*indices) for key, read in self._values.items()}

    def _terms(self, stage: Tensor, indices: Sequence[Expr], neutral: Sequence[Any] | None = None) -> list[Expr]:
        """With `neutral`, the position may lie past the last column."""
        row, inner, exists = self._position(indices)
        terms = self.rows.terms(stage, row, inner, self._known(indices))
        if neutral is None or self._overlaps:
            return terms
        return [guarded(exists, term, each) for term, each in zip(terms, neutral)]

    def _keep(self, name: str, stages: list[Tensor]) -> None:
        kept = compute([*self.tasks, *self.steps, self.width], lambda *i: self._terms(stages[0], i, [0])[0], name)
        self._values[identity(stages[0])] = kept
        self._placements.append(lambda sch, at: sch.vectorize(loops_of(sch, name, at)[-1]))

    def _reduce(self, name: str, stages: list[Tensor]) -> None:
        combiner = stages[0].op.body[0].combiner

        def terms(task: Sequence[Expr], k: Sequence[Expr], lane: Expr) -> list[Expr]:
            return self._terms(stages[0], [*task, *k, lane], combiner.identity_element)

        if self.is_along:
            totals = self._reduce_along(name, stages[0])
        else:
            totals = self._accumulator(name, combiner, self.width, self.steps, terms)
        for number, original in enumerate(stages):
            self._values[identity(original)] = functools.partial(self._total_at, totals, number)

    def _reduce_along(self, name: str, stage: Tensor) -> _Totals:
        """The lanes are partial results, which fold into ever narrower vectors, down to one number.

        Each width also takes as much of the row as it still can, so no loop tests for the row's end.
        """
        combiner, whole = stage.op.body[0].combiner, named(self.columns // self.width)
        parts: list[_Totals] = []
        wider = left = None
        for width in _narrowing(self.width, self._lanes):
            if parts and wider:
                wide = _combined(combiner, parts)

                def folded(task: Sequence[Expr], k: Sequence[Expr], lane: Expr) -> list[Expr]:
                    return wide(*task, k[0] * width + lane)

                parts = [self._accumulator(f"{name}_fold{width}", combiner, width, [wider // width], folded)]

            def terms(task: Sequence[Expr], k: Sequence[Expr], lane: Expr) -> list[Expr]:
                if left is None:
                    return self._terms(stage, [*task, *k, lane])
                within = named(self.columns % self.width - left) + k[-1] * width + lane
                return self._terms(stage, [*task, *k[:-1], dims.as_expr(whole), within])

            count = whole if left is None else named(left // width)
            if not dims.is_constant(count, 0) or (width == 1 and not parts):
                parts.append(self._accumulator(f"{name}_{width}", combiner, width, [*self._inner, count], terms))
            wider, left = width, dims.simplify(self.columns % width)
        return _combined(combiner, parts)

    def _accumulator(
        self, name: str, combiner: Any, width: int, extents: Sequence[Dim], terms: Callable[..., list[Expr]]
    ) -> _Totals:
        def body(*i: Expr) -> Any:
            return over(reducer_of(combiner), extents, lambda *k: terms(i[:-1], k, i[-1]))

        made = compute([*self.tasks, width], body, name)
        place = _accumulate_in_cache if self._chunks_in_task > 1 else functools.partial(accumulate, tile_rank=1)
        self._placements.append(functools.partial(place, name=name))
        return lambda *i: [each(*i) for each in (made if isinstance(made, tuple) else [made])]

    def _total_at(self, totals: _Totals, number: int, *indices: Expr) -> Expr:
        return totals(*indices[: len(self.tasks)], dims.as_expr(0) if self.is_along else indices[-1])[number]


def _accumulate_in_cache(sch: Schedule, name: str, at: Loop) -> None:
    """A few steps at a time pass over all the task's chunks, so that each step is one long stream through memory."""
    block, loops = sch.get_sblock(name), loops_of(sch, name, at)
    spatial = sum(axis.iter_type == axis.DataPar for axis in sch.get(block).iter_vars)
    (chunk, lane), (*outer, last) = loops[spatial - 2 : spatial], loops[spatial:]
    depth = extent_of(sch, last)
    factors = [each for each in range(1, _STREAMS + 1) if isinstance(depth, int) and depth % each == 0]
    steps, streams = sch.split(last, [None, max(factors, default=1)])
    sch.reorder(*outer, steps, chunk, streams, lane)
    keep_in_registers(sch, [streams, lane])
    sch.decompose_reduction(block, [*outer, steps][0])


def _combined(combiner: Any, parts: Sequence[_Totals]) -> _Totals:
    if len(parts) == 1:
        return parts[0]
    first, second = parts
    names = [*combiner.lhs, *combiner.rhs]
    return lambda *i: list(substitute(combiner.result, dict(zip(names, first(*i) + second(*i)))))


def _narrowing(width: int, lanes: int) -> list[int]:
    """Folding in steps keeps the chain of dependent operations short."""
    widths = [width]
    for narrower in (lanes, 16, 4, 1):
        if narrower < widths[-1] and widths[-1] % narrower == 0:
            widths.append(narrower)
    return widths


def _width(columns: Dim, lanes: int) -> int:
    """The elements that are worked on at once: whole vectors, as many as leave no tail if that can be had."""
    if not isinstance(columns, int):
        return lanes
    if columns < lanes:
        return max(columns, 1)
    vectors = -(-columns // lanes)
    return lanes * next(count for count in range(_MOST_VECTORS, 0, -1) if vectors % count == 0 or vectors > 16 * count)
