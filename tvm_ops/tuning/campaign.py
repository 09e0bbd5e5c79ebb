"""Spending the budget where the time is, a batch of candidates at a time."""

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tvm_ops.codegen import routine
from tvm_ops.files import StrPath
from tvm_ops.runtime.model import Array
from tvm_ops.tuning import verdict
from tvm_ops.tuning.clock import Clock
from tvm_ops.tuning.experiments import Experiments, Timing
from tvm_ops.tuning.finale import Finale
from tvm_ops.tuning.lab import Lab
from tvm_ops.tuning.report import Report, Row
from tvm_ops.tuning.search import Search
from tvm_ops.tuning.space import Space
from tvm_ops.tuning.trials import Candidate, Settings, Trial, Trials
from tvm_ops.tuning.workloads import Workload, can_be_probed, survey
from tvm_ops.tuning_logs import log
from tvm_ops.tuning_logs.machine import Machine
from tvm_ops.tuning_logs.record import FAULTS, Record, Status, standing

# As parts of the model's time: the least workload that is looked at, and the least gain that is worth a candidate.
_LEAST_SHARE = 0.002
_LEAST_GAIN = 0.0001
_CANDIDATES_FOR_A_CORE = 16
_FIRST_BATCH = 8
# The trials that take turns on one device, and the room that their weights may fill.
_MOST_TRIALS = 5
_MOST_BYTES = 2 << 30


