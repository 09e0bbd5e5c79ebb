"""Running trials on the devices: for their results, and for their times."""

import itertools
import math
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tvm_ops.emulation import pipes
from tvm_ops.runtime.model import Array, Signature
from tvm_ops.targets import Cpu
from tvm_ops.tuning.devices import Devices, Job, Reply
from tvm_ops.tuning.trials import Trial
from tvm_ops.tuning_logs.record import Status

# A run may take this long, and so many times as long as the default's, before it counts as hung.
GRACE_SECONDS = 5
_MOST_SLOWDOWN = 50
_FIRST_RUN_SECONDS = 3600

# Short turns follow a machine's changes of speed, and each must still warm the caches.
_TURN_SECONDS = 0.006
_MOST_RUNS = 100
# A model that takes longer has flushed the caches by the end of a call, and needs no warming up.
_SLOW_SECONDS = 0.02
_LOADED_BYTES_PER_SECOND = 1e9


class Failure(Exception):
    """Something in a trial has failed, and it is not known yet what."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Lab:
    def __init__(self, devices: Devices, target: Cpu, folder: Path, inputs: list[Array], threads: int | None) -> None:
        self.devices, self.threads = devices, threads or 0
        self.model_seconds: float | None = None  # Until it is known, a turn is one run with hardly a limit.
        self._inputs, self._runner, self._stopwatch = (folder / name for name in ("inputs", "runner", "stopwatch"))
        self._inputs.write_bytes(pipes.request(inputs))
        self._runner.write_bytes(pipes.program(pipes.RUNNER, target))
        self._stopwatch.write_bytes(pipes.program(Path(__file__).with_name("stopwatch.c"), target))

    def results(self, trial: Trial) -> dict[str, Array]:
        job = self._job(self._runner, [f"./{trial.path.name}", self.threads, self._limit()], [trial], 1)
        (reply,) = self.devices.run([job])
        return pipes.results(_output(reply), Signature(trial.contents.description).outputs)

    def times(self, rounds: Sequence[Sequence[Trial]], processes: int, by_kernel: bool) -> list[list[Array]]:
        """For each round and trial the seconds by process and turn, and then perhaps by kernel.

        A round's trials take turns on one device. Where their memory lies changes their speed for the whole life of a
        process, so a round has several.
        """
        turns, warm_ups, runs = self._pace()
        jobs = []
        for trials in rounds:
            files = [(f"./{t.path.name}", t.contents.weights_offset, t.contents.weights_bytes) for t in trials]
            options = [self.threads, self._limit(), turns, warm_ups, runs, int(by_kernel), *itertools.chain(*files)]
            jobs.append(self._job(self._stopwatch, options, trials, processes))
        measured = []
        for trials, reply in zip(rounds, self.devices.run(jobs)):
            numbers = np.frombuffer(_output(reply)).reshape(processes, -1)
            self.threads = int(numbers[0, 0])
            shapes = [(turns, runs, len(trial.origins)) if by_kernel else (turns, runs) for trial in trials]
            parts = np.split(numbers[:, 1:], np.cumsum([*map(math.prod, shapes)])[:-1], axis=1)
            measured.append([np.median(part.reshape(processes, *shape), 2) for part, shape in zip(parts, shapes)])
        return measured

    def seconds_to_time(self, trial: Trial) -> float:
        """In one process."""
        turns, warm_ups, runs = self._pace()
        loading = trial.contents.weights_bytes / _LOADED_BYTES_PER_SECOND
        return loading + (1 + turns * (warm_ups + runs)) * (self.model_seconds or _FIRST_RUN_SECONDS)

    def _pace(self) -> tuple[int, int, int]:
        """The turns in a process, and the warm-ups and the timed runs in each."""
        if self.model_seconds is None or self.model_seconds > _SLOW_SECONDS:
            return 3, 0, 1
        runs = min(math.ceil(_TURN_SECONDS / self.model_seconds), _MOST_RUNS)
        return 4, runs, runs

    def _limit(self) -> int:
        if self.model_seconds is None:
            return _FIRST_RUN_SECONDS
        _, warm_ups, runs = self._pace()
        return math.ceil(GRACE_SECONDS + _MOST_SLOWDOWN * (warm_ups + runs) * self.model_seconds)

    def _job(self, program: Path, arguments: list[Any], trials: Sequence[Trial], processes: int) -> Job:
        line = f"./{program.name} {' '.join(map(str, arguments))} <{self._inputs.name}"
        command = " && ".join(["ulimit -c 0", f"chmod u+x {program.name}", *[line] * processes])
        seconds = self._limit() + 5 * processes * sum(map(self.seconds_to_time, trials))
        return Job(command, [program, self._inputs, *(trial.path for trial in trials)], seconds)


def _output(reply: Reply) -> bytes:
    if reply.status == 128 + signal.SIGALRM:
        raise Failure(Status.HUNG, "it ran past its time limit")
    if reply.status:
        raise Failure(Status.CRASHED, reply.errors.strip() or f"it ended with status {reply.status}")
    return reply.output
