"""Compiling with logs. The times in these records, and in the fixture of format 1, are made up."""

import dataclasses
import os
import platform
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_matches, build, floats, kernels, make_model
from tvm_ops import targets
from tvm_ops.cli import main
from tvm_ops.codegen import pipeline, program, routine
from tvm_ops.onnxruntime import SessionOptions
from tvm_ops.targets.host import runnable
from tvm_ops.tuning.space import Space
from tvm_ops.tuning_logs import decisions, log
from tvm_ops.tuning_logs.machine import this_machine
from tvm_ops.tuning_logs.record import Record, Setting, Status

INPUTS = {"x": floats(12, 8)}
MODEL = make_model("p = MatMul(x, w) s = Add(p, b) y = Relu(s)", INPUTS, w=floats(8, 32), b=floats(32))
WORKLOAD = "MatMul(float32[12,8], const float32[8,32]) | Add(%0, const float32[32]) | Relu(%1) -> float32[12,32]"
IMAGES = {"x": floats(2, 6, 6, 8)}
CONVOLUTION = make_model(
    """t = Transpose<perm=[0,3,1,2]>(x) c = Conv<pads=[1,1,1,1], strides=[1,1], kernel_shape=[3,3], group=1>(t, w)
       r = Relu(c) y = Transpose<perm=[0,2,3,1]>(r)""",
    IMAGES,
    shapes={"x": ["images", 6, 6, 8]},
    w=floats(8, 8, 3, 3),
)


def choice(rows, workload=WORKLOAD, setting=None, **machine):
    setting = setting or Setting.of("matmul", {"tile.rows": rows, "tile.vectors": 1})
    return Record(dataclasses.replace(this_machine(targets.host()), **machine), workload, setting, Status.CHOSEN)


@pytest.fixture
def written(tmp_path):
    def write(*records):
        log.append(path := tmp_path / f"{len([*tmp_path.iterdir()])}.jsonl", records)
        return path

    return write


def tuned_rows(compiled):
    """The rows of the product's tile, or None if no record chose them."""
    kernel = next(each for each in compiled.description["kernels"] if "Tile" in each["implementation"])
    return int(re.search(r"rows=(\d+)", kernel["implementation"])[1]) if "tuned on" in kernel["reason"] else None


def origins(model, tmp_path):
    found = []
    pipeline.compile(model, tmp_path / "m.so", on_programs=lambda programs: found.extend(programs.values()))
    return [*dict.fromkeys(launch.origin for launch in program.launches(found[0].steps))]


@pytest.mark.skipif(targets.CPUS["x86-avx2"] not in runnable(), reason=f"this {platform.machine()} has no AVX2")
def test_format_1_still_decides(caplog):
    """If this fails, the names of workloads or of knobs have changed, and users' logs have stopped applying."""
    options = {"target": "x86-avx2", "tuning_log": Path(__file__).with_name("format_1.jsonl")}
    product, convolution = build(MODEL, **options), build(CONVOLUTION, **options)
    assert (tuned_rows(product), tuned_rows(convolution)) == (3, 5)
    assert kernels(convolution)[-2:] == ["DirectConvolution", "Elementwise"]
    assert_matches(product, MODEL, INPUTS)
    assert_matches(convolution, CONVOLUTION, IMAGES)
    assert "skipping" not in caplog.text


def test_the_first_log_counts_and_in_it_the_last_choice(written):
    first, second = written(choice(1), choice(2)), written(choice(3))
    assert tuned_rows(build(MODEL, tuning_log=[first, second])) == 2


@pytest.mark.parametrize(
    "setting",
    [
        Setting.of("matmul", {"tile.rows": 4096}),
        Setting.of("matmul", {"tile.rows": "2"}),
        Setting.of("matmul", {"block": -1}),
        Setting.of("matmul", {"a knob that has gone": 1}),
        Setting.of("os.system", {}),
        Setting.of("winograd", {}),
    ],
    ids=str,
)
def test_a_setting_that_is_not_offered_is_skipped(written, setting, caplog):
    assert tuned_rows(build(MODEL, tuning_log=[written(choice(0, setting=setting)), written(choice(2))])) == 2
    assert f"{setting} is not offered" in caplog.text


