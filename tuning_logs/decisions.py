"""Which records a compile goes by."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tvm_ops.files import StrPath
from tvm_ops.targets import Cpu, Gpu
from tvm_ops.tuning_logs import log
from tvm_ops.tuning_logs.machine import Machine, this_machine
from tvm_ops.tuning_logs.record import Record, Setting, Status, standing

SHIPPED = Path(__file__).parent

Logs: TypeAlias = StrPath | Sequence[StrPath] | None


@dataclass(frozen=True)
class Decision:
    setting: Setting
    reason: str


# By workload. The first that still fits is taken.
Decisions: TypeAlias = Mapping[str, Sequence[Decision]]


def decide(target: Cpu, logs: Logs, is_host: bool) -> Decisions:
    """The given logs in order, and then the shipped ones.

    A CPU target that is given by name may be meant for another machine, and so takes no shipped record.
    """
    paths = [logs] if isinstance(logs, str | os.PathLike) else logs or ()
    sources = [(Path(path).name, _given(path, target)) for path in paths]
    if is_host or isinstance(target, Gpu):
        sources.append(("shipped", _shipped(target)))
    decisions: dict[str, list[Decision]] = {}
    for source, records in sources:
        for record in standing(records):
            decisions.setdefault(record.workload, []).append(Decision(record.setting, _reason(record, source)))
    return decisions


def _reason(record: Record, source: str) -> str:
    gain = f", {record.speedup:.2f} times as fast as the default" if record.speedup else ""
    return f"tuned on {record.machine}{gain} ({source})"


def _given(path: StrPath, target: Cpu) -> list[Record]:
    """Those of one machine: this one, or else one like it, or else the one that was tuned last."""
    records = log.read(path)
    fitting = _for_target(records, target)
    if not (machines := [*dict.fromkeys(r.machine for r in reversed(fitting) if r.status == Status.CHOSEN)]):
        if records and not fitting:
            log.notice("%s has no records for %s in %s", path, target.name, Machine.of(target, "", 0).precision)
        return []
    here = this_machine(target)
    best = max(machines, key=lambda machine: (machine == here, machine.processor == here.processor))
    if best != here and (len(machines) > 1 or best.processor != here.processor):
        log.notice("%s has no records of this machine; using those of %s", path, best)
    return [record for record in fitting if record.machine == best]


def _shipped(target: Cpu) -> list[Record]:
    if not (records := _for_target(_read_shipped(SHIPPED), target)):
        return []
    here = this_machine(target)
    return [record for record in records if record.machine == here]


@functools.cache
def _read_shipped(folder: Path) -> list[Record]:
    return [record for path in sorted(folder.glob("*.jsonl")) for record in log.read(path)]


def _for_target(records: list[Record], target: Cpu) -> list[Record]:
    any_such = Machine.of(target, "", 0)
    return [r for r in records if (r.machine.target, r.machine.precision) == (any_such.target, any_such.precision)]
