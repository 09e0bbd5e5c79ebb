"""What is known of one workload, and what to try next. It all follows from the records, so a log resumes it."""

import math
import statistics
from collections.abc import Iterator

from tvm_ops.tuning.space import Space
from tvm_ops.tuning.surrogate import Surrogate
from tvm_ops.tuning_logs.record import FAULTS, Record, Setting, Status

# The least gain that is worth a rerun, and the least that is worth hoping for, as parts of the workload's time.
_PROMISING = 0.015
_LEAST_HOPE = 0.004
_MOST_RUNS = 4
# Each candidate that gains nothing leaves this much of the hope.
_PATIENCE = 0.92
_STARTING_POINTS = 3
# The cost model is seldom off by this much, and what such a setting takes says nothing about good ones.
_HOPELESS = 0.4


class Search:
    def __init__(self, space: Space, default: Setting) -> None:
        self.space, self.best = space, default
        self._times: dict[Setting, list[float]] = {default: [0.0]}  # Logarithms, relative to the default's.
        self._failed: set[Setting] = set()
        self._default, self._misses = default, 0

    def speedup(self, setting: Setting) -> float:
        return math.exp(-self._time(setting))

    def runs_of(self, setting: Setting) -> int:
        return len(self._times.get(setting, ()))

    def learn(self, record: Record) -> bool:
        """Returns whether the record still fits."""
        if (setting := self.space.locate(record.setting)) is None:
            return False
        if record.status in FAULTS:
            self._failed.add(setting)
            self._misses += 1
            self.best = self._default if setting == self.best else self.best
        elif record.speedup and record.status in (Status.TIMED, Status.CONFIRMED, Status.CHOSEN):
            time = -math.log(record.speedup)
            if setting not in self._times:
                self._misses = 0 if time < self._time(self.best) - _PROMISING else self._misses + 1
            # The first run of a winner was picked for being fast, and so flatters it.
            self._times[setting] = [*self._times.get(setting, ()), time] if record.status == Status.TIMED else [time]
            self.best = self.best if record.status == Status.TIMED else setting
        return True

    def start_from(self, setting: Setting) -> None:
        """Forget all but this setting, which has been timed."""
        self.best, self._times, self._misses = setting, {setting: self._times[setting]}, 0

    def proposals(self) -> Iterator[tuple[float, Setting]]:
        """Settings to time, with the part of the default's time that each is expected to gain. The best comes first."""
        ranked = sorted((each for each in self._times if each not in self._failed), key=self._time)
        reruns = [each for each in ranked if self._time(each) < self._time(self.best) - _PROMISING]
        if rerun := next((each for each in reruns if len(self._times[each]) < _MOST_RUNS), None):
            yield math.inf, rerun
        nearby = (each for start in (self.best, *ranked[:_STARTING_POINTS]) for each in self.space.around(start))
        untried = [each for each in (*self.space.candidates, *nearby) if each not in self._failed]
        times = {each: times for each, times in self._times.items() if self._is_likely(each) or self._time(each) <= 0}
        pool = [*times, *(each for each in untried if self._is_likely(each) and each not in self._times)]
        surrogate = Surrogate({each: min(self.space.expectation(each), _HOPELESS) for each in pool}, times)
        best, misses = self._time(rerun or self.best), self._misses
        while (taken := surrogate.take(best)) and (hope := taken[0] * _PATIENCE**misses) >= _LEAST_HOPE:
            yield -math.expm1(-hope) * math.exp(best), taken[1]
            misses += 1

    def _is_likely(self, setting: Setting) -> bool:
        return self.space.expectation(setting) < _HOPELESS

    def _time(self, setting: Setting) -> float:
        return statistics.fmean(self._times.get(setting, [0.0]))
