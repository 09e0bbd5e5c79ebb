"""Implementations as plain data, and back."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from tvm_ops.schedules.problem import Implementation, Problem
from tvm_ops.strategy.table import implementations
from tvm_ops.tuning_logs.record import Knob, Setting

Changes: TypeAlias = Mapping[str, Any]


def setting_of(implementation: Implementation, is_fused: bool = True) -> Setting:
    return Setting.of(implementation.name, dict(_flattened("", implementation)), is_fused)


def recall(problem: Problem, setting: Setting) -> tuple[Implementation, Changes] | None:
    """The candidate, and those of its alternatives, that make that setting. None if it is not offered.

    A log is anyone's data, and wrong knobs could read out of bounds. So its values are only compared, and never used.
    A knob that the setting lacks is newer than it, and keeps the candidate's value.
    """
    wanted = dict(setting.knobs)
    offers = [
        (candidate, _nearest(candidate, problem, wanted))
        for kind in implementations(problem.operator, problem.target)
        if kind.name == setting.implementation and not kind.validate(problem)
        for candidate in kind.candidates(problem)
    ]
    equal = [offer for offer in offers if wanted.items() <= dict(_flattened("", changed(*offer))).items()]
    return min(equal, key=lambda offer: offer[0].cost(problem), default=None)


def changed(implementation: Implementation, changes: Changes) -> Implementation:
    return dataclasses.replace(implementation, **changes)  # type: ignore[type-var]


def _nearest(candidate: Implementation, problem: Problem, wanted: Mapping[str, Knob]) -> Changes:
    def misses(name: str, value: Any) -> int:
        return len(wanted.items() - dict(_flattened(name, value)).items())

    return {
        name: min([getattr(candidate, name), *others], key=lambda value: misses(name, value))
        for name, others in candidate.alternatives(problem).items()
    }


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Knob]]:
    if dataclasses.is_dataclass(value):
        parts = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    elif isinstance(value, tuple):
        parts = {str(index): item for index, item in enumerate(value)}
    else:
        yield name, value if isinstance(value, bool | int | float | None) else str(value)
        return
    for part, item in parts.items():
        yield from _flattened(f"{name}.{part}" if name else part, item)
