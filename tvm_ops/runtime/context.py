"""The artifact's C interface, runtime/c/tvm_ops.h, from Python."""

import contextlib
import ctypes
import mmap
import platform
import struct
import weakref
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, BinaryIO

import numpy as np

from tvm_ops.errors import Error
from tvm_ops.runtime import artifact
from tvm_ops.runtime.library import Library

Shape = tuple[int, ...]

_HUGE_PAGE = 2 << 20


class _Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int64), ("weights", c_void_p), ("pool", c_void_p))


class Loaded:
    """An artifact in memory: its code and its weights."""

    # The first artifact's code stays loaded and runs the threads of all. Its weights are freed like any other's.
    _pool_owners: list[Library] = []  # noqa: RUF012

    def __init__(self, file: BinaryIO, name: str) -> None:
        contents = artifact.read(file, name)
        self.description = contents.description
        if (architecture := self.description["target"]["architecture"]) != platform.machine():
            raise Error(
                f"{name} is for {architecture}, and this machine is {platform.machine()}; compile it for this one"
            )
        file.seek(0)
        self.library = library = Library(file.read(contents.code_bytes))
        self._pool_owners[len(self._pool_owners) :] = [] if self._pool_owners else [library]
        self.weights = _read_weights(file, contents, name)
        self.pool = self._pool_owners[0].function("tvm_ops_own_pool", c_void_p)()
        self.default_threads = library.function("tvm_ops_default_threads", c_int)
        self.create = library.function("tvm_ops_create", c_void_p, c_void_p)
        self.free = library.function("tvm_ops_free", None, c_void_p)
        self.error = library.function("tvm_ops_error", c_char_p, c_void_p)
        self.prepare = library.function("tvm_ops_prepare", c_int, c_void_p, c_char_p)
        self.invoke = library.function("tvm_ops_invoke", c_int, c_void_p, c_char_p)
        self.output_shape = library.function("tvm_ops_output_shape", ctypes.POINTER(c_int64), c_void_p, c_int)
        self.copy_output = library.function("tvm_ops_copy_output", None, c_void_p, c_int, c_void_p)
        self.time_kernels = library.function("tvm_ops_time_kernels", None, c_void_p, c_void_p)


def _read_weights(file: BinaryIO, contents: artifact.Contents, name: str) -> Any:
    """A private copy, which overwriting the file can't change, in huge pages: each call streams through all of it."""
    size = contents.weights_bytes
    memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    weights = np.frombuffer(memory, np.uint8)
    weights = weights[-weights.ctypes.data % _HUGE_PAGE :][:size]
    if size >= _HUGE_PAGE:
        with contextlib.suppress(OSError):  # The kernel may have been built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    file.seek(contents.weights_offset)
    if file.readinto(weights.data) != size:  # type: ignore[attr-defined]
        raise Error(f"{name} changed while it was being read; load it again")
    return weights


class Context:
    """The memory that one call at a time runs in."""

    def __init__(self, loaded: Loaded, threads: int) -> None:
        options = _Options(ctypes.sizeof(_Options), threads, loaded.weights.ctypes.data, loaded.pool)
        self._loaded, self.handle = loaded, loaded.create(ctypes.byref(options))
        if not self.handle:
            raise Error("there is not enough memory to run the model")
        weakref.finalize(self, _free, loaded, self.handle).atexit = False
        if loaded.error(self.handle):
            raise self.failure()
        self.input_shapes: list[Shape] | None = None
        self.output_shapes: list[Shape | None] = []

    def prepare(self, shapes: list[Shape]) -> None:
        """An output's shape is None if only the run will tell."""
        self.input_shapes = None
        sizes = [size for shape in shapes for size in shape]
        if self._loaded.prepare(self.handle, struct.pack(f"{len(sizes)}q", *sizes)):
            raise self.failure()
        found = map(self.output_shape, range(len(self._loaded.description["outputs"])))
        self.output_shapes = [None if -1 in shape else shape for shape in found]
        self.input_shapes = shapes

    def output_shape(self, index: int) -> Shape:
        rank = len(self._loaded.description["outputs"][index]["shape"])
        return tuple(self._loaded.output_shape(self.handle, index)[:rank])

    def failure(self) -> Error:
        return Error(self._loaded.error(self.handle).decode(errors="replace"))


def _free(loaded: Loaded, handle: int) -> None:
    """Holds `loaded`, so that the library outlives its contexts."""
    loaded.free(handle)
