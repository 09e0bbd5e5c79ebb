"""Full disks, unusable folders, odd paths and kills. Each gives the right result or an `Error`, and harms no file."""

import ast
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.runtime.dense import X, dense_model, expected
from tests.support import assert_close, make_model
from tvm_ops.cli import main
from tvm_ops.codegen import cache
from tvm_ops.expr import inline
from tvm_ops.tuning_logs import log

ROOT = Path(__file__).parent.parent
EARLIER = b"an earlier file"
ODD = "a b'c\"d\n*/ größe $x;%s"


@pytest.fixture
def folder(tmp_path):
    """It has a model, and an earlier file at the artifact's path."""
    onnx.save(dense_model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=X)
    (tmp_path / "model.so").write_bytes(EARLIER)
    (tmp_path / "disk").mkdir()
    return tmp_path


def python(folder, program, mounts="", **environment):
    """Run a program, after shell commands that mount what only it sees. A variable that is None is removed."""
    command = [sys.executable, "-c", f"from {__name__} import *\n{program}"]
    if mounts:
        if subprocess.run(f"unshare -rm sh -c {shlex.quote(mounts)}", shell=True, cwd=folder).returncode:
            pytest.skip("mount namespaces are not allowed here")
        command = ["unshare", "-rm", "sh", "-c", f'{mounts} && exec "$@"', "sh", *command]
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    given = {name: str(value) for name, value in variables.items() if value is not None}
    return subprocess.run(command, cwd=folder, env=given, capture_output=True, text=True, timeout=600)


