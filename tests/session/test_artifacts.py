import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import tvm_ops
from tests.support import floats, ints, make_model
from tvm_ops.cli import main
from tvm_ops.codegen import cache, pipeline
from tvm_ops.session import artifacts, source

X = floats(2, 3)
START = """
import sys, numpy, tvm_ops
(y,) = tvm_ops.InferenceSession(sys.argv[1]).run(None, {"x": numpy.ones((2, 3), "f")})
print(y.sum(), "tvm_ops.session.build" in sys.modules, "tvm" in sys.modules, "onnx" in sys.modules)
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """It has no models, and shares the kernels and the linker's files, which are slow to build."""
    (home := tmp_path / "cache").mkdir()
    for name in ("zig", "objects"):
        (cache.folder() / name).mkdir(exist_ok=True)
        (home / name).symlink_to(cache.folder() / name)
    monkeypatch.setenv("TVM_OPS_CACHE", str(home))
    return home


@pytest.fixture
def compiles(monkeypatch):
    """The artifacts that have been built."""
    built, compile = [], pipeline.compile
    monkeypatch.setattr(pipeline, "compile", lambda *given, **named: built.append(compile(*given, **named)))
    return built


def adding(number):
    return make_model("y = Add(x, w)", {"x": X}, shapes={"x": ["n", 3]}, w=np.full(3, number, np.float32))


def run(model, **feeds):
    return tvm_ops.InferenceSession(model).run(None, {"x": X, **feeds})[0]


def start(path):
    return subprocess.Popen([sys.executable, "-c", START, path], stdout=subprocess.PIPE, text=True)


def test_new_sizes_and_new_sessions_compile_nothing(compiles, tmp_path):
    onnx.save(adding(1), tmp_path / "model.onnx")
    for model in (adding(1), adding(1).SerializeToString(), tmp_path / "model.onnx"):
        for rows in (0, 1, 5):
            assert_array_equal(run(model, x=floats(rows, 3)), floats(rows, 3) + 1)
    assert len(compiles) == 1


def test_a_cache_that_was_filled_and_moved_needs_no_compiler(empty_cache, tmp_path, monkeypatch):
    onnx.save(adding(1), tmp_path / "model.onnx")
    assert main(["cache", "fill", str(tmp_path / "model.onnx")]) == 0
    monkeypatch.setenv("TVM_OPS_CACHE", str(shutil.move(empty_cache, tmp_path / "moved")))
    assert (
        start(shutil.move(tmp_path / "model.onnx", tmp_path / "renamed.onnx")).communicate()[0]
        == "12.0 False False False\n"
    )


def test_a_read_only_cache_is_used(compiles, empty_cache, tmp_path, monkeypatch):
    run(adding(1))
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions would not stop root.
    assert cache.folder() != empty_cache
    assert_array_equal(run(adding(1)), X + 1)
    assert len(compiles) == 1


def test_of_processes_that_start_together_one_compiles(tmp_path):
    onnx.save(adding(2), tmp_path / "model.onnx")
    printed = [each.communicate()[0].split()[:2] for each in [start(tmp_path / "model.onnx") for _ in range(3)]]
    assert sorted(printed) == [["18.0", "False"], ["18.0", "False"], ["18.0", "True"]]


@pytest.mark.parametrize("remembers_digests", [False, True])
def test_external_data_is_part_of_the_key(tmp_path, monkeypatch, remembers_digests):
    if remembers_digests:
        monkeypatch.setattr(source, "_LEAST_REMEMBERED_BYTES", 0)
        monkeypatch.setattr(source, "_SETTLED_NANOSECONDS", 0)
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(adding(1), path, save_as_external_data=True, location=data.name, size_threshold=0)
    assert_array_equal(run(path), X + 1)
    before = data.stat()
    data.write_bytes(np.full(3, 7, np.float32).tobytes())
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_array_equal(run(path), X + 7)
    data.unlink()
    with pytest.raises(tvm_ops.Error, match=r"cannot read .*weights"):
        run(path)


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[: len(whole) // 2], lambda whole: whole[:-64] + whole[-64:].replace(b"\x80", b"\x81")],
    ids=["cut short", "another weight"],
)
def test_damaged_entries_are_built_again(empty_cache, compiles, damage):
    run(adding(1))
    for path in (empty_cache / "models").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert_array_equal(run(adding(1)), X + 1)
    assert len(compiles) == 2


def test_specializes_on_an_axis_up_to_a_cap(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "MOST_ARTIFACTS", 2)
    onnx.save(make_model("y = Unsqueeze(x, axes)", {"x": X, "axes": ints(0)}), path := tmp_path / "model.onnx")
    session = tvm_ops.InferenceSession(path)
    path.unlink()
    for axis in (0, 1, 0, 1):
        assert_array_equal(session.run(None, {"x": X, "axes": [axis]})[0], np.expand_dims(X, axis), strict=True)
    assert len(compiles) == 2
    with pytest.raises(tvm_ops.Error, match=r"compiled the model 2 times.*'axes'"):
        session.run(None, {"x": X, "axes": [2]})


def test_specializes_on_a_rank_and_not_on_sizes(compiles):
    session = tvm_ops.InferenceSession(make_model("y = Neg(x)", {"x": X}, shapes={"x": None}))
    for shape in [(2,), (5,), (1, 3), (4, 2), (7,)]:
        assert_array_equal(session.run(None, {"x": floats(*shape)})[0], -floats(*shape), strict=True)
    assert len(compiles) == 2


def test_specializes_on_the_length_of_a_shape(compiles):
    model = make_model("y = Reshape(x, s)", {"x": X, "s": ints(6)}, shapes={"s": ["rank"]})
    session = tvm_ops.InferenceSession(model)
    for shape in ([6], [3, 2], [1, 6], [6, 1]):
        assert_array_equal(session.run(None, {"x": X, "s": shape})[0], X.reshape(shape), strict=True)
    assert len(compiles) == 2


def test_a_shelf_drops_what_was_used_longest_ago(empty_cache):
    shelf, built = cache.Shelf("small", 1), []
    (empty_cache / "limit").write_text("3500")

    def use(key):
        shelf.cached(key, lambda: built.append(key) or bytes(1000))
        time.sleep(0.02)  # Longer than the tick of a file's times.

    for key in "abcadacb":
        use(key)
    assert built == list("abcdb")
    assert sum(size for _, size, _ in shelf.contents(empty_cache)) <= 3500
