"""Whole runs of tuning. The toy's times differ a hundredfold, so no assertion hangs on the machine's speed."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import tvm_ops
from tests import emulator
from tests.support import assert_matches, build, floats, ints, make_model
from tests.tuning.toy import MODEL, X, statuses
from tvm_ops.cli import main
from tvm_ops.tuning import campaign, experiments, finale, verdict
from tvm_ops.tuning_logs import log
from tvm_ops.tuning_logs.record import standing

ONE_BATCH = 0.001


def reasons(compiled):
    return [kernel["reason"] for kernel in compiled.description["kernels"]]


def test_a_win_is_rerun_chosen_and_compiled(offer, log_path, tmp_path, capsys):
    offer("slow", "fast")
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    assert main(["tune", str(model), "--tuning-log", str(log_path)]) == 0
    assert statuses(log_path) == [("fast", "timed"), ("fast", "confirmed"), ("fast", "chosen")]
    report = capsys.readouterr().out
    assert "toy(way=fast)" in report and "whole model" in report and "Nothing promising is left" in report
    assert main(["compile", str(model), "-o", str(tmp_path / "m.so"), "--tuning-log", str(log_path)]) == 0
    assert main(["inspect", str(tmp_path / "m.so"), "--kernels"]) == 0
    assert "times as fast as the default (my log.jsonl)" in capsys.readouterr().out
    assert tvm_ops.load(tmp_path / "m.so")({"x": X})["y"] == -X


def test_each_fault_costs_one_candidate(offer, log_path, caplog):
    offer("slow", "wrong", "crashes", "hangs", "does not build", "fast")
    report = tvm_ops.tune(MODEL, log_path)
    assert dict(statuses(log_path)) == {
        "wrong": "wrong",
        "crashes": "crashed",
        "hangs": "hung",
        "does not build": "unbuilt",
        "fast": "chosen",
    }
    assert (report.measured, report.failed) == (5, 4)
    assert "toy(way=wrong) gives other results" in caplog.text


def test_an_interrupted_run_is_resumed(offer, log_path, monkeypatch):
    offer("slow", "slower", "fast")
    measure = campaign.Campaign._measure

    def interrupted(*arguments):
        measure(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(campaign.Campaign, "_measure", interrupted)
        tvm_ops.tune(MODEL, log_path)
    assert sorted(statuses(log_path)) == [("fast", "timed"), ("slower", "timed")]
    assert "tuned" not in reasons(build(MODEL, tuning_log=log_path))[0]
    tvm_ops.tune(MODEL, log_path)
    assert statuses(log_path)[2:] == [("fast", "confirmed"), ("fast", "chosen")]
    monkeypatch.setattr(campaign, "_LEAST_SHARE", 2)
    again = tvm_ops.tune(MODEL, log_path)
    assert (again.measured, again.rows[0].is_changed, len(statuses(log_path))) == (0, True, 4)


def test_what_is_known_outlasts_an_interruption_of_its_batch(offer, log_path, monkeypatch):
    offer("slow", "wrong", "crashes", "fast")

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(experiments.Experiments, "_time", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tvm_ops.tune(MODEL, log_path)
    assert sorted(statuses(log_path)) == [("crashes", "crashed"), ("wrong", "wrong")]


def test_a_win_that_the_whole_model_does_not_bear_out_is_not_chosen(offer, log_path, monkeypatch):
    offer("fast", "slow")
    timing = experiments.Timing
    monkeypatch.setattr(experiments, "Timing", lambda before, *_: timing(before, before / 2, before / 2))
    report = tvm_ops.tune(MODEL, log_path)
    assert statuses(log_path) == [("slow", "timed"), ("slow", "confirmed")]
    assert report.after_seconds == report.before_seconds < report.found_seconds


def test_a_false_win_is_dropped_and_a_true_one_kept(log_path, offer, monkeypatch):
    offer("slow", "slower if small")
    timing = experiments.Timing
    monkeypatch.setattr(experiments, "Timing", lambda before, *_: timing(before, before / 2, before / 2))
    report = tvm_ops.tune(make_model("y = Neg(x) z = Neg(w)", {"x": X, "w": floats(2)}, "y, z"), log_path)
    assert [row.workload for row in report.rows if row.is_changed] == ["Neg(float32[2]) -> float32[2]"]
    assert report.after_seconds < report.found_seconds


@pytest.mark.parametrize("later", [("fast", "slow"), ("slower", "wrong")], ids=["slower", "wrong"])
def test_a_choice_that_has_turned_bad_is_taken_back(offer, log_path, later):
    offer("slow", "fast")
    tvm_ops.tune(MODEL, log_path)
    log_path.write_text(log_path.read_text().replace('"fast"', f'"{later[1]}"'))
    offer(*later)
    tvm_ops.tune(MODEL, log_path)
    assert all(dict(each.setting.knobs)["way"] == later[0] for each in standing(log.read(log_path)))


def test_the_search_recovers_from_a_poor_start(offer, log_path):
    offer("slow", "fast", "slower")
    report = tvm_ops.tune(MODEL, log_path, start="poor")
    assert report.start_seconds > report.before_seconds > report.after_seconds
    assert statuses(log_path)[-1] == ("fast", "chosen")


def test_noise_alone_is_seldom_clearly_faster():
    rng = np.random.default_rng(0)
    assert np.mean([verdict.is_clearly_faster(np.exp(rng.normal(0, 0.2, 8))) for _ in range(2000)]) < 0.05
    assert verdict.is_clearly_faster(np.array([0.99] * 7 + [3.0]))


def test_real_kernels_with_open_sizes_strides_and_a_loop(log_path, monkeypatch):
    monkeypatch.setattr(campaign, "_LEAST_SHARE", 0)
    monkeypatch.setattr(campaign, "_LEAST_GAIN", 0)
    body = """
        a = MatMul(x, w) r = Relu(a) c = Concat<axis=1>(r, x)
        y = Loop(n, , c) <body = b (i, k, v) => (k1, u) { k1 = Identity(k) p = MatMul(v, square) u = Tanh(p) }>"""
    inputs = {"x": floats(48, 64), "n": ints(3).reshape(())}
    model = make_model(body, inputs, shapes={"x": ["rows", 64]}, w=floats(64, 96), square=floats(160, 160) / 99)
    report = tvm_ops.tune(model, log_path, ONE_BATCH, inputs=inputs, threads=1)
    records = log.read(log_path)
    assert report.measured == len(records) > 1 and not report.failed
    assert {record.machine.threads for record in records} == {1}
    assert any("Tanh" in record.workload for record in records)
    assert any(record.workload.endswith("Relu(%0) -> float32[n0,96] steps [160,1]") for record in records)


def test_a_gpu_is_tuned(gpu, log_path, tmp_path, monkeypatch):
    if not shutil.which("nvidia-smi"):
        monkeypatch.setenv("LD_PRELOAD", str(emulator.driver_path()))
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho emulator\necho emulator")
        (tmp_path / "nvidia-smi").chmod(0o700)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(campaign, "_FIRST_BATCH", 1)
    monkeypatch.setattr(finale, "_PROCESSES", 1)
    inputs = {"x": floats(20, 24)}
    model = make_model("p = MatMul(x, w) y = Relu(p)", inputs, w=floats(24, 40))
    report = tvm_ops.tune(model, log_path, ONE_BATCH, gpu, precision="tf32")
    (line,) = map(json.loads, log_path.read_text().splitlines())
    assert line["machine"] == {"processor": report.machine, "target": gpu, "precision": "tf32", "threads": 0}
    assert (line["status"], "unknown" in report.machine) == ("timed", False)
    log_path.write_text(json.dumps(line | {"status": "chosen"}))
    compiled = build(model, target=gpu, precision="tf32", tuning_log=log_path)
    assert reasons(compiled)[0].startswith(f"tuned on {report.machine}")
    assert_matches(compiled, model, inputs, tolerance=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "positive number of seconds"),
        ({"budget": float("nan")}, "positive number of seconds"),
        ({"start": "best"}, "unknown start"),
        ({"threads": 0}, "whole number"),
        ({"target": "x86-avx2,x86-sse2"}, "one run tunes one target"),
        ({"target": "x86-sse2" if os.uname().machine == "aarch64" else "arm-neon"}, "--rpc-tracker"),
        ({"rpc_key": "boards"}, "both a tracker and a key"),
        ({"rpc_key": "boards", "rpc_tracker": "9190"}, "HOST:PORT"),
        ({"inputs": {"z": X}}, "no input 'z'"),
        ({"inputs": {"x": floats(2)}}, "must have"),
    ],
)
def test_bad_options(log_path, options, message):
    with pytest.raises(tvm_ops.Error, match=message):
        tvm_ops.tune(MODEL, log_path, **options)


def test_a_model_that_refuses_its_inputs_says_why(log_path):
    model = make_model("y = Gather(w, i)", {"i": ints(7)}, w=floats(3))
    with pytest.raises(tvm_ops.Error, match="Gather"):
        tvm_ops.tune(model, log_path, inputs={"i": ints(7)})


def test_a_file_that_is_no_log_is_left_alone(tmp_path):
    onnx.save(MODEL, path := tmp_path / "m.onnx")
    with pytest.raises(tvm_ops.Error, match="not a tuning log"):
        tvm_ops.tune(path, path)
    assert onnx.load(path) == MODEL


def test_a_model_with_no_kernel(log_path):
    model = make_model("y = Neg(x)", {"x": floats(0)})
    assert tvm_ops.tune(model, log_path).rows == []
