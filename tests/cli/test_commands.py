import json

import numpy as np
import onnx
import pytest

from tests.support import floats, make_model
from tvm_ops.cli import main
from tvm_ops.schedules.cpu import math

X, W = floats(3, 8), floats(8, 5)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    body = "p = MatMul(x, w) r = Relu(p) t = Erf(r) file = Neg(t)"
    onnx.save(make_model(body, {"x": X}, "file", shapes={"x": ["batch", 8]}, w=W), tmp_path / "my model.onnx")
    np.savez(tmp_path / "in.npz", x=X)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_compile_then_run(folder):
    from math import erf

    assert main(["compile", "my model.onnx", "-o", "m.so", "--dim", "batch=3", "--dump-ir", "ir"]) == 0
    assert main(["run", "m.so", "--inputs", "in.npz", "--outputs", "out.npz"]) == 0
    np.testing.assert_allclose(np.load("out.npz")["file"], -np.vectorize(erf)(np.maximum(X @ W, 0)), atol=1e-6)
    assert "[MatMul Relu Erf Neg]" in (folder / "ir/groups.txt").read_text()
    levels = {path.name.partition(".")[2] for path in (folder / "ir/kernels").iterdir()}
    assert levels == {"1.computed.py", "2.scheduled.py", "3.lowered.py", "4.s"}


def test_bench_reports_both_engines(folder, capsys):
    arguments = ["my model.onnx", "--shape", "x:3x8", "--against", "onnxruntime", "--seconds", "0", "--json"]
    assert main(["bench", *arguments]) == 0
    engines = json.loads(capsys.readouterr().out)["engines"]
    assert list(engines) == ["tvm-ops", "onnxruntime"]
    assert all(0 < row["p50_ms"] <= row["p99_ms"] for row in engines.values())


def test_bench_refuses_to_run_for_ever(folder, capsys):
    assert main(["bench", "my model.onnx", "--shape", "x:3x8", "--seconds", "inf"]) == 1
    assert "must be finite" in capsys.readouterr().err


def test_verify_agrees(folder, capsys):
    assert main(["verify", "my model.onnx", "--inputs", "in.npz"]) == 0
    assert capsys.readouterr().out.startswith("file: agrees")


def test_verify_names_the_first_node_that_differs(folder, capsys, monkeypatch):
    monkeypatch.setitem(math._POLYNOMIALS, "erf", lambda x: x)
    # A dump bypasses the cache, which the broken kernel must stay out of.
    assert main(["verify", "my model.onnx", "--inputs", "in.npz", "--dump-ir", "ir"]) == 1
    assert "first at node 't' (Erf)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compile|missing.onnx|-o|m.so", "cannot read missing.onnx"),
        ("compile|in.npz|-o|m.so", "in.npz is not an ONNX model"),
        ("compile|my model.onnx|-o|nowhere/m.so", "cannot write nowhere/m.so"),
        ("compile|my model.onnx|-o|my model.onnx", "is the model itself"),
        ("compile|my model.onnx|-o|m.so|--target|z80", "unknown target 'z80'"),
        ("compile|my model.onnx|-o|m.so|--dim|size=1", "no open dimension named 'size'; it has 'batch'"),
        ("compile|my model.onnx|-o|m.so|--shape|x:3x9", "does not fit the input 'x'"),
        ("run|my model.onnx|--inputs|in.npz", "is not a tvm-ops artifact"),
        ("verify|my model.onnx", "the dimension 'batch' of the input 'x' is open"),
        ("verify|my model.onnx|--inputs|my model.onnx", "is not a .npz file"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_file(folder, capsys, command, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(command.split("|")) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
