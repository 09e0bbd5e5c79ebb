"""Compiling CUDA C, which needs no GPU."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tvm_ops.codegen import cache, toolchain
from tvm_ops.errors import Error, file_errors
from tvm_ops.targets import Gpu

_IN_WHEEL = "nvidia/cu13/bin"


def find() -> str:
    """The one in `$CUDA_HOME`, or on the path, or in this environment's packages, or in the usual place."""
    home = [f"{os.environ['CUDA_HOME']}/bin"] if os.environ.get("CUDA_HOME") else []
    wheels = [str(Path(folder, _IN_WHEEL)) for folder in sys.path if folder]
    folders = [*home, *os.get_exec_path(), *wheels, "/usr/local/cuda/bin"]
    if not (found := shutil.which("nvcc", path=os.pathsep.join(folders))):
        raise Error(
            "compiling for a GPU needs nvcc, and none was found; install the extra tvm-ops[cuda], or install the CUDA"
            " toolkit and set CUDA_HOME"
        )
    return found


def compile(source: str, target: Gpu) -> bytes:
    """A fat binary: machine code for the target, and PTX that the driver compiles for a later GPU."""
    key = cache.digest(source, str(target.capability), _version(find()))
    return cache.cached(key, lambda: run(source, target, "-fatbin")[0])


def run(source: str, target: Gpu, *flags: str) -> tuple[bytes, str]:
    """The file that nvcc makes, and its remarks."""
    command = [find(), f"-arch=sm_{target.capability}", "-std=c++17", "-w", *flags, "kernels.cu", "-o", "product"]
    with toolchain.workshop({"kernels.cu": source.encode()}) as folder:
        with file_errors("run", command[0]):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        remarks = done.stdout + done.stderr
        if not done.returncode:
            return (folder / "product").read_bytes(), remarks
    if "kernels.cu(" in remarks:
        raise RuntimeError(f"nvcc refused the generated code:\n{remarks}")
    raise Error(f"{command[0]} failed. It needs a version of g++ that it supports on the path:\n{remarks}")


@functools.cache
def _version(nvcc: str) -> bytes:
    with file_errors("run", nvcc):
        return subprocess.run([nvcc, "--version"], capture_output=True).stdout
