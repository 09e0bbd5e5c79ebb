"""The package as others install it, away from this folder."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import floats, make_model

ROOT = Path(__file__).parent.parent
X = floats(2, 3)

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def run(folder, *command, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=folder, env=inherited | environment, capture_output=True, text=True)


def succeed(*arguments, **environment):
    done = run(*arguments, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a git repository of the sources, a wheel of them, a model and its inputs."""
    folder = tmp_path_factory.mktemp("elsewhere")
    ignored = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    source = shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=ignored)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "-m."],
    ):
        succeed(source, "git", *command)
    succeed(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", source)
    onnx.save(make_model("y = Relu(x)", {"x": X}), folder / "m.onnx")
    np.savez(folder / "in.npz", x=X)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_compiles_and_runs(folder, origin):
    package = next(folder.glob("*.whl")) if origin == "wheel" else f"git+file://{folder / 'source'}"
    succeed(folder, sys.executable, "-m", "pip", "install", "--no-deps", "--target", origin, package)
    program = f"""
import sys, numpy as np, tvm_ops
print(tvm_ops.load(tvm_ops.compile("m.onnx", "{origin}.so"))(dict(np.load("in.npz")))["y"].tolist())
print(all("/{origin}/" in module.__file__ for name, module in sys.modules.items() if name.startswith("tvm_ops")))
"""
    printed = succeed(folder, sys.executable, "-c", program, PYTHONPATH=str(folder / origin))
    assert printed.splitlines() == [str(np.maximum(X, 0).tolist()), "True"]


def test_a_machine_that_only_runs_needs_numpy_alone(folder):
    venv.create(folder / "runner")
    pip = [sys.executable, "-m", "pip", "--python", folder / "runner/bin/python"]
    succeed(folder, *pip, "install", "--no-deps", "numpy", next(folder.glob("*.whl")))
    tvm_ops.compile(folder / "m.onnx", folder / "m.so")
    succeed(folder, "runner/bin/tvm-ops", "run", "m.so", "--inputs", "in.npz", "--outputs", "out.npz")
    np.testing.assert_array_equal(np.load(folder / "out.npz")["y"], np.maximum(X, 0))
    refused = run(folder, "runner/bin/tvm-ops", "compile", "m.onnx", "-o", "other.so")
    assert refused.returncode == 1 and "install tvm-ops with its dependencies" in refused.stderr
