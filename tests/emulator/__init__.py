"""A CPU emulator of CUDA, for machines with no GPU: stand-ins for nvcc and for the driver.

It checks every access for bounds and alignment, and fills memory that was never written with NaN. It says nothing of
speed, and since work on a stream is done at once, nothing of the order between streams.
"""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
COMPILER = [
    "g++",
    "-std=c++17",
    "-w",
    "-shared",
    "-fPIC",
    "-fno-strict-aliasing",
    "-fno-gnu-unique",
    "-fno-threadsafe-statics",
]
CHECKS = [
    "-fsanitize=kernel-address,alignment",
    "-fno-sanitize-recover=alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]
KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(([^)]*)\)\s*)?(\w+)\s*\(")
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\(\d+\)\s+)?([\w ]+?)\s+(\w+)\[\];")
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE = 1, 2, 100


def require_host_compiler():
    if not shutil.which(COMPILER[0]):
        pytest.skip("nvcc and the CUDA emulator need g++")


def compile(source, target):
    """Stands in for nvcc. The image is a shared library behind a header, which only `driver()` can load."""
    text = DYNAMIC_SHARED.sub(r"static \1* const \2 = (\1*)emulator::dynamic_shared();", source)
    text = re.sub(r"__shared__\s+alignas\(", "__shared__ __align__(", text)
    for name, bounds in {name: bounds for bounds, name in KERNEL.findall(source)}.items():
        described = f"emulator::describe<{name}>({name}, {bounds or 1024})"
        text += f'\n__attribute__((visibility("default"))) emulator::Kernel emulated_{name} = {described};'
    options = [
        "-O1",
        "-ffp-contract=off",
        "-fvisibility=hidden",
        *CHECKS,
        f"-I{HERE / 'include'}",
        "-include",
        "cuda.h",
    ]
    library = _built(text, *options).read_bytes()
    capability = int(re.search(r"sm_?(\d+)", getattr(target, "name", target))[1])
    return b"EMULATED" + struct.pack("II", capability, len(library)) + library


@functools.cache
def driver():
    """Load the stand-in, which is from then on what `libcuda.so.1` means in this process.

    Beside the driver's functions it has `emulator_reset()`, `emulator_calls(name)`, `emulator_fail(name, status)`,
    `emulator_set_capability(number)`, `emulator_allocations()` and `emulator_last_stream()`. Names have no `_v2`.
    """
    library = ctypes.CDLL(str(driver_path()), ctypes.RTLD_GLOBAL)
    library.emulator_last_stream.restype = ctypes.c_size_t
    return library


def driver_path():
    """The stand-in's file, for `LD_PRELOAD` in another process."""
    text = '#include "device.cc"\n#include "driver.cc"\n'
    return _built(text, "-O1", "-U_FORTIFY_SOURCE", f"-I{HERE}", "-Wl,-soname,libcuda.so.1", "-ldl")


@functools.cache
def _own_sources():
    return b"".join(path.read_bytes() for path in sorted([*HERE.rglob("*.h"), *HERE.glob("*.cc")]))


def _built(text, *options):
    require_host_compiler()
    key = hashlib.sha256(_own_sources() + repr((text, options, COMPILER)).encode()).hexdigest()
    library = Path(os.environ.get("TVM_OPS_CACHE", tempfile.gettempdir()), "emulator", f"{key}.so")
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            command = [*COMPILER, "-x", "c++", "-", *options, "-o", f"{folder}/built.so"]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr[:4000]
            Path(folder, "built.so").replace(library)
    return library
