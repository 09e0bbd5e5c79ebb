"""Compiling C and linking, with the clang and lld that the ziglang package carries."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tvm_ffi.libinfo
import ziglang

from tvm_ops.codegen import cache
from tvm_ops.errors import Error, file_errors
from tvm_ops.runtime import c
from tvm_ops.targets import Cpu, Gpu
from tvm_ops.temporary import temporary_folder

_ZIG = Path(ziglang.__file__).with_name("zig")
_RUNTIME = Path(c.__file__).parent
_OLDEST_GLIBC = "2.17"
_LEAST_FREE_BYTES = 64 << 20
_C_FLAGS = ("-std=c11", "-fPIC", "-fvisibility=hidden", "-g0", "-ffp-contract=off", f"-I{_RUNTIME}")


class ToolFailed(RuntimeError):
    def __init__(self, tool: str, output: str) -> None:
        super().__init__(f"zig {tool} failed:\n{output}")
        self.output = output


def runtime_object(target: Cpu) -> bytes:
    """The artifact's runtime. It is built for the oldest CPU of its kind, since it is what checks for features."""
    has_gpu = isinstance(target, Gpu)

    def build() -> bytes:
        paths = [*sorted(_RUNTIME.glob("*.c")), *(sorted(_RUNTIME.glob("cuda/*.c")) if has_gpu else ())]
        source = "".join(f'#include "{path.relative_to(_RUNTIME)}"\n' for path in paths)
        flags = ("-O2", "-D_GNU_SOURCE", *_C_FLAGS, *_ffi_headers())
        with workshop({"runtime.c": source.encode()}) as folder:
            return _zig(folder, "cc", *_for(target), *flags, "-c", "runtime.c")

    return cache.cached(f"runtime for {target.triple}{' with a GPU' * has_gpu}", build)


def compile_c(text: str, included: dict[str, bytes], target: Cpu) -> bytes:
    """An object file that may use those of the target's instructions that all better targets have too."""
    features = (feature for feature in target.llvm_features if feature != "+avxvnni")
    cpu = f"-mcpu={target.llvm_cpu.replace('-', '_')}{''.join(features)}"
    flags = ("-O3", *_C_FLAGS, "-std=gnu11", "-fno-math-errno")
    with workshop({**included, "tvm_ops_unit.c": text.encode()}) as folder:
        return _zig(folder, "cc", *_for(target), cpu, *flags, "-c", "tvm_ops_unit.c")


def link_model(entry: str, objects: Sequence[bytes], target: Cpu) -> bytes:
    files = {f"{index}.o": code for index, code in enumerate([runtime_object(target), *objects])}
    with workshop({**files, "entry.c": entry.encode()}) as folder:
        # The entry only passes addresses along, and optimizing one long function takes more than linear time.
        flags = ("-O0", "-ffreestanding", "-isystem", str(_ZIG.with_name("lib") / "include"), *_C_FLAGS)
        (folder / "entry.o").write_bytes(_zig(folder, "clang", f"--target={target.triple}", *flags, "-c", "entry.c"))
        for name in ("artifact.ld", "exports.ld"):
            (folder / name).write_bytes((_RUNTIME / name).read_bytes())
        loader = ["-ldl"] if isinstance(target, Gpu) else []
        scripts = ("-Wl,-T,artifact.ld", "-Wl,--version-script,exports.ld")
        return _zig(folder, "cc", *_for(target), *_LINK_FLAGS, *scripts, "entry.o", *files, *loader)


# Without -Bsymbolic, a library would call another one's kernel of the same name, and keep that library loaded.
_LINK_FLAGS = ("-shared", "-O2", "-s", "-Wl,-Bsymbolic", "-lm", "-lpthread")


def warm_up(target: Cpu) -> None:
    """The first link on a machine builds zig's own support libraries, which can overlap with other work."""
    with workshop({"runtime.o": runtime_object(target)}) as folder:
        if not (cache.folder() / "zig" / target.triple).exists():
            (folder / "empty.c").touch()
            _zig(folder, "cc", *_for(target), *_LINK_FLAGS, "empty.c")
            (cache.folder() / "zig" / target.triple).touch()


def link_bare(object_file: bytes) -> bytes:
    """One kernel as a library for this process, whose C library provides what it calls."""
    with workshop({"kernel.o": object_file}) as folder:
        return _zig(folder, "ld.lld", "-shared", "-Bsymbolic", "kernel.o")


def link_program(source: str, target: Cpu) -> bytes:
    """An executable that loads artifacts."""
    with workshop({"program.c": source.encode()}) as folder:
        return _zig(folder, "cc", *_for(target), "-O2", "-s", f"-I{_RUNTIME}", "program.c", "-ldl", "-lpthread")


def link_ffi(source: str, target: Cpu) -> bytes:
    """A library of functions that TVM can load."""
    with workshop({"library.c": source.encode()}) as folder:
        return _zig(folder, "cc", *_for(target), *_LINK_FLAGS, *_C_FLAGS, *_ffi_headers(), "library.c")


def _ffi_headers() -> tuple[str, ...]:
    return f"-I{tvm_ffi.libinfo.find_include_path()}", f"-I{tvm_ffi.libinfo.find_dlpack_include_path()}"


def _for(target: Cpu) -> tuple[str, ...]:
    return "-target", f"{target.triple}.{_OLDEST_GLIBC}", "-mcpu=baseline"


@contextmanager
def workshop(files: dict[str, bytes]) -> Iterator[Path]:
    with temporary_folder() as name, file_errors("build in", Path(name).parent):
        for file, contents in files.items():
            Path(name, file).write_bytes(contents)
        yield Path(name)


def _zig(folder: Path, *arguments: str) -> bytes:
    """Run a tool, and return the file that it makes."""
    # Zig's local cache would keep a copy of every product, so it ends with the folder.
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(cache.folder() / "zig"), "ZIG_LOCAL_CACHE_DIR": str(folder / "cache")}
    command = [str(_ZIG), *arguments, "-o", "product"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | caches, capture_output=True, text=True, errors="replace"
    )
    # Some of its steps fail without a word when they cannot write.
    is_silent = done.returncode and not done.stderr.strip()
    is_full = is_silent and min(shutil.disk_usage(each).free for each in (folder, cache.folder())) < _LEAST_FREE_BYTES
    if is_full or "No space left" in done.stderr or "NoSpaceLeft" in done.stderr:
        raise Error(f"cannot build: there is no space left in {folder.parent} or in {cache.folder()}")
    if twice := re.search(r"duplicate symbol: (?!kernel_|tvm_ops_)(\w+)", done.stderr):
        raise Error(f"the C of two operators defines {twice[1]}; declare it static")
    if done.returncode:
        raise ToolFailed(arguments[0], done.stderr)
    return (folder / "product").read_bytes()
