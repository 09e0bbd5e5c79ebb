"""The last comparisons with the default, which decide what is kept."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tvm_ops.runtime.model import Array
from tvm_ops.tuning import verdict
from tvm_ops.tuning.clock import Clock
from tvm_ops.tuning.experiments import Experiments
from tvm_ops.tuning.lab import Lab
from tvm_ops.tuning.trials import Settings, Trial
from tvm_ops.tuning.workloads import Workload, seconds_of

# A race has up to so many rounds, of so many processes.
_ROUNDS = 4
_PROCESSES = 8


class Race:
    """Whole calls in turns. The first contender is the default."""

    def __init__(self, contenders: Sequence[Settings], times: Array) -> None:
        """`times` are by contender, process and turn."""
        self._contenders, self._seconds = contenders, float(np.median(times[0]))
        self._ratios = np.median(times / times[0], 2)

    def seconds(self, settings: Settings) -> float:
        return self._seconds * float(np.median(self._ratios[self._contenders.index(settings)]))

    def is_clearly_faster(self, settings: Settings) -> bool:
        return verdict.is_clearly_faster(self._ratios[self._contenders.index(settings)])


class Finale:
    def __init__(self, lab: Lab, experiments: Experiments, default: Trial, clock: Clock) -> None:
        self._lab, self._experiments, self._default, self._clock = lab, experiments, default, clock

    @property
    def seconds(self) -> float:
        """About what it takes with one round."""
        return 1 + 7 * (1 + _PROCESSES / self._lab.devices.count()) * self._lab.seconds_to_time(self._default)

    def decide(self, logged: Settings, found: Settings, start: Settings) -> tuple[Settings, Race]:
        """What was found must be clearly faster than the default. What is logged already must only not be slower."""
        challengers = [each for each in (found, self._sift(found)) if each and each != logged]
        everyone: list[Settings] = [{}, logged, found, *challengers, start]
        contenders = [each for number, each in enumerate(everyone) if each not in everyone[:number]]
        with self._experiments.built(contenders[1:]) as trials:
            rounds = []
            for _ in range(_ROUNDS):
                rounds.append(self._times(trials, by_kernel=False))
                race = Race(contenders, np.concatenate(rounds, 1))
                if not challengers or any(map(race.is_clearly_faster, challengers)) or self._clock.left < 0:
                    break
        return min([{}, logged, *filter(race.is_clearly_faster, challengers)], key=race.seconds), race

    def compare(self, kept: Settings, workloads: Mapping[str, Workload]) -> dict[str, tuple[float, float]]:
        """Each workload's seconds before and after. They are measured anew, since a winner's old times flatter it."""
        with self._experiments.built([kept] if kept else []) as trials:
            times, tuned = self._times(trials, by_kernel=True), [self._default, *trials][-1]
        pairs = {}
        for name in workloads:
            before, after = seconds_of(name, self._default, times[0]), seconds_of(name, tuned, times[-1])
            seconds = float(np.median(before))
            pairs[name] = seconds, seconds * float(np.median(after / before)) if before.all() else seconds
        return pairs

    def _sift(self, found: Settings) -> Settings:
        """The settings that still win beside all the others, which have moved tensors in memory and between cores."""
        if len(found) < 2:
            return found
        with self._experiments.built([found]) as (trial,):
            before, after = self._times([trial], by_kernel=True)

        def wins(name: str) -> bool:
            ratios = seconds_of(name, trial, after, found) / seconds_of(name, self._default, before, found)
            return verdict.is_mostly_faster(np.median(ratios, 1))

        return {name: setting for name, setting in found.items() if wins(name)}

    def _times(self, trials: Sequence[Trial], by_kernel: bool) -> list[Array]:
        """For the default and each trial, the seconds by process and turn, from all devices."""
        count = self._lab.devices.count()
        rounds = self._lab.times([[self._default, *trials]] * count, math.ceil(_PROCESSES / count), by_kernel)
        return [np.concatenate(each) for each in zip(*rounds)]
