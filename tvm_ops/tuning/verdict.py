"""Telling a gain from noise."""

import math

import numpy as np

from tvm_ops.runtime.model import Array
from tvm_ops.tuning.experiments import Timing

# As parts of the workload's time: the least gain, and one that needs only one rerun.
_LEAST_GAIN = 0.01
_PLAIN_GAIN = 0.1
# The most that the chance may be of a model seeming faster when it is not.
_CHANCE = 0.04


def wins_again(timing: Timing, earlier_runs: int) -> bool:
    """Whether it saves time in every process, the kernels that follow it included.

    The other candidates of a trial move its tensors in memory, so a small gain must show in a third trial too.
    """
    gains, least = timing.saved / timing.before, _LEAST_GAIN if earlier_runs > 1 else _PLAIN_GAIN
    return bool(np.median(gains) > least and (np.median(gains, 1) > 0).all())


def is_mostly_faster(ratios: Array) -> bool:
    return bool(np.mean(ratios < 1) >= 3 / 4)


def is_clearly_faster(ratios: Array) -> bool:
    """A sign test of one ratio of times for each process. It assumes nothing about the noise."""
    count, wins = len(ratios), int((ratios < 1).sum())
    return bool(sum(math.comb(count, more) for more in range(wins, count + 1)) <= _CHANCE * 2**count)
