"""The pool and the entry code, from C."""

import os
import shutil
import subprocess
import sys

import pytest

import tvm_ops
from tests.runtime.programs import RUNTIME, SOURCES, build_program, run
from tests.support import floats, make_model, require_arm
from tvm_ops import emulation, targets
from tvm_ops.codegen import toolchain

SANITIZE = ("-fsanitize=thread", "-O1", "-g", "-fPIC", "-pthread")


@pytest.mark.parametrize("target", ["host", "arm-neon"])
def test_workers_round_as_their_caller_does(tmp_path, target):
    architecture, emulator = targets.find(target).architecture, []
    if architecture != targets.host().architecture:
        require_arm(target)
        emulator = emulation.emulator("cortex-a53")
    run(*emulator, pool_cases(tmp_path, architecture), "rounding")


def test_the_workers_of_a_child_keep_out_of_a_job_that_the_fork_caught_open(tmp_path):
    run(pool_cases(tmp_path, targets.host().architecture), "fork")


def pool_cases(folder, architecture):
    flags = ("-std=c11", f"-I{RUNTIME}", "-lm", "-lpthread")
    return build_program(folder, SOURCES / "pool_cases.c", *flags, architecture=architecture)


def sanitizing_compiler(folder):
    """Its command, and what to put before that of a program. zig comes last, as it first builds the sanitizer."""
    (folder / "empty.c").write_text("int main(void) { return 0; }\n")
    # Older sanitizers cannot cope with the address randomization of newer kernels.
    launchers = [[], *[["setarch", "-R"]] * bool(shutil.which("setarch"))]
    compilers = [[name] for name in ("gcc", "clang") if shutil.which(name)]
    for compiler in [*compilers, [sys.executable, "-m", "ziglang", "cc"]]:
        if succeeds(*compiler, *SANITIZE, folder / "empty.c", "-o", folder / "empty"):
            for launcher in reversed(launchers):
                if succeeds(*launcher, folder / "empty"):
                    return compiler, launcher
    pytest.skip("neither gcc, clang nor zig makes a program that runs under ThreadSanitizer here")


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def test_thread_sanitizer_finds_nothing(tmp_path, monkeypatch):
    """It reasons by C11's order, not this CPU's, so it also finds an acquire or a release that only ARM would miss."""
    compiler, launcher = sanitizing_compiler(tmp_path)
    generated, link_model = [], toolchain.link_model

    def keep_parts(entry, objects, target):
        for name, contents in {"entry.c": entry.encode(), **{f"{n}.o": code for n, code in enumerate(objects)}}.items():
            generated.append(tmp_path / name)
            generated[-1].write_bytes(contents)
        return link_model(entry, objects, target)

    monkeypatch.setattr(toolchain, "link_model", keep_parts)
    model = make_model("p = MatMul(x, x) s = Softmax(p) y = MatMul(s, x)", {"x": floats(96, 96)})
    tvm_ops.compile(model, tmp_path / "model.so")

    def as_object(path):
        if path.suffix == ".c":
            flags = (*SANITIZE, "-fvisibility=hidden", "-D_GNU_SOURCE", f"-I{RUNTIME}")
            run(*compiler, *flags, "-c", path, "-o", path := tmp_path / f"{path.stem}.o")
        return path

    runtime = [as_object(RUNTIME / f"{name}.c") for name in ("context", "interface", "machine", "pool", "steps")]
    libraries = {tmp_path / "generated.so": generated, tmp_path / "watched.so": [SOURCES / "watched_model.c"]}
    for library, sources in libraries.items():
        # They take the sanitizer from the program. zig would give each a copy.
        run(*compiler, "-shared", *runtime, *map(as_object, sources), "-lm", "-o", library)
    run(*compiler, *SANITIZE, f"-I{RUNTIME}", SOURCES / "crowd.c", "-rdynamic", "-ldl", "-o", tmp_path / "crowd")

    # On two cores, every machine has more threads than cores.
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    run("env", "TSAN_OPTIONS=halt_on_error=1", "taskset", "-c", cores, *launcher, tmp_path / "crowd", *libraries, "9")
