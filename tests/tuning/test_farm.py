"""Tuning through a real tracker and two servers, all on the loopback interface."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from tvm import rpc

import tvm_ops
from tests.tuning.toy import MODEL, statuses
from tvm_ops import targets
from tvm_ops.tuning import campaign, farm
from tvm_ops.tuning.devices import Job

pytest.importorskip("tornado", reason="TVM's tracker needs the extra `rpc`")

HOST, KEY = "127.0.0.1", "boards"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.port = folder, [], free_port()
        self.address = f"{HOST}:{self.port}"

    def start(self, program, port, *options):
        command = [sys.executable, "-m", f"tvm.exec.{program}", "--host", HOST, "--silent", *options]
        command += ["--port", str(port), "--port-end", str(port + 1)]
        # In a group of its own, so that a signal reaches its sessions too.
        environment = os.environ | {"TMPDIR": str(self.folder)}
        self.processes.append(subprocess.Popen(command, env=environment, start_new_session=True))
        return self.processes[-1]

    def start_server(self):
        return self.start("rpc_server", free_port(), "--tracker", self.address, "--key", KEY)

    def await_servers(self, count):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                socket.create_connection((HOST, self.port)).close()
                if rpc.connect_tracker(HOST, self.port).summary()["queue_info"].get(KEY, {}).get("free", 0) >= count:
                    return
            time.sleep(0.1)
        pytest.fail("the servers did not start")


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start("rpc_tracker", cluster.port)
        cluster.await_servers(0)
        yield cluster
    finally:
        for process in cluster.processes:
            end(process)


@pytest.fixture
def servers(tracker):
    started = [tracker.start_server(), tracker.start_server()]
    tracker.await_servers(2)
    yield started
    for process in started:
        end(process)


def end(process):
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_tuning_survives_a_crash_and_a_server_that_goes_away(tracker, servers, offer, log_path, monkeypatch, caplog):
    offer("slow", "crashes", "slower", "fast")
    measure = campaign.Campaign._measure

    def then_lose_one(*arguments):
        measure(*arguments)
        end(servers[0])

    monkeypatch.setattr(campaign.Campaign, "_measure", then_lose_one)
    tvm_ops.tune(MODEL, log_path, rpc_tracker=tracker.address, rpc_key=KEY)
    assert dict(statuses(log_path)) == {"crashes": "crashed", "slower": "timed", "fast": "chosen"}
    assert caplog.text.count("has gone away, and 1 remain") == 1


def test_jobs_run_at_once_and_leave_a_silent_server(tracker, servers, tmp_path, monkeypatch):
    with contextlib.closing(farm.Farm(tracker.address, KEY, targets.host(), tmp_path)) as devices:
        # Opening a named pipe waits for its other end.
        os.mkfifo(pipe := tmp_path / "pipe")
        replies = devices.run([Job(f"echo met >{pipe}"), Job(f"cat {pipe}; exit 3")])
        assert [reply[:2] for reply in replies] == [(0, b""), (3, b"met\n")]

        monkeypatch.setattr(farm, "ANSWER_SECONDS", 3)
        monkeypatch.setattr(farm, "WAIT_SECONDS", 0)
        os.killpg(servers[0].pid, signal.SIGSTOP)
        assert [reply.output for reply in devices.run([Job("echo a"), Job("echo b")])] == [b"a\n", b"b\n"]
        assert devices.count() == 1

        end(servers[1])
        with pytest.raises(tvm_ops.Error, match="no free server of the key 'boards'"):
            devices.run([Job("true")])


def test_servers_of_another_kind_are_refused(tracker, servers, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(tvm_ops.Error, match="give each kind its own key"):
        patch.setattr(farm.machine, "question", lambda _: "echo vendor_id : $PWD")
        farm.Farm(tracker.address, KEY, targets.host(), tmp_path)
    foreign = targets.find("x86-sse2" if targets.host().architecture == "aarch64" else "arm-neon")
    with pytest.raises(tvm_ops.Error, match="give its --target"):
        farm.Farm(tracker.address, KEY, foreign, tmp_path)


def test_a_tracker_that_is_not_there(log_path):
    with socket.socket() as unheard, pytest.raises(tvm_ops.Error, match="cannot reach the tracker"):
        unheard.bind((HOST, 0))
        tvm_ops.tune(MODEL, log_path, rpc_tracker=f"{HOST}:{unheard.getsockname()[1]}", rpc_key=KEY)
