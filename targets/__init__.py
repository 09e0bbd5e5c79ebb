"""What a machine is: vector width, registers, caches, features and toolchain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tvm_ops.errors import Error
from tvm_ops.targets.cpu import CPUS, Cpu
from tvm_ops.targets.gpu import GPUS, PRECISIONS, Gpu
from tvm_ops.targets.host import host

__all__ = ["CPUS", "GPUS", "Choice", "Cpu", "Gpu", "find", "find_all", "host", "with_precision"]

Choice: TypeAlias = str | Cpu | Sequence[str | Cpu]

_TARGETS = {**CPUS, **GPUS}


def find(target: str | Cpu) -> Cpu:
    """The target of that name; `host` is the best one that this machine runs."""
    if isinstance(target, Cpu):
        return target
    if target == "host":
        return host()
    if not isinstance(target, str) or target not in _TARGETS:
        raise Error(f"unknown target {target!r}; choose from host, {', '.join(_TARGETS)}")
    return _TARGETS[target]


def find_all(choice: Choice) -> list[Cpu]:
    """The targets of one artifact, best first. They are given as a list, or with commas between their names."""
    if isinstance(choice, str):
        choice = [name.strip() for name in choice.split(",")]
    cpus = list(dict.fromkeys(map(find, choice if isinstance(choice, Sequence) else [choice])))
    if not cpus:
        raise Error(f"the list of targets is empty; choose from host, {', '.join(_TARGETS)}")
    if len(cpus) > 1 and (gpu := next((each for each in cpus if isinstance(each, Gpu)), None)):
        raise Error(f"a library for {gpu.name} can hold no other target; compile one for each")
    if other := next((cpu for cpu in cpus if cpu.architecture != cpus[0].architecture), None):
        raise Error(
            f"one library cannot hold both {cpus[0].name} ({cpus[0].architecture}) and {other.name}"
            f" ({other.architecture}); compile one for each architecture"
        )
    if len(cpus) > 1:
        # Where there is a choice, a core without a target's marks is better off with the next.
        cpus = [replace(cpu, features=cpu.features + cpu.marks, marks=()) for cpu in cpus]
    # Within an architecture, each target has all the features of those below it.
    return sorted(cpus, key=lambda cpu: -len(cpu.features))


def with_precision(target: Cpu, precision: str) -> Cpu:
    """The precision is a field of the target, and so is part of every cache key that the target is."""
    if precision not in PRECISIONS:
        raise Error(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    if isinstance(target, Gpu):
        return replace(target, precision=precision)
    if precision != "fp32":
        raise Error(
            f"the precision {precision} is for GPUs, and {target.name} has no tensor cores; leave it out, or"
            f" compile for {' or '.join(GPUS)}"
        )
    return target
