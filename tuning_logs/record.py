"""One line of a tuning log.

Later releases may add keys and statuses, and readers pass over those that they do not know. Any other change takes
a new format version, and the old ones must still be read.
"""

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeAlias

from tvm_ops.tuning_logs.machine import Machine

FORMAT_VERSION = 1

_LARGEST = 1e9

Knob: TypeAlias = bool | int | float | str | None


class LaterFormat(ValueError):
    """A record that only a later release can read."""


class Status(enum.StrEnum):
    TIMED = "timed"  # It gave the right answer.
    CONFIRMED = "confirmed"  # It beat the best so far again in a rerun.
    CHOSEN = "chosen"  # The whole model is faster with it. Compiling uses only these.
    UNBUILT = "unbuilt"
    WRONG = "wrong"
    CRASHED = "crashed"
    HUNG = "hung"


FAULTS = (Status.UNBUILT, Status.WRONG, Status.CRASHED, Status.HUNG)


@dataclass(frozen=True)
class Setting:
    """A way to run a workload, as plain data."""

    implementation: str
    knobs: tuple[tuple[str, Knob], ...]  # Sorted by name. That of a knob inside another has a dot, as `tile.rows`.
    is_fused: bool = True  # Whether the elementwise operators after the anchor run in its kernel.

    @staticmethod
    def of(implementation: str, knobs: Mapping[str, Knob], is_fused: bool = True) -> "Setting":
        return Setting(implementation, tuple(sorted(knobs.items())), is_fused)

    def __str__(self) -> str:
        knobs = ", ".join(f"{name}={value}" for name, value in self.knobs)
        return f"{self.implementation}({knobs}){'' if self.is_fused else ' unfused'}"


@dataclass(frozen=True)
class Record:
    machine: Machine
    workload: str
    setting: Setting
    status: str
    seconds: float | None = None  # Of one run of the workload, inside the model.
    speedup: float | None = None  # Over the default.
    when: datetime = field(default_factory=lambda: datetime.now(UTC))

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "when": self.when.isoformat(),
            "machine": dataclasses.asdict(self.machine),
            "workload": self.workload,
            "implementation": self.setting.implementation,
            "knobs": dict(self.setting.knobs),
            "fused": self.setting.is_fused,
            "status": self.status,
            "seconds": self.seconds and float(f"{self.seconds:.4g}"),
            "speedup": self.speedup and float(f"{self.speedup:.4g}"),
        }

    @staticmethod
    def from_json(entry: object) -> "Record":
        """Raises a ValueError that says what is amiss."""
        if (version := _field(entry, "format", int)) != FORMAT_VERSION:
            raise LaterFormat(f"it has format {version}, and this tvm-ops reads {FORMAT_VERSION}; upgrade tvm-ops")
        machine, knobs = _field(entry, "machine", dict), _field(entry, "knobs", dict)
        knobs = {name: _field(knobs, name, Knob) for name in knobs}
        when = datetime.fromisoformat(_field(entry, "when", str))
        return Record(
            Machine(*(_field(machine, each.name, each.type) for each in dataclasses.fields(Machine))),
            _field(entry, "workload", str),
            Setting.of(_field(entry, "implementation", str), knobs, _field(entry, "fused", bool)),
            _field(entry, "status", str),
            _positive(entry, "seconds"),
            _positive(entry, "speedup"),
            when if when.tzinfo else when.replace(tzinfo=UTC),
        )


def standing(records: Iterable[Record]) -> list[Record]:
    """What was last chosen for each machine and workload, unless it has failed since. Records come oldest first."""
    chosen: dict[tuple[Machine, str], Record] = {}
    for record in records:
        key = record.machine, record.workload
        if record.status == Status.CHOSEN:
            chosen[key] = record
        elif record.status in FAULTS and key in chosen and chosen[key].setting == record.setting:
            del chosen[key]
    return [*chosen.values()]


def _field(entry: object, name: str, kind: Any) -> Any:
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    if not isinstance(entry.get(name), kind):
        raise ValueError(f"its {name!r} is {'of the wrong type' if name in entry else 'missing'}")
    return entry.get(name)


def _positive(entry: object, name: str) -> float | None:
    number: float | None = _field(entry, name, int | float | None)
    if number is not None and not 0 < number < _LARGEST:
        raise ValueError(f"its {name!r} is not a positive number of a likely size")
    return number
