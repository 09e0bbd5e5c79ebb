"""Building and running C programs as a user would, with the zig that tvm-ops depends on."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support import floats, make_model
from tvm_ops.codegen import cache
from tvm_ops.runtime import c

RUNTIME = Path(c.__file__).parent
SOURCES = Path(__file__).with_name("c")
EXAMPLE = Path(__file__).parents[2] / "examples" / "run_model.c"
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")

X, W = floats(40, 48), floats(48, 48)


def small_model(rows="n"):
    """It has packed weights, plain ones, and an output whose shape depends on data."""
    body = "h = MatMul(x, w) y = Softplus(h) r = Relu(x) f = NonZero(r) z = Gather(w, f)"
    return make_model(body, {"x": X}, "y, z", shapes={"x": [rows, 48]}, w=W)


def zig(folder, *arguments):
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(cache.folder() / "zig"), "ZIG_LOCAL_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-m", "ziglang", *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def build_program(folder, source, *arguments, architecture=None):
    # Artifacts are linked for this glibc, so zig has its stubs already.
    target = (
        "-target",
        f"{architecture or platform.machine()}-linux-gnu.2.17",
        "-mcpu=baseline",
        "-O2",
        "-s",
        "-std=c99",
    )
    zig(folder, "cc", *target, *STRICT, source, "-I.", *arguments, "-Wl,-rpath,$ORIGIN", "-o", "program")
    return folder / "program"


def run(*command):
    """What it prints, if it succeeds."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_example(program, *emulator):
    """What it prints, and its two outputs for `small_model`."""
    X.tofile(program.with_name("x"))
    printed = run(*emulator, program, *map(program.with_name, "xyz"))
    y, z = (np.fromfile(program.with_name(name), np.float32) for name in "yz")
    return printed, [y.reshape(X.shape), z.reshape(2, -1, 48)]
