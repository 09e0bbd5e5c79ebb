"""Running trials on the devices: for their results, and for their times."""

import io
import itertools
import math
import signal
from collections.abc import Sequence
from pathlib import Path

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
_TIMED_SECONDS = 0.004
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
        job = self._job(self._runner, [[f"./{trial.path.name}", self.threads, self._limit()]], [trial])
        (reply,) = self.devices.run([job])
        return pipes.results(_output(reply), Signature(trial.contents.description).outputs)

    def times(self, rounds: Sequence[Sequence[Trial]], processes: int, by_kernel: bool) -> list[list[Array]]:
        """For each round and trial the seconds by process and turn, and then perhaps by kernel.

        A round's trials take turns on one device. Where their memory lies changes their speed for the whole life of a
        process, and follows from the order in which they are loaded. So a round has several, each with its own order.
        """
        turns, warm_ups, runs = self._pace()
        options = [self.threads, self._limit(), turns, warm_ups, runs, int(by_kernel)]
        orders = [[_rotated(trials, process / processes) for process in range(processes)] for trials in rounds]
        calls = [[[*options, *itertools.chain(*map(_library, order))] for order in each] for each in orders]
        replies = self.devices.run([self._job(self._stopwatch, *each) for each in zip(calls, rounds)])
        measured = []
        for trials, each, reply in zip(rounds, orders, replies):
            output, times = io.BytesIO(_output(reply)), {trial.path: list[Array]() for trial in trials}
            for order in each:
                self.threads = int(_doubles(output, ()))
                for trial in order:
                    shape = (turns, runs, len(trial.origins)) if by_kernel else (turns, runs)
                    times[trial.path].append(np.median(_doubles(output, shape), 1))
            measured.append([*map(np.array, times.values())])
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
        runs = min(math.ceil(_TIMED_SECONDS / self.model_seconds), _MOST_RUNS)
        return 4, 2 * runs, runs

    def _limit(self) -> int:
        if self.model_seconds is None:
            return _FIRST_RUN_SECONDS
        _, warm_ups, runs = self._pace()
        return math.ceil(GRACE_SECONDS + _MOST_SLOWDOWN * (warm_ups + runs) * self.model_seconds)

    def _job(self, program: Path, calls: list[list[object]], trials: Sequence[Trial]) -> Job:
        lines = [f"./{program.name} {' '.join(map(str, arguments))} <{self._inputs.name}" for arguments in calls]
        command = " && ".join(["ulimit -c 0", f"chmod u+x {program.name}", *lines])
        seconds = self._limit() + 5 * len(calls) * sum(map(self.seconds_to_time, trials))
        return Job(command, [program, self._inputs, *(trial.path for trial in trials)], seconds)


def _rotated(trials: Sequence[Trial], part: float) -> list[Trial]:
    first = int(part * len(trials))
    return [*trials[first:], *trials[:first]]


def _library(trial: Trial) -> tuple[object, ...]:
    return f"./{trial.path.name}", trial.contents.weights_offset, trial.contents.weights_bytes


def _doubles(output: io.BytesIO, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(output.read(8 * math.prod(shape))).reshape(shape)


def _output(reply: Reply) -> bytes:
    if reply.status == 128 + signal.SIGALRM:
        raise Failure(Status.HUNG, "it ran past its time limit")
    if reply.status:
        raise Failure(Status.CRASHED, reply.errors.strip() or f"it ended with status {reply.status}")
    return reply.output
