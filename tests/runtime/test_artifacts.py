import dataclasses
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tvm
import tvm_ffi

import tvm_ops
from tests.runtime.dense import W, X, dense_model, expected
from tests.support import assert_close, build
from tvm_ops import targets


def test_a_new_file_at_the_same_path_is_a_new_model(tmp_path, dense_path):
    path = shutil.copy(dense_path, tmp_path)
    old = tvm_ops.load(path)
    tvm_ops.compile(dense_model(2 * W), path)
    new = tvm_ops.load(path)
    shutil.copyfile(dense_path, path)  # This one truncates the file, where compiling replaces it.
    assert_close(old({"x": X})["y"], expected(X))
    assert_close(new({"x": X})["y"], expected(X, 2 * W))


def test_a_truncated_artifact_is_refused(tmp_path, dense_path):
    whole = dense_path.read_bytes()
    for length in (0, 3, 40, 200, 5000, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.so").write_bytes(whole[:length])
        with pytest.raises(tvm_ops.Error, match="is cut short"):
            tvm_ops.load(tmp_path / "cut.so")


def test_another_library_is_refused():
    with pytest.raises(tvm_ops.Error, match="is not a tvm-ops artifact"):
        tvm_ops.load(np._core._multiarray_umath.__file__)


def test_a_cpu_that_lacks_a_feature_is_named():
    future = dataclasses.replace(targets.host(), name="future", features=(*targets.host().features, "avx1024"))
    with pytest.raises(tvm_ops.Error, match="compiled for future, and this CPU lacks avx1024"):
        build(dense_model(), target=future)


def test_another_architecture_is_named(dense_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(tvm_ops.Error, match="this machine is riscv64"):
        tvm_ops.load(dense_path)


def test_another_platform_is_named(dense_path, monkeypatch, tmp_path):
    compile_ = tvm_ops.compile
    monkeypatch.setattr(sys, "platform", "darwin")
    for attempt in (lambda: tvm_ops.load(dense_path), lambda: compile_(dense_model(), tmp_path / "m.so")):
        with pytest.raises(tvm_ops.Error, match="needs Linux"):
            attempt()


@pytest.mark.parametrize("load_module", [tvm_ffi.load_module, tvm.runtime.load_module])
def test_tvm_loads_it_as_main(dense_path, load_module):
    main, y = load_module(str(dense_path))["main"], np.zeros_like(X)
    main(X, y)
    assert_close(y, expected(X))
    mistakes = {
        "takes 1 inputs and then 1 outputs": (X,),
        "must be a tensor": (X, 1),
        "must be of float32": (X.astype(np.int32), y),
        "size 95 along axis 0, and must have 96": (X, y[1:]),
        "must be dense": (np.asfortranarray(X), y),
        "overlaps": (y, y),
    }
    for message, arguments in mistakes.items():
        with pytest.raises(ValueError, match=message):
            main(*arguments)


@pytest.mark.skipif(not shutil.which("strip"), reason="needs binutils")
def test_it_needs_only_the_c_library_and_survives_strip(tmp_path, dense_path):
    dynamic = subprocess.check_output(["readelf", "-d", dense_path], text=True)
    needed = {line.split("[")[1].split(".")[0] for line in dynamic.splitlines() if "NEEDED" in line}
    assert needed <= {"libc", "libm", "libpthread"}
    subprocess.run(["strip", "-o", tmp_path / "stripped.so", dense_path], check=True)
    assert_close(tvm_ops.load(tmp_path / "stripped.so")({"x": X})["y"], expected(X))
