"""Other machines, reached through TVM's RPC tracker. Its servers need nothing of this package."""

import collections
import contextlib
import shlex
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, TypeVar

from tvm import rpc

from tvm_ops.codegen import cache, toolchain
from tvm_ops.errors import Error
from tvm_ops.targets import Cpu
from tvm_ops.tuning.devices import Job, Reply
from tvm_ops.tuning_logs import machine
from tvm_ops.tuning_logs.log import notice

# How long the tracker or a server may take to answer, and how long to wait when there is no server at all.
ANSWER_SECONDS = 15
WAIT_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 1e6
# A job that takes down this many servers may be the cause.
_MOST_ATTEMPTS = 3
_LOST = (OSError, RuntimeError, ValueError)

_Result = TypeVar("_Result")


class _Server:
    def __init__(self, session: Any, launcher: Path, target: Cpu) -> None:
        self._session, self._files = session, set[Path]()
        session.upload(str(launcher))
        try:
            self._shell = session.load_module(launcher.name).get_function("shell")
        except RuntimeError as error:
            if launcher.name not in str(error):
                raise
            raise Error(f"a server cannot load code for {target.architecture}; give its --target") from error
        self._folder = Path(session.get_function("tvm.rpc.server.workpath")(launcher.name)).parent
        answer = self.run(Job(machine.question(target)))
        self.report = "" if answer.status else answer.output.decode(errors="replace")

    def seconds_for(self, job: Job) -> float:
        unsent = sum(path.stat().st_size for path in job.files if path not in self._files)
        return ANSWER_SECONDS + job.seconds + unsent / _SLOWEST_BYTES_PER_SECOND

    def run(self, job: Job) -> Reply:
        for path in [each for each in self._files if not each.exists()]:
            self._session.remove(path.name)
            self._files.remove(path)
        for path in set(job.files) - self._files:
            self._session.upload(str(path))
            self._files.add(path)
        status = self._shell(f"cd {shlex.quote(str(self._folder))} && ({job.command}) >output 2>errors")
        output, errors = (bytes(self._session.download(name)) for name in ("output", "errors"))
        return Reply(status, output, errors.decode(errors="replace"))


class Farm:
    """It takes each server of the key that is free, at any time, and gives the job of one that is lost to another."""

    def __init__(self, address: str, key: str, target: Cpu, folder: Path) -> None:
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 1 << 16:
            raise Error(f"the tracker {address!r} is not of the form HOST:PORT")
        self._address, self._key, self._target = (host.strip("[]"), int(port)), key, target
        self._name, self._report = f"the tracker at {address}", ""
        self._servers: list[_Server] = []
        self._launcher, source = folder / "launcher.so", Path(__file__).with_name("launcher.c").read_text()
        self._launcher.write_bytes(cache.cached(source + target.triple, lambda: toolchain.link_ffi(source, target)))
        try:
            _answer(self._free_servers)
        except _LOST as error:
            raise Error(f"cannot reach {self._name}: {str(error) or 'it does not answer'}; start it first") from error
        self._recruit()

    def report(self) -> str:
        return self._report

    def count(self) -> int:
        self._recruit()
        return len(self._servers)

    def run(self, jobs: Sequence[Job]) -> list[Reply]:
        waiting, attempts = collections.deque(range(len(jobs))), [0] * len(jobs)
        running: dict[Future[Reply], tuple[int, _Server, float]] = {}
        replies: dict[int, Reply] = {}
        while waiting or running:
            if not self._servers:
                self._recruit()
            busy = [server for _, server, _ in running.values()]
            for server in [each for each in self._servers if each not in busy][: len(waiting)]:
                job = jobs[number := waiting.popleft()]
                deadline = time.monotonic() + server.seconds_for(job)
                running[_in_background(server.run, job)] = number, server, deadline
            wait(running, min(deadline for *_, deadline in running.values()) - time.monotonic(), FIRST_COMPLETED)
            for future in [each for each in running if each.done() or running[each][2] <= time.monotonic()]:
                number, server, _ = running.pop(future)
                try:
                    replies[number] = future.result(0)
                except _LOST:
                    self._servers.remove(server)
                    notice("a server of the key %r has gone away, and %d remain", self._key, len(self._servers))
                    attempts[number] += 1
                    if attempts[number] == _MOST_ATTEMPTS:
                        replies[number] = Reply(1, b"", f"{_MOST_ATTEMPTS} servers went away while they ran it")
                    else:
                        waiting.append(number)
        return [replies[number] for number in range(len(jobs))]

    def close(self) -> None:
        """Ending a session waits for its server."""
        with contextlib.suppress(TimeoutError):
            _answer(self._servers.clear)

    def _recruit(self) -> None:
        """Returns only once there is a server."""
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            with contextlib.suppress(*_LOST):
                for _ in range(_answer(self._free_servers)):
                    self._admit(_answer(self._request))
            if self._servers:
                return
            if time.monotonic() > deadline:
                raise Error(
                    f"{self._name} has had no free server of the key {self._key!r} for {WAIT_SECONDS} seconds; start"
                    " one and run this again, which goes on from the log"
                )
            time.sleep(0.2)

    def _admit(self, server: _Server) -> None:
        self._report = self._report or server.report
        first, this = (machine.Machine.of(self._target, each, 0) for each in (self._report, server.report))
        if this != first:
            raise Error(f"the servers of the key {self._key!r} have {first} and {this}; give each kind its own key")
        self._servers.append(server)

    def _tracker(self) -> contextlib.closing[Any]:
        # TVM's client would keep trying for a minute.
        socket.create_connection(self._address, ANSWER_SECONDS).close()
        return contextlib.closing(rpc.connect_tracker(*self._address))

    def _free_servers(self) -> int:
        with self._tracker() as tracker:
            return int(tracker.summary()["queue_info"].get(self._key, {}).get("free", 0))

    def _request(self) -> _Server:
        with self._tracker() as tracker:
            return _Server(tracker.request(self._key, max_retry=1), self._launcher, self._target)


def _answer(function: Callable[[], _Result]) -> _Result:
    return _in_background(function).result(ANSWER_SECONDS)


def _in_background(function: Callable[..., _Result], *arguments: object) -> Future[_Result]:
    """TVM's calls have no time limit. One to a machine that has lost power never returns, and is left behind."""
    future = Future[_Result]()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
