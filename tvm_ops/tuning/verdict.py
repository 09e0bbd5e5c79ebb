"""Telling a gain from noise."""

import math

import numpy as np

from tvm_ops.runtime.model import Array
from tvm_ops.tuning.experiments import Timing

# As a part of the workload's time.
_LEAST_GAIN = 0.01
# The most that the chance may be of a model seeming faster when it is not.
_CHANCE = 0.04


def wins_again(timing: Timing) -> bool:
    """Whether it saves time in every process, the kernels that follow it included."""
    gains = timing.saved / timing.before
    return bool(np.median(gains) > _LEAST_GAIN and (np.median(gains, 1) > 0).all())


def is_clearly_faster(ratios: Array) -> bool:
    """A sign test of one ratio of times for each process. It assumes nothing about the noise."""
    count, wins = len(ratios), int((ratios < 1).sum())
    return bool(sum(math.comb(count, more) for more in range(wins, count + 1)) <= _CHANCE * 2**count)
