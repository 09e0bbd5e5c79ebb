"""The model's workloads, and where its time goes."""

import itertools
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from tvm_ops.codegen.program import Origin
from tvm_ops.ops.registry import Pattern
from tvm_ops.runtime.model import Array
from tvm_ops.tuning.trials import Trial


@dataclass(frozen=True)
class Workload:
    name: str
    origin: Origin  # The group that takes longest.
    count: int
    seconds: float  # Of all its groups.
    followers: frozenset[str]  # The other workloads that run right after it.


def survey(trial: Trial, times: Array) -> dict[str, Workload]:
    """Those that have run, the longest first. `times` are by process, turn and kernel."""
    seconds: dict[Origin, float] = {}
    for origin, each in zip(trial.origins, np.median(np.concatenate(times), 0)):
        if each > 0:
            seconds[origin] = seconds.get(origin, 0) + float(each)
    order = [origin.workload for origin in seconds]
    pairs = set(itertools.pairwise(order + order[:1]))  # The next call follows the last.
    groups: dict[str, list[Origin]] = {}
    for origin in seconds:
        groups.setdefault(origin.workload, []).append(origin)
    found = [
        Workload(
            name,
            max(origins, key=seconds.__getitem__),
            len(origins),
            sum(seconds[origin] for origin in origins),
            frozenset(second for first, second in pairs if first == name != second),
        )
        for name, origins in groups.items()
    ]
    return {each.name: each for each in sorted(found, key=lambda each: -each.seconds)}


def can_be_probed(origin: Origin, trial: Trial) -> bool:
    """Whether the group is the graph's own, gives the same results twice, and these can be outputs of the model."""
    known = {symbol for port in trial.program.inputs for symbol in port.info.symbols}
    results = origin.places[len(origin.group.inputs) :]
    is_repeatable = all(call.operator.pattern != Pattern.RANDOM for call in origin.group.calls)
    is_own = origin.group.outputs[0].producer() is not None
    return is_own and is_repeatable and all(known.issuperset(place.info.symbols) for place in results)


def seconds_of(name: str, trial: Trial, times: Array, followers_but: Container[str] | None = None) -> Array:
    """By process and turn.

    A kernel also decides in which core's cache the next one finds its input. So if `followers_but` is given, the
    groups right after the workload's count too, but for those of these workloads.
    """
    counted = {origin for origin in trial.origins if origin.workload == name}
    if followers_but is not None:
        ran = dict.fromkeys(itertools.compress(trial.origins, times.sum((0, 1))))
        followers = (second for first, second in itertools.pairwise(ran) if first.workload == name)
        counted.update(each for each in followers if each.workload not in followers_but)
    return np.asarray(times[..., [origin in counted for origin in trial.origins]].sum(-1))
