"""Checking and timing candidates, many at once, and finding the one to blame if that fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tvm_ops.codegen import pipeline
from tvm_ops.codegen.program import Origin
from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Var
from tvm_ops.runtime.agreement import difference
from tvm_ops.runtime.model import Array
from tvm_ops.targets import Gpu
from tvm_ops.tuning.lab import Failure, Lab
from tvm_ops.tuning.trials import Candidate, Probe, Settings, Trial, Trials
from tvm_ops.tuning.workloads import Workload, seconds_of
from tvm_ops.tuning_logs.record import Setting, Status

_PROCESSES = 3

_Outcome = TypeVar("_Outcome")


@dataclass(frozen=True)
class Timing:
    """A candidate's seconds and those of the setting that it is to replace, by process and turn."""

    before: Array
    after: Array
    saved: Array  # In it and in the kernels that follow it.


class Experiments:
    def __init__(
        self, trials: Trials, lab: Lab, default: Trial, workloads: Mapping[str, Workload], sizes: Mapping[Var, Dim]
    ) -> None:
        self._trials, self._lab, self._default, self._workloads, self._sizes = trials, lab, default, workloads, sizes
        self._base: tuple[Settings, Trial] = {}, default
        self._right: set[Candidate] = set()

    def check(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Status]]:
        """What is wrong with each that does not give the default's results, as soon as that is known."""
        return _blaming([each for each in candidates if each not in self._right], self._check)

    def time(self, batch: Sequence[Sequence[Candidate]], base: Settings) -> Iterator[tuple[Candidate, Timing | Status]]:
        """The candidates of each part of the batch take their places in one trial, which takes turns with the base."""
        candidates = [each for part in batch for each in part]
        yield from self.check(candidates)
        if self._base[0] != base:
            if self._base[1] is not self._default:
                self._base[1].path.unlink()
            self._base = dict(base), self._trials.write(self._trials.plan(base))
        right = [each for each in candidates if each in self._right]
        yield from _blaming(right, lambda some: self._time([[each for each in part if each in some] for part in batch]))

    @contextmanager
    def built(self, settings: Sequence[Settings]) -> Iterator[list[Trial]]:
        """Nothing is being compiled any more inside the block, so the machine is quiet."""
        with _building(), pipeline.workers() as pool:
            jobs = [pool.submit(self._trials.write, self._trials.plan(each)) for each in settings]
            trials = [job.result() for job in jobs]
        try:
            yield trials
        finally:
            for trial in trials:
                trial.path.unlink()

    def _check(self, candidates: Sequence[Candidate]) -> dict[Candidate, Status]:
        wanted: dict[Origin, list[Setting]] = {}
        for workload, setting in candidates:
            wanted.setdefault(self._workloads[workload].origin, []).append(setting)
        with _building():
            program, probes = self._trials.plan_probes(wanted)
            trial = self._trials.write(program)
        try:
            outputs = self._lab.results(trial)
        finally:
            trial.path.unlink()
        results = ([self._elements(probe, outputs) for probe in each] for each in probes)
        faults = {}
        for origin, settings in wanted.items():
            reference = next(results)
            for setting in settings:
                if not all(map(self._agree, next(results), reference)):
                    faults[Candidate(origin.workload, setting)] = Status.WRONG
        self._right.update(each for each in candidates if each not in faults)
        return faults

    def _elements(self, probe: Probe, outputs: Mapping[str, Array]) -> Array:
        shape, steps = ([dims.replace(n, self._sizes) for n in each] for each in (probe.info.shape, probe.info.steps))
        flat = outputs[probe.name]
        return np.ndarray(shape, flat.dtype, flat.view(np.uint8).data, 0, [step * flat.itemsize for step in steps])

    def _agree(self, got: Array, wanted: Array) -> bool:
        target = self._trials.target
        return difference(got, wanted, target.precision if isinstance(target, Gpu) else "fp32").is_allowed

    def _time(self, batch: Sequence[Sequence[Candidate]]) -> dict[Candidate, Timing | Status]:
        (settings, base), parts = self._base, [part for part in batch if part]
        count = min(self._lab.devices.count(), len(parts))
        with self.built([{**settings, **dict(part)} for part in parts]) as trials:
            measured = self._lab.times([[base, *trials[n::count]] for n in range(count)], _PROCESSES, by_kernel=True)
        timings: dict[Candidate, Timing | Status] = {}
        for n, (before, *afters) in enumerate(measured):
            for part, trial, after in zip(parts[n::count], trials[n::count], afters):
                for candidate in part:
                    name = candidate.workload
                    saved = seconds_of(name, base, before, ()) - seconds_of(name, trial, after, ())
                    timings[candidate] = Timing(seconds_of(name, base, before), seconds_of(name, trial, after), saved)
        return timings


def _blaming(
    candidates: Sequence[Candidate], attempt: Callable[[Sequence[Candidate]], Mapping[Candidate, _Outcome]]
) -> Iterator[tuple[Candidate, _Outcome | Status]]:
    """Halve what fails, until it is one candidate."""
    try:
        yield from attempt(candidates).items() if candidates else ()
    except Failure as failure:
        if half := len(candidates) // 2:
            yield from _blaming(candidates[:half], attempt)
            yield from _blaming(candidates[half:], attempt)
        else:
            yield candidates[0], failure.status


@contextmanager
def _building() -> Iterator[None]:
    """The default has been built, so it is a candidate that the compiler fails on. A full disk is no such fault."""
    try:
        yield
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        raise Failure(Status.UNBUILT, str(error)) from error