def test_a_given_log_prefers_this_machine_and_says_if_it_has_another(written, caplog):
    assert tuned_rows(build(MODEL, tuning_log=written(choice(1), choice(2, processor="a board")))) == 1
    assert not caplog.text
    assert tuned_rows(build(MODEL, tuning_log=written(choice(2, processor="a board")))) == 2
    assert "using those of a board" in caplog.text
    assert tuned_rows(build(MODEL, tuning_log=written(choice(2, target="cuda-sm80")))) is None
    assert f"no records for {targets.host().name}" in caplog.text


def test_a_log_of_other_shapes_is_not_ignored_in_silence(written, caplog):
    assert tuned_rows(build(MODEL, tuning_log=written(choice(2, WORKLOAD.replace("12", "n0"))))) is None
    assert "no tuning record fits this model" in caplog.text


@pytest.mark.parametrize("other", [{}, {"processor": "a board"}, {"threads": 999}], ids=str)
def test_shipped_records_serve_their_own_kind_of_machine_only(written, tmp_path, monkeypatch, other):
    monkeypatch.setattr(decisions, "SHIPPED", written(choice(1, **other)).parent)
    assert tuned_rows(build(MODEL)) == (None if other else 1)
    assert tuned_rows(build(MODEL, target=targets.host().name)) is None
    assert tuned_rows(build(MODEL, tuning_log=written(choice(2)))) == 2


def test_a_session_notices_a_changed_log(written, tmp_path):
    options, path = SessionOptions(), written(choice(1))
    options.add_session_config_entry("tvm_ops.tuning_log", str(path))
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    assert main(["cache", "fill", str(model), "--tuning-log", str(path)]) == 0
    assert tuned_rows(tvm_ops.InferenceSession(model, options)._artifacts.plain) == 1
    log.append(path, [choice(2)])
    assert tuned_rows(tvm_ops.InferenceSession(model, options)._artifacts.plain) == 2
    assert tuned_rows(tvm_ops.InferenceSession(model)._artifacts.plain) is None


@pytest.mark.parametrize("seed", range(int(os.environ.get("TVM_OPS_TEST_SEEDS", 3))))
def test_any_setting_of_the_space_is_recalled_and_right(seed, written, tmp_path, caplog):
    rng = np.random.default_rng(seed)
    channels, side = rng.integers([16, 5], [40, 20]).tolist()
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) c = Conv<group=CHANNELS>(b, d) e = Tanh(c) f = Conv(e, p)
        g = Exp(f) h = ReduceMean<axes=[2]>(g) y = Sqrt(h)""".replace("CHANNELS", str(channels))
    inputs = {"x": floats(1, channels, side, side + 1)}
    sizes = {"w": (channels, channels, 3, 3), "d": (channels, 1, 3, 3), "p": (19, channels, 1, 1)}
    weights = {name: floats(*size) / 9 for name, size in sizes.items()}
    shapes = {"x": ["n", channels, "h", "w"]} if seed % 3 == 2 else {}
    model, records = make_model(body, inputs, opset=17, shapes=shapes, **weights), []
    for origin in origins(model, tmp_path):
        operands = routine.operands_of(origin.group, [place.info for place in origin.places])
        apart = routine.pose_apart(origin.group, operands, targets.host())
        space = Space(routine.pose(origin.group, operands, targets.host()), apart[0] if apart else None)
        setting = space.candidates[rng.integers(len(space.candidates))]
        for _ in range(4):
            nearby = [setting, *(each for each in space.around(setting) if each.is_fused == setting.is_fused)][:20]
            setting = nearby[rng.integers(len(nearby))]
        records.append(choice(0, origin.workload, setting))
    compiled = build(model, tuning_log=written(*records))
    assert all("tuned on" in kernel["reason"] for kernel in compiled.description["kernels"]) and not caplog.text
    assert_matches(compiled, model, inputs, tolerance=1e-4)
