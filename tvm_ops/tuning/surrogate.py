"""A guess at untried settings: the cost model, corrected by a Gaussian process over the times so far.

All values are logarithms of time, so 0.01 is about one percent.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tvm_ops.runtime.model import Array
from tvm_ops.tuning_logs.record import Knob, Setting

# Standard deviations of what the cost model misses.
_BY_KNOBS = 0.06
_BY_IMPLEMENTATION = 0.1
_BY_FUSION = 0.03
_OF_ITS_SLOPE = 0.4
_NOISE = 0.015
# How fast two settings grow unlike, for each knob that differs and for each doubling of one.
_DECAY = 0.2
# A tile that spills its registers says little about its neighbours.
_WORST_SURPRISE = 0.25
# As how many measurements the deviations above count.
_TRUST = 4


class Surrogate:
    def __init__(self, expected: Mapping[Setting, float], measured: Mapping[Setting, Sequence[float]]) -> None:
        self._settings = list(expected)
        self._mean = np.array([*expected.values()])
        self._covariance = _covariance(self._settings, self._mean)
        self._is_open = np.ones(len(expected), bool)
        surprises = []
        for setting, times in measured.items():
            time = min(float(np.mean(times)), expected[setting] + _WORST_SURPRISE)
            surprises.append(self._observe(self._settings.index(setting), time, _NOISE**2 / len(times)))
        # Where knobs turn out not to matter, as in a kernel that waits for memory, little is to be expected of others.
        self._scale = min(math.sqrt((_TRUST + sum(surprises[1:])) / (_TRUST + len(surprises[1:]))), 1.5)

    def take(self, best: float) -> tuple[float, Setting] | None:
        """The setting that is expected to improve on `best` the most, and by how much. It then counts as tried."""
        if not self._is_open.any():
            return None
        deviation = self._scale * np.sqrt(np.maximum(self._covariance.diagonal(), 1e-12))
        z = (best - self._mean) / deviation
        below = 0.5 * np.array([math.erfc(-each / math.sqrt(2)) for each in z])
        improvement = deviation * (z * below + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        index = int(np.where(self._is_open, improvement, -1).argmax())
        self._observe(index, self._mean[index], _NOISE**2)
        return float(improvement[index]), self._settings[index]

    def _observe(self, index: int, time: float, noise: float) -> float:
        """Returns the square of how many deviations that is from what was expected."""
        column, error = self._covariance[index].copy(), time - self._mean[index]
        variance = column[index] + noise
        self._mean += column * (error / variance)
        self._covariance -= np.outer(column, column / variance)
        self._is_open[index] = False
        return float(error**2 / variance)


def _covariance(settings: list[Setting], expected: Array) -> Array:
    def differ(column: Sequence[object]) -> Array:
        _, classes = np.unique([*map(str, column)], return_inverse=True)
        return np.asarray(classes[:, None] != classes)

    knobs = [dict(setting.knobs) for setting in settings]
    kinds, fusions = differ([each.implementation for each in settings]), differ([each.is_fused for each in settings])
    distance = 3.0 * kinds
    for name in {name for each in knobs for name in each}:
        column = [each.get(name) for each in knobs]
        sizes = np.array([*map(_doublings, column)])
        distance += differ(column) + np.abs(sizes[:, None] - sizes)
    covariance: Array = _BY_KNOBS**2 * np.exp(-_DECAY * distance) + _OF_ITS_SLOPE**2 * np.outer(expected, expected)
    return np.asarray(covariance + _BY_IMPLEMENTATION**2 * ~kinds + _BY_FUSION**2 * ~fusions)


def _doublings(knob: Knob) -> float:
    """Large values stand for "no limit", and differ little."""
    return math.log2(1 + min(abs(knob), 64)) if isinstance(knob, int | float) else 0.0