def succeeds(*arguments, **environment):
    done = python(*arguments, **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def compile_with_ever_more_room(place):
    """Prints what came of each try. With `dump_ir`, every kernel is built again."""
    wanted, disk = tvm_ops.compile("model.onnx", "wanted.so").read_bytes(), Path("disk").absolute()
    output, outcomes = disk / "model.so" if place == "output" else Path("model.so"), []
    if place == "cache":
        (disk / "zig").symlink_to(cache.folder() / "zig")
        os.environ["TVM_OPS_CACHE"] = str(disk)
    elif place == "temporary":
        os.environ["TMPDIR"], tempfile.tempdir = str(disk), None
    for pages in (0, 1) if place == "cache" else (0, 1, 4, 16, 32, 64, 400):
        (filler := disk / "filler").unlink(missing_ok=True)
        output.write_bytes(EARLIER)
        filler.write_bytes(bytes(shutil.disk_usage(disk).free - 4096 * pages))
        try:
            tvm_ops.compile("model.onnx", output, dump_ir="dump" if place == "temporary" else None)
            outcomes.append("right" if output.read_bytes() == wanted else "wrong")
        except tvm_ops.Error as error:
            outcomes.append(str(error) if output.read_bytes() == EARLIER else "harmed")
        if place == "temporary":
            tempfile.tempdir = str(disk)  # With no room at all, Python has chosen another folder.
    print([outcomes, [path.name for path in disk.rglob(".*")]])


@pytest.mark.parametrize("place", ["output", "temporary", "cache"])
def test_a_full_disk(folder, place):
    printed = succeeds(folder, f"compile_with_ever_more_room({place!r})", "mount -t tmpfs -o size=2m none disk")
    outcomes, drafts = ast.literal_eval(printed)
    refusals = [each for each in outcomes if each != "right"]
    assert [each for each in refusals if "space left" not in each or str(folder / "disk") not in each] == []
    assert (outcomes[-1], bool(refusals), drafts) == ("right", place != "cache", [])


def append_to_a_log_without_room():
    records = log.read(shutil.copy(ROOT / "tests/tuning_logs/format_1.jsonl", path := "disk/log.jsonl"))
    Path("disk/filler").write_bytes(bytes(shutil.disk_usage("disk").free))
    for change in (lambda: log.append(path, 100 * records), lambda: log.merge([], path)):
        with pytest.raises(tvm_ops.Error, match="No space left"):
            change()
        assert set(log.read(path)) == set(records)


def test_a_tuning_log_on_a_full_disk_keeps_its_records(folder):
    done = python(folder, "append_to_a_log_without_room()", "mount -t tmpfs -o size=2m none disk")
    assert done.returncode == 0, done.stderr


def compile_and_call():
    assert_close(tvm_ops.load(tvm_ops.compile("model.onnx", "model.so"))({"x": X})["y"], expected(X))
    assert_close(tvm_ops.InferenceSession("model.onnx").run(None, {"x": X})[0], expected(X))


def test_no_folder_allows_running_code(folder):
    mounts = "mount -t tmpfs -o noexec none disk && cp model.onnx disk && cd disk && mkdir cache"
    links = f"ln -s {shlex.quote(str(cache.folder() / 'zig'))} cache"
    (cache.folder() / "zig").mkdir(exist_ok=True)
    succeeds(folder, "compile_and_call()", f"{mounts} && {links}", TMPDIR=folder / "disk", TVM_OPS_CACHE="cache")


def test_a_read_only_cache_and_no_home(folder):
    """One process has both, as each makes the linker build its own libraries again."""
    program = (
        "assert cache.chosen_folder() == Path('disk').absolute(); compile_and_call(); del os.environ['TVM_OPS_CACHE']\n"
    )
    program += "import pwd; pwd.getpwuid = lambda uid: {}[uid]; assert not cache.chosen_folder(); compile_and_call()"
    (temporary := folder / "temporary").mkdir()
    unset = dict.fromkeys(("HOME", "XDG_CACHE_HOME"))
    succeeds(folder, program, "mount -t tmpfs -o ro none disk", TVM_OPS_CACHE="disk", TMPDIR=temporary, **unset)
    assert list(temporary.glob("tvm-ops*")) == []


def test_a_read_only_output_folder_and_temporary_folder(folder):
    program = """
for output, temporary in (("disk/model.so", None), ("model.so", "disk")):
    tempfile.tempdir = temporary
    with pytest.raises(tvm_ops.Error, match="cannot (write|make a temporary folder).*Read-only file system"):
        tvm_ops.compile("model.onnx", output, dump_ir="dump")
"""
    succeeds(folder, program, "mount -t tmpfs -o ro none disk")
    assert (folder / "model.so").read_bytes() == EARLIER


def killed_at(owner, name):
    """The process is killed when it calls that function."""
    setattr(owner, name, lambda *_: signal.raise_signal(signal.SIGKILL))
    tvm_ops.compile("model.onnx", "model.so")


@pytest.mark.parametrize(("function", "drafts"), [("toolchain, 'link_model'", 0), ("weights, 'bytes_of'", 1)])
def test_a_kill_during_a_build(folder, function, drafts):
    done = python(folder, f"from tvm_ops.codegen import toolchain, weights; killed_at({function})", TMPDIR=folder)
    assert done.returncode == -signal.SIGKILL
    assert (folder / "model.so").read_bytes() == EARLIER and len(list(folder.glob(".*.so"))) == drafts
    tvm_ops.compile(folder / "model.onnx", folder / "model.so")
    assert_close(tvm_ops.load(folder / "model.so")({"x": X})["y"], expected(X))


def test_an_interrupt_inside_tvm_ends_the_command_quietly(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(inline._Scope, "_call", interrupt)
    assert main(["compile", str(folder / "model.onnx"), "-o", str(folder / "model.so")]) == 128 + signal.SIGINT
    assert (folder / "model.so").read_bytes() == EARLIER and list(folder.glob(".*")) == []


def test_odd_paths_and_names(tmp_path, monkeypatch, capsys):
    (home := tmp_path / ODD / os.fsdecode(b"\xff")).mkdir(parents=True)
    (home / "zig").symlink_to(cache.folder() / "zig")
    monkeypatch.setenv("TVM_OPS_CACHE", str(home))
    monkeypatch.setenv("TMPDIR", str(home))
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    model = make_model("h = MatMul(x, w) y = Relu(h)", {"x": X}, shapes={"x": [f"n{ODD}", 128]}, w=X.T)
    model.graph.input[0].name = model.graph.node[0].input[0] = f"x{ODD}"
    model.graph.output[0].name = model.graph.node[1].output[0] = f"y{ODD}"
    model.graph.initializer[0].name = model.graph.node[0].input[1] = model.graph.node[0].name = model.doc_string = ODD
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="größe 1")
    source = shutil.move(tmp_path / "m.onnx", home / "a model.onnx")
    shutil.move(tmp_path / "größe 1", home)
    np.savez(inputs := home / "in.npz", **{f"x{ODD}": X})
    library, outputs = home / "my model.so", home / "out.npz"
    for command in (
        ["compile", source, "-o", library, "--header", "--dump-ir", home / "dump"],
        ["run", library, "--inputs", inputs, "--outputs", outputs],
        ["inspect", library, "--kernels"],
        ["check", source],
        ["profile", source, "--dim", f"n{ODD}=96"],
        ["cache", "fill", source],
        ["cache", "show"],
    ):
        assert main([*map(str, command)]) == 0, capsys.readouterr().err
    wanted = np.maximum(X.astype(np.float64) @ X.T, 0).astype(np.float32)
    assert_close(np.load(outputs)[f"y{ODD}"], wanted)
    assert_close(tvm_ops.InferenceSession(source).run(None, {f"x{ODD}": X})[0], wanted)


def test_a_reader_that_leaves_early_causes_no_traceback(folder):
    program = "reader, writer = os.pipe(); os.close(reader); os.dup2(writer, 1); sys.exit(main(['targets']))"
    done = python(folder, program)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


def test_a_compile_leaves_no_thread_and_no_mark_on_multiprocessing(folder):
    program = """
import multiprocessing, threading
tvm_ops.compile("model.onnx", "model.so")
print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
"""
    assert succeeds(folder, program) == "1 None\n"
