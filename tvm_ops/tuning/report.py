"""What a run of tuning has found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """A workload. Its times are for all the nodes that have it, in one call of the model."""

    workload: str
    node: str  # The one that takes longest.
    count: int
    before_seconds: float
    after_seconds: float
    setting: str  # What compiling with the log now chooses.
    is_changed: bool


@dataclass(frozen=True)
class Report:
    """The times are those of a whole call, measured in turns."""

    machine: str
    before_seconds: float  # Without the log.
    after_seconds: float  # With it.
    start_seconds: float  # With the settings that the search started from.
    found_seconds: float  # With the best that it found, before any were dropped.
    measured: int  # Candidates, in this run.
    failed: int
    is_exhausted: bool  # Whether the search ended early, with nothing promising left.
    rows: list[Row]