class Campaign:
    def __init__(
        self,
        trials: Trials,
        lab: Lab,
        default: Trial,
        inputs: Sequence[Array],
        tuning_log: StrPath,
        earlier: Iterable[Record],
    ) -> None:
        self._trials, self._lab, self._default, self._log = trials, lab, default, tuning_log
        lab.model_seconds = float(lab.times([[default]], 1, by_kernel=False)[0][0].min())
        self._workloads = survey(default, lab.times([[default]], 1, by_kernel=True)[0][0])
        self._machine = Machine.of(trials.target, lab.devices.report(), lab.threads)
        self._total = sum(each.seconds for each in self._workloads.values())
        self._defaults = {name: trials.default_of(each.origin) for name, each in self._workloads.items()}
        self._earlier = [record for record in earlier if record.machine == self._machine]
        # However small it is, what the log decides must be part of the last comparison.
        decided = {record.workload for record in standing(self._earlier)}
        self._searches = {
            name: self._search_of(each)
            for name, each in self._workloads.items()
            if (each.seconds >= _LEAST_SHARE * self._total or name in decided) and can_be_probed(each.origin, default)
        }
        sizes = default.program.sizes_given(array.shape for array in inputs)
        self._experiments = Experiments(trials, lab, default, self._workloads, sizes)
        self._outcomes: dict[Candidate, str] = {}

    def run(self, clock: Clock, starts_poor: bool) -> Report:
        logged = self._resume()
        start = self._start_poor() if starts_poor else {}
        finale = Finale(self._lab, self._experiments, self._default, clock)
        reserve = finale.seconds
        most, size = _CANDIDATES_FOR_A_CORE * len(os.sched_getaffinity(0)), _FIRST_BATCH
        # However short the budget, a run does one batch, so that reruns get somewhere.
        while (batch := self._arrange(self._proposals(), size)) and (clock.left > reserve or not self._outcomes):
            left = clock.left
            self._measure(batch)
            saved = sum(self._workloads[n].seconds * (1 - 1 / s.speedup(s.best)) for n, s in self._searches.items())
            clock.say(f"{len(self._outcomes)} candidates, about {saved / self._total:.1%} saved")
            pace = (left - clock.left) / sum(map(len, batch))
            size = max(1, min(most, int((clock.left - reserve) / pace)))
        clock.say("comparing with the default")
        return self._conclude(finale, logged, start, is_exhausted=not batch)

    def _search_of(self, workload: Workload) -> Search:
        group, target = workload.origin.group, self._trials.target
        operands = routine.operands_of(group, [place.info for place in workload.origin.places])
        apart = routine.pose_apart(group, operands, target)
        space = Space(routine.pose(group, operands, target), apart[0] if apart else None)
        default = space.locate(self._defaults[workload.name])
        assert default is not None
        return Search(space, default)

    def _resume(self) -> Settings:
        """Returns what compiling with the log has chosen so far."""
        records = [record for record in self._earlier if record.workload in self._searches]
        if unfit := sum(not self._searches[record.workload].learn(record) for record in records):
            log.notice("skipping %d of the records in %s, whose knobs are no longer offered", unfit, self._log)
        # They were right for the compiler of their day.
        records += self._note(self._experiments.check([*map(Candidate._make, self._best().items())]))
        chosen = {each.workload: self._searches[each.workload].space.locate(each.setting) for each in standing(records)}
        return {name: setting for name, setting in chosen.items() if setting and setting != self._defaults[name]}

    def _start_poor(self) -> Settings:
        poor = [Candidate(name, search.space.poor()) for name, search in self._searches.items()]
        while batch := self._arrange((each for each in poor if each not in self._outcomes), len(poor)):
            self._measure(batch)
        for name, setting in poor:
            if self._searches[name].runs_of(setting):
                self._searches[name].start_from(setting)
        return self._best()

    def _best(self) -> Settings:
        return {name: search.best for name, search in self._searches.items() if search.best != self._defaults[name]}

    def _proposals(self) -> Iterator[Candidate]:
        """Those that are expected to gain the model the most come first."""

        def weighed(name: str, search: Search) -> Iterator[tuple[float, Candidate]]:
            for gain, setting in search.proposals():
                if (gain := gain * self._workloads[name].seconds / self._total) < _LEAST_GAIN:
                    return
                yield gain, Candidate(name, setting)

        streams = [weighed(name, search) for name, search in self._searches.items()]
        return (candidate for _, candidate in heapq.merge(*streams, key=lambda pair: -pair[0]))

    def _arrange(self, candidates: Iterable[Candidate], size: int) -> list[list[Candidate]]:
        """Share them out among trials. Neighbours sway each other's times, so no trial changes both."""

        def clash(a: str, b: str) -> bool:
            return a == b or a in self._workloads[b].followers or b in self._workloads[a].followers

        fitting = _MOST_BYTES // max(self._default.contents.weights_bytes, 1) - 1
        count = max(1, min(_MOST_TRIALS, fitting)) * self._lab.devices.count()
        batch: list[list[Candidate]] = [[] for _ in range(count)]
        for candidate in candidates:
            for part in batch:
                if not any(clash(candidate.workload, other.workload) for other in part):
                    part.append(candidate)
                    break
            if sum(map(len, batch)) == size:
                break
        return [part for part in batch if part]

    def _measure(self, batch: list[list[Candidate]]) -> None:
        self._note(self._experiments.time(batch, self._best()))

    def _note(self, outcomes: Iterable[tuple[Candidate, Timing | Status]]) -> list[Record]:
        """Each is logged at once, to outlast a kill. The searches learn last, since all are timed against one base."""
        records = []
        for each in outcomes:
            records.append(record := self._record(*each))
            log.append(self._log, [record])
        for record in records:
            self._searches[record.workload].learn(record)
            self._outcomes[Candidate(record.workload, record.setting)] = record.status
            if record.status == Status.WRONG:
                log.notice("%s gives other results than the default for %s", record.setting, record.workload)
        return records

    def _record(self, candidate: Candidate, outcome: Timing | Status) -> Record:
        if isinstance(outcome, Status):
            return Record(self._machine, *candidate, outcome)
        search, status = self._searches[candidate.workload], Status.TIMED
        ratio = float(np.median(outcome.after / outcome.before))
        if runs := search.runs_of(candidate.setting):
            # What the following kernels gain or lose is too noisy to rank by, and so counts only in a rerun. It may
            # exceed a small kernel's own time, hence the bound.
            ratio = max(1 - float(np.median(outcome.saved / outcome.before)), ratio / 2)
            status = Status.CONFIRMED if verdict.wins_again(outcome, runs) else status
        seconds = float(np.median(outcome.after)) / self._workloads[candidate.workload].count
        return Record(self._machine, *candidate, status, seconds, search.speedup(search.best) / ratio)

    def _conclude(self, finale: Finale, logged: Settings, start: Settings, is_exhausted: bool) -> Report:
        found = self._best()
        kept, race = finale.decide(logged, found, start)
        rows, choices = [], []
        for name, (before, after) in finale.compare(kept, self._workloads).items():
            workload, setting = self._workloads[name], kept.get(name, self._defaults[name])
            rows.append(
                Row(name, workload.origin.group.label, workload.count, before, after, str(setting), name in kept)
            )
            if kept.get(name) != logged.get(name):
                speedup = before / after if name in kept else 1
                choices.append(Record(self._machine, name, setting, Status.CHOSEN, after / workload.count, speedup))
        log.append(self._log, choices)
        failed = sum(each in FAULTS for each in self._outcomes.values())
        before, after, at_start, at_end = map(race.seconds, ({}, kept, start, found))
        return Report(
            str(self._machine), before, after, at_start, at_end, len(self._outcomes), failed, is_exhausted, rows
        )
