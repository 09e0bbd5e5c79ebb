"""Reductions, softmax and the norms. A team of threads makes all passes over a row, and joins by warp shuffles.

The teams and the parts of a long row depend on sizes alone and nothing is atomic, so every run gives the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor, dtype_of, identity, is_reduction, substitute
from tvm_ops.ops.sequential import Variable, bind, loop, loops, when
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.rows import RowImplementation, Rows
from tvm_ops.schedules.cuda.kernel import (
    THREADS,
    GpuImplementation,
    barrier,
    gpu_of,
    kernel,
    run,
    shared,
    shuffle_xor,
    unravel,
)
from tvm_ops.schedules.problem import Operand, Problem, Result
from tvm_ops.schedules.sizes import named
from tvm_ops.targets.gpu import WARP

# A thread takes at least so many elements of a row, or joining the team's totals would cost more than it saves.
_LEAST_STEPS = 4
# A sum starts afresh after so many terms, before it grows so large that it rounds them away.
_RUN = 256
# A row is shared among blocks only if each of their threads still has this much to do.
_LEAST_STEPS_IN_PART = 32
_THREADS_IN_MULTIPROCESSOR = 1024


@dataclass(frozen=True)
class GpuReduction(GpuImplementation, RowImplementation):
    name = "cuda_rows"

    def emit(self, problem: Problem) -> None:
        for result in problem.results:
            add_rows(problem, result)


def add_rows(problem: Problem, result: Result) -> None:
    _RowKernels(problem, Rows(result)).add()


@dataclass(frozen=True)
class _Member:
    """A thread's place: in which row, and as which of the team that shares it."""

    thread: Expr
    task: Expr
    rank: Expr
    is_active: Expr  # Threads past the last row read nothing, but must reach each shuffle and barrier.


