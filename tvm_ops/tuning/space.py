"""The settings that a workload can take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tvm_ops import strategy
from tvm_ops.schedules.problem import Implementation, Problem
from tvm_ops.strategy.knobs import Changes, changed, recall, setting_of
from tvm_ops.targets import Gpu
from tvm_ops.tuning_logs.record import Setting

# What is expected of a setting, as logarithms of its time, where the cost model has no say.
_FOR_AN_ALTERNATIVE = 0.005
_FOR_UNFUSING = 0.06
_FOR_A_LATER_IMPLEMENTATION = 0.2
# Those come from published figures, and have not been fitted to any measurement.
_TRUST_IN_GPU_COSTS = 0.25


@dataclass(frozen=True)
class _Point:
    candidate: Implementation
    changes: Changes  # From the candidate's alternatives.
    is_fused: bool


class Space:
    """The cost model's candidates, and their alternatives. These are too many to list, so they are met on the way."""

    def __init__(self, fused: Problem, unfused: Problem | None) -> None:
        self._problems = {True: fused, **({False: unfused} if unfused else {})}
        self._expected = {is_fused: _expectations(problem) for is_fused, problem in self._problems.items()}
        self._points: dict[Setting, _Point] = {}
        self.candidates = [self._add(each, {}, is_fused) for is_fused, some in self._expected.items() for each in some]

    def expectation(self, setting: Setting) -> float:
        """The logarithm of its time over that of the cost model's choice."""
        point = self._points[setting]
        unmodelled = _FOR_AN_ALTERNATIVE * len(point.changes) + _FOR_UNFUSING * (not point.is_fused)
        return self._expected[point.is_fused][point.candidate] + unmodelled

    def locate(self, setting: Setting) -> Setting | None:
        """A setting from a log, with all of today's knobs, if it is still offered."""
        if setting in self._points:
            return setting
        problem = self._problems.get(setting.is_fused)
        found = problem and recall(problem, setting)
        if not found or found[0] not in self._expected[setting.is_fused]:
            return None
        return self._add(*found, setting.is_fused)

    def around(self, setting: Setting) -> Iterator[Setting]:
        """It with one alternative changed, and the other candidates with its alternatives."""
        point = self._points[setting]
        for name, others in self._alternatives(point.candidate, point.is_fused).items():
            for other in others:
                yield self._add(point.candidate, {**point.changes, name: other}, point.is_fused)
        for is_fused, candidates in self._expected.items() if point.changes else ():
            for candidate in candidates:
                offered = self._alternatives(candidate, is_fused)
                kept = {name: value for name, value in point.changes.items() if value in offered.get(name, ())}
                yield self._add(candidate, kept, is_fused)

    def poor(self) -> Setting:
        """The worst in the cost model's eyes, with the first alternative for each knob."""
        point = self._points[max(self.candidates, key=self.expectation)]
        offered = self._alternatives(point.candidate, point.is_fused)
        return self._add(point.candidate, {name: each[0] for name, each in offered.items() if each}, point.is_fused)

    def _alternatives(self, candidate: Implementation, is_fused: bool) -> dict[str, list[Any]]:
        return {name: [*others] for name, others in candidate.alternatives(self._problems[is_fused]).items()}

    def _add(self, candidate: Implementation, changes: Changes, is_fused: bool) -> Setting:
        changes = {name: value for name, value in changes.items() if value != getattr(candidate, name)}
        setting = setting_of(changed(candidate, changes), is_fused)
        self._points.setdefault(setting, _Point(candidate, changes, is_fused))
        return setting


def _expectations(problem: Problem) -> dict[Implementation, float]:
    default = strategy.choose(problem).implementation
    kinds = [kind for kind in strategy.implementations(problem.operator, problem.target) if not kind.validate(problem)]
    costs = {each: max(each.cost(problem), 1) for kind in kinds for each in kind.candidates(problem)}
    if math.isinf(least := costs[default]):
        return {each: _FOR_A_LATER_IMPLEMENTATION * kinds.index(type(each)) for each in costs}
    # Beside an implementation with a cost model, those that serve any operator stand no chance.
    trust = _TRUST_IN_GPU_COSTS if isinstance(problem.target, Gpu) else 1
    return {each: trust * math.log(cost / least) for each, cost in costs.items() if math.isfinite(cost)}
