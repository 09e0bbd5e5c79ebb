"""One artifact that holds several targets."""

import ctypes
import dataclasses
import mmap
import platform
import shutil
import subprocess

import numpy as np
import pytest
import tvm_ffi

import tvm_ops
from tests.runtime.programs import EXAMPLE, X, build_program, run_example, small_model
from tests.support import assert_close, assert_matches, floats, make_model, require_arm, with_onnxruntime
from tvm_ops import emulation, targets
from tvm_ops.cli import main
from tvm_ops.runtime import artifact
from tvm_ops.targets.host import runnable

HOST = targets.host()
# No CPU runs it, and its wider vectors pack weights in another way.
FUTURE = dataclasses.replace(HOST, name="future", features=(*HOST.features, "wide"), vector_bytes=2 * HOST.vector_bytes)
MODEL = small_model(rows=len(X))

needs_qemu_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64 on an x86 machine"
)


def example_for(folder, target):
    tvm_ops.compile(MODEL, folder / "model.so", target, header=True)
    return build_program(folder, EXAMPLE, "model.so", architecture=targets.find_all(target)[0].architecture)


def assert_picks(target, program, *emulator):
    printed, outputs = run_example(program, *emulator)
    assert printed.startswith(f"target: {target}\n")
    for got, wanted in zip(outputs, with_onnxruntime(MODEL, {"x": X}), strict=True):
        assert_close(got, wanted)


@needs_qemu_x86
def test_each_x86_cpu_gets_the_best_that_it_runs(tmp_path):
    program = example_for(tmp_path, "x86-avx2,x86-sse2, x86-avx512")
    assert_picks("x86-avx2", program, "qemu-x86_64", "-cpu", "Haswell")
    assert_picks("x86-sse2", program, "qemu-x86_64", "-cpu", "qemu64")
    assert_picks(next(cpu.name for cpu in runnable() if cpu.name in ("x86-avx512", "x86-avx2", "x86-sse2")), program)


def test_each_arm_core_gets_the_best_that_it_runs(tmp_path):
    require_arm("arm-neon")
    if HOST.architecture == "aarch64" and not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64")
    program = example_for(tmp_path, list(emulation.CORES))
    for target, core in emulation.CORES.items():
        assert_picks(target, program, *emulation.emulator(core))
        assert emulation.Emulated(tmp_path / "model.so", core=core).description["target"]["name"] == target


@needs_qemu_x86
def test_a_cpu_that_runs_none_is_told_in_c(tmp_path):
    command = ["qemu-x86_64", "-cpu", "Nehalem", example_for(tmp_path, "x86-avx2,x86-avx512"), *"xyz"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "compiled for x86-avx512 or x86-avx2, and this CPU lacks avx;" in done.stderr


def test_a_cpu_that_runs_none_is_told_in_python_and_tvm_ffi(tmp_path):
    further = dataclasses.replace(FUTURE, name="further", features=(*FUTURE.features, "wider"))
    path = tvm_ops.compile(MODEL, tmp_path / "model.so", [FUTURE, further])
    with pytest.raises(tvm_ops.Error, match="compiled for further or future, and this CPU lacks wide;"):
        tvm_ops.load(path)
    with pytest.raises(RuntimeError, match="this CPU lacks wide;"):
        tvm_ffi.load_module(str(path))["main"](X, X, X)


def test_python_and_tvm_ffi_pick_alike(tmp_path, capsys):
    path = tvm_ops.compile(MODEL, tmp_path / "model.so", ["host", FUTURE, HOST])
    model = tvm_ops.load(path)
    assert [each["name"] for each in model.description["targets"]] == ["future", HOST.name]
    assert model.description["target"]["name"] == HOST.name
    assert len(model.kernel_seconds({"x": X})) == len(model.description["kernels"])
    assert_matches(model, MODEL, {"x": X})
    wanted = list(model({"x": X}).values())
    outputs = [np.zeros_like(each) for each in wanted]
    tvm_ffi.load_module(str(path))["main"](X, *outputs)
    assert all(map(np.array_equal, outputs, wanted))
    assert main(["inspect", str(path)]) == 0
    assert capsys.readouterr().out.count("CPU features") == 2


def test_weights_are_stored_once_and_only_the_chosen_are_loaded(tmp_path):
    feeds, table, matrix = {"i": np.array([3, 1, 4] * 8)}, floats(2048, 1024), floats(1024, 3072)
    source = make_model("rows = Gather(table, i) y = MatMul(rows, matrix)", feeds, table=table, matrix=matrix)
    with tvm_ops.compile(source, tmp_path / "model.so", [FUTURE, HOST]).open("rb") as file:
        assert artifact.read(file, "").weights_bytes == pytest.approx(table.nbytes + 2 * matrix.nbytes, rel=0.02)
    model = tvm_ops.load(tmp_path / "model.so")
    assert_matches(model, source, feeds)
    # A huge page may reach into the other target's share.
    assert 0 <= resident_bytes(model._loaded._weights) - table.nbytes - matrix.nbytes <= matrix.nbytes / 2


def resident_bytes(array):
    pages = np.zeros(array.nbytes // mmap.PAGESIZE, np.uint8)
    start, length = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(pages.size * mmap.PAGESIZE)
    assert ctypes.CDLL(None).mincore(start, length, ctypes.c_void_p(pages.ctypes.data)) == 0
    return int((pages & 1).sum()) * mmap.PAGESIZE


def test_control_flow_is_planned_for_each_target(tmp_path):
    body = """
        y = Loop(n, , x) <body = step (int64 i, bool c, float[4, 8] v) => (bool d, float[4, 8] u) {
            d = Identity(c) p = MatMul(v, w) u = Tanh(p)
        }>"""
    feeds = {"n": np.array(3), "x": floats(4, 8)}
    source = make_model(body, feeds, w=floats(8, 8))
    assert_matches(tvm_ops.load(tvm_ops.compile(source, tmp_path / "model.so", [FUTURE, HOST])), source, feeds)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("x86-avx2,arm-neon", r"cannot hold both x86-avx2 \(x86_64\) and arm-neon \(aarch64\)"),
        ("x86-avx2,", "unknown target ''"),
        ([], "the list of targets is empty"),
        ([["x86-avx2"]], "unknown target"),
        (None, "unknown target None"),
    ],
)
def test_targets_that_make_no_artifact(tmp_path, target, message):
    for attempt in (lambda: tvm_ops.compile(MODEL, tmp_path / "m.so", target), lambda: tvm_ops.validate(MODEL, target)):
        with pytest.raises(tvm_ops.Error, match=message):
            attempt()