class _RowKernels:
    def __init__(self, problem: Problem, rows: Rows) -> None:
        self._problem, self._rows = problem, rows
        self._count, self._length = named(dims.product(rows.across.extents)), named(dims.product(rows.along.extents))
        count, length = (dims.estimate(dims.product(each.extents)) for each in (rows.across, rows.along))
        outer, inner = ([0] * (len(each.extents) - 1) for each in (rows.across, rows.along))
        is_along = axes.reads_consecutively(lambda i: rows.terms(rows.passes[0][0], [*outer, 0], [*inner, i], {}))
        # Neighbouring threads read neighbouring addresses, so they are of one team only if that is how a row lies.
        self._is_along = is_along or count < WARP
        wanted = gpu_of(problem).multiprocessors * _THREADS_IN_MULTIPROCESSOR // max(count, 1)
        most = min(max(wanted, WARP), THREADS) if self._is_along else min(wanted, THREADS // WARP)
        self._team = 1 << max(min(most, length // _LEAST_STEPS), 1).bit_length() - 1
        is_lone = len(rows.passes) == 1 and not rows.result_spans_row
        self._parts = min(wanted, length // _LEAST_STEPS_IN_PART) // self._team if is_lone else 1

    def add(self) -> None:
        if self._parts > 1:
            return self._add_in_parts()
        with self._teams(self._count) as member:
            row, totals = unravel(member.task, self._rows.across.extents), dict[int, Expr]()
            for number, stages in enumerate(self._rows.passes):
                if is_reduction(stages[0]):
                    found = self._reduce(member, stages, self._length, lambda at: self._terms(number, row, at, totals))
                    totals |= dict(zip(map(identity, stages), found))
            return self._store(member, row, totals)

    def _add_in_parts(self) -> None:
        """Too few rows to fill the GPU: one kernel reduces parts of them, and another the parts' totals."""
        (stages,), parts, extents = self._rows.passes, self._parts, self._rows.across.extents
        buffers = [self._problem.temporary([self._count, parts], dtype_of(stage)) for stage in stages]
        size = named(dims.ceil_div(self._length, parts))
        with self._teams(self._count * parts) as member:
            part, task = unravel(member.task, [parts, self._count])
            row, start = unravel(task, extents), bind(part * size)
            length = bind(dims.minimum(size, self._length - start))
            totals = self._reduce(member, stages, size, lambda at: self._terms(0, row, bind(start + at), {}), length)
            for buffer, total in zip(buffers, totals):
                stored = dtypes.encode(total, buffer.info.dtype)
                run(buffer.store([task, part], stored, [member.is_active, member.rank < 1]))
        with self._teams(self._count) as member:
            totals = self._reduce(member, stages, parts, lambda at: _read(buffers, member.task, at))
            self._store(member, unravel(member.task, extents), dict(zip(map(identity, stages), totals)))

    @contextmanager
    def _teams(self, tasks: Dim) -> Iterator[_Member]:
        teams = THREADS // self._team
        with kernel(self._problem, GpuReduction(), dims.ceil_div(tasks, teams), THREADS) as (block, thread):
            if self._is_along:
                team, rank = unravel(thread, [teams, self._team])
            else:
                rank, team = unravel(thread, [self._team, teams])
            task = bind(block * teams + team)
            yield _Member(thread, task, rank, task < named(tasks))

    def _known(self, passes: int, row: Sequence[Expr], inner: Sequence[Expr], totals: dict[int, Expr]) -> Any:
        """The values of the first passes at a position. Computing a kept one again is cheaper than storing it."""
        known = dict(totals)
        for stage, *_ in self._rows.passes[:passes]:
            if not is_reduction(stage):
                known[identity(stage)] = bind(self._rows.terms(stage, row, inner, known)[0])
        return known

    def _terms(self, number: int, row: Sequence[Expr], position: Expr, totals: dict[int, Expr]) -> list[Expr]:
        inner = unravel(position, self._rows.along.extents)
        return self._rows.terms(self._rows.passes[number][0], row, inner, self._known(number, row, inner, totals))

    def _store(self, member: _Member, row: Sequence[Expr], totals: dict[int, Expr]) -> None:
        rows = self._rows
        if not rows.result_spans_row:
            return run(rows.store(row, [0] * len(rows.along.extents), totals, [member.is_active, member.rank < 1]))
        with when(member.is_active), loop(named(dims.ceil_div(self._length, self._team))) as step:
            position = bind(step * self._team + member.rank)
            with when(position < self._length):
                inner = unravel(position, rows.along.extents)
                return run(rows.store(row, inner, self._known(len(rows.passes), row, inner, totals), []))

    def _reduce(
        self, member: _Member, stages: list[Tensor], most: Dim, terms: Callable[..., list[Expr]], length: Dim = None
    ) -> list[Expr]:
        """The whole team's totals of `terms(position)` up to `length`, which is `most` unless it is given."""
        combiner, steps = stages[0].op.body[0].combiner, named(dims.ceil_div(most, self._team))
        is_short = isinstance(steps, int) and steps <= _RUN
        total = _Total(combiner)
        with when(member.is_active), loops([] if is_short else [named(dims.ceil_div(steps, _RUN))]) as runs:
            partial, first = (total, 0) if is_short else (_Total(combiner), runs[0] * _RUN)
            with loop(steps if is_short else dims.minimum(steps - first, _RUN)) as step:
                position = bind((first + step) * self._team + member.rank)
                with when(position < (most if length is None else length)):
                    partial.take(terms(position))
            if not is_short:
                total.take(partial.values)
        self._join(member, total)
        return [*map(bind, total.values)]

    def _join(self, member: _Member, total: "_Total") -> None:
        """Leave the team's total with each of its members."""
        in_warp = min(self._team, WARP) if self._is_along else 1
        for bit in range(in_warp.bit_length() - 1):
            total.take([shuffle_xor(value, 1 << bit) for value in total.values])
        if in_warp == self._team:
            return
        exchanges = [shared([THREADS], dtype_of(value)) for value in total.values]
        for exchange, value in zip(exchanges, total.values):
            exchange[member.thread] = value
        barrier()
        apart = 1 if self._is_along else THREADS // self._team
        leader = bind(member.thread - member.rank * apart)
        total.clear()
        with loop(self._team // in_warp) as other:
            total.take([exchange[leader + other * in_warp * apart] for exchange in exchanges])


def _read(buffers: Sequence[Operand], *indices: Expr) -> list[Expr]:
    return [buffer(*indices) for buffer in buffers]


class _Total:
    """The running result of a reduction, with a variable for each of its terms."""

    def __init__(self, combiner: Any) -> None:
        self._combiner, self._variables = combiner, [*map(Variable, combiner.identity_element)]

    @property
    def values(self) -> list[Expr]:
        return [variable.value for variable in self._variables]

    def clear(self) -> None:
        self._set(self._combiner.identity_element)

    def take(self, terms: Sequence[Expr]) -> None:
        names = [*self._combiner.lhs, *self._combiner.rhs]
        self._set(substitute(self._combiner.result, dict(zip(names, map(bind, [*self.values, *terms])))))

    def _set(self, values: Sequence[Expr]) -> None:
        for variable, value in zip(self._variables, values):
            variable.value = value
