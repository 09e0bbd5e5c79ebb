"""Where trials run. Each run is a process of its own, so a crash or a hang takes nothing else with it."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from tvm_ops.targets import Cpu
from tvm_ops.tuning_logs import machine


@dataclass(frozen=True)
class Job:
    command: str  # For the shell, in a folder that holds the files. The programs keep their own time limits.
    files: Sequence[Path] = ()
    seconds: float = 0  # The longest that it should take.


class Reply(NamedTuple):
    status: int  # As the shell gives it: 128 and the number of a signal that ended it.
    output: bytes
    errors: str


class Devices(Protocol):
    """Machines of one kind."""

    def report(self) -> str:
        """Their answer to `machine.question`."""

    def count(self) -> int: ...

    def run(self, jobs: Sequence[Job]) -> list[Reply]:
        """A machine runs one at a time."""


class ThisMachine:
    def __init__(self, target: Cpu, folder: Path) -> None:
        self._target, self._folder = target, folder

    def report(self) -> str:
        return machine.answer(self._target)

    def count(self) -> int:
        return 1

    def run(self, jobs: Sequence[Job]) -> list[Reply]:
        return [self._run(job) for job in jobs]

    def _run(self, job: Job) -> Reply:
        done = subprocess.run(job.command, shell=True, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True)
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        return Reply(status, done.stdout, done.stderr.decode(errors="replace"))
