"""Running an ARM artifact on another machine, under qemu. This shows results, and says nothing about speed."""

import os
import platform
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm_ops
from tvm_ops import targets
from tvm_ops.emulation import pipes
from tvm_ops.errors import Error, file_errors
from tvm_ops.files import StrPath
from tvm_ops.runtime import artifact
from tvm_ops.runtime.model import Array, Signature, check_threads
from tvm_ops.targets.host import runnable
from tvm_ops.temporary import temporary_folder

# The oldest core of each kind, so that an instruction that the target does not promise is a fault.
CORES = {"arm-neon": "cortex-a53", "arm-neon-dotprod": "cortex-a76"}

_LOADER = "lib/ld-linux-aarch64.so.1"
_SYSTEM_ROOTS = ("/usr/aarch64-linux-gnu", "/")
_REFUSED = 1


def emulator(core: str) -> list[str]:
    """The start of a command that runs an aarch64 program on that core."""
    qemu = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")
    roots = [os.environ.get("QEMU_LD_PREFIX"), *_SYSTEM_ROOTS]
    root = next((each for each in roots if each and Path(each, _LOADER).exists()), None)
    if not qemu or not root:
        missing = [name for name, found in (("qemu-aarch64", qemu), ("glibc for aarch64", root)) if not found]
        raise Error(
            f"running ARM code on this {platform.machine()} machine needs {' and '.join(missing)}; on Debian or Ubuntu,"
            " run `apt-get update && apt-get install qemu-user libc6-arm64-cross`. Elsewhere install qemu's user mode,"
            f" and set QEMU_LD_PREFIX to a folder that has {_LOADER}"
        )
    return [qemu, "-cpu", core, "-L", root]


class Emulated(Signature):
    """Call it as a `tvm_ops.Model`. Each call is a new process, so nothing is kept from one to the next."""

    def __init__(self, path: StrPath, threads: int | None = None, core: str | None = None) -> None:
        check_threads(threads)
        description = _describe(path)
        self.core = core or CORES[description["targets"][0]["name"]]
        super().__init__(artifact.seen_by(description, _target_on(self.core, description)))
        self.threads = int(threads or 2)
        self._emulator = emulator(self.core)
        with file_errors("copy", path):
            self._folder = temporary_folder()
            self._runner, self._library = Path(self._folder.name, "runner"), Path(self._folder.name, "model.so")
            shutil.copyfile(path, self._library)
            self._runner.write_bytes(pipes.program(pipes.RUNNER, targets.find("arm-neon")))
            self._runner.chmod(0o700)

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        arrays = self.arrays(feeds)
        self.check_shapes([array.shape for array in arrays])
        return pipes.results(self._run(pipes.request(arrays)), self.outputs)

    def _run(self, request: bytes) -> bytes:
        command = [*self._emulator, str(self._runner), str(self._library), str(self.threads), "0"]
        # A core file, if there is one, goes with the folder.
        done = subprocess.run(command, input=request, capture_output=True, cwd=self._folder.name)
        if done.returncode == _REFUSED:
            raise Error(done.stderr.decode(errors="replace"))
        if done.returncode:
            raise RuntimeError(f"the emulated model ended with status {done.returncode}: {done.stderr!r}")
        return done.stdout


Runnable = tvm_ops.Model | Emulated


def load(path: StrPath, threads: int | None = None) -> Runnable:
    """Like `tvm_ops.load`, but an ARM artifact that this machine cannot run is emulated."""
    is_foreign = _describe(path)["targets"][-1]["name"] in CORES.keys() - {cpu.name for cpu in runnable()}
    return Emulated(path, threads) if is_foreign else tvm_ops.load(path, threads)


def _target_on(core: str, description: dict[str, Any]) -> str:
    """The target that the library will pick."""
    names: list[str] = [target["name"] for target in description["targets"]]
    return next((name for name in names if CORES.get(name) == core), names[0])


def _describe(path: StrPath) -> dict[str, Any]:
    with file_errors("read", path), Path(path).open("rb") as file:
        return artifact.check(file, os.fspath(path)).description
