"""The artifact's C interface, runtime/c/tvm_ops.h, from Python."""

import array
import contextlib
import ctypes
import mmap
import platform
import weakref
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, BinaryIO

import numpy as np

from tvm_ops.errors import Error
from tvm_ops.runtime import artifact
from tvm_ops.runtime.library import Library
from tvm_ops.runtime.recycling import Recycler

Shape = tuple[int, ...]

_HUGE_PAGE = 2 << 20


class _Shape(ctypes.Structure):
    _fields_ = (("rank", c_size_t), ("dims", POINTER(c_int64)))


class _Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_size_t), ("pool", c_void_p), ("weights", c_void_p))


class _Descriptor(ctypes.Structure):
    """The fields of version 1, which every artifact has. A call of a function releases the GIL."""

    _fields_ = (
        ("size", c_size_t),
        ("version", c_size_t),
        ("target", c_char_p),
        ("pool", c_void_p),
        *((name, c_size_t) for name in ("input_count", "output_count", "kernel_count")),
        *((name, c_void_p) for name in ("input", "output", "kernel")),
        ("default_threads", CFUNCTYPE(c_size_t)),
        ("create", CFUNCTYPE(c_int32, POINTER(_Options), POINTER(c_void_p))),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("error", CFUNCTYPE(c_char_p, c_void_p)),
        ("prepare", CFUNCTYPE(c_int32, c_void_p, c_void_p, c_size_t)),
        ("output_shape", CFUNCTYPE(c_int32, c_void_p, c_size_t, POINTER(_Shape))),
        ("invoke", CFUNCTYPE(c_int32, c_void_p, c_char_p, c_size_t)),
        ("copy_output", CFUNCTYPE(c_int32, c_void_p, c_size_t, c_void_p, c_size_t)),
        ("time_kernels", CFUNCTYPE(c_int32, c_void_p, c_void_p, c_size_t)),
    )


class Loaded:
    """An artifact in memory: its code, and the weights of the target that it has chosen."""

    # The first artifact's code stays loaded and runs the threads of all. Its weights are freed like any other's.
    _pool_owners: list[tuple[Library, int]] = []  # noqa: RUF012

    def __init__(self, file: BinaryIO, name: str) -> None:
        contents = artifact.read(file, name)
        if (architecture := contents.description["targets"][0]["architecture"]) != platform.machine():
            raise Error(
                f"{name} is for {architecture}, and this machine is {platform.machine()}; compile it for this one"
            )
        self._library = Library(contents.code)
        self.descriptor = _Descriptor.from_address(self._library.function("tvm_ops_get_model", c_void_p)())
        self.invoke = self.descriptor.invoke  # Each look at a field makes a new object.
        if self.descriptor.target is None:
            self._create(None)  # This fails, with the library's own account of what the CPU lacks.
        if not self._pool_owners:
            self._pool_owners.append((self._library, self.descriptor.pool))
        self.description = artifact.seen_by(contents.description, self.descriptor.target.decode())
        target = self.description["target"]
        self._weights = _room_for_weights(contents.weights_bytes, target["weights"])
        artifact.read_weights(file, contents, target, name, self._weights, self.descriptor.default_threads())

    def create(self, threads: int) -> int:
        pool = self._pool_owners[0][1]
        return self._create(_Options(ctypes.sizeof(_Options), threads, pool, self._weights.ctypes.data))

    def _create(self, options: _Options | None) -> int:
        if self.descriptor.create(options, handle := c_void_p()):
            failure = self.failure(handle.value)
            self.destroy(handle.value)
            raise failure
        assert handle.value
        return handle.value

    def destroy(self, handle: int | None) -> None:
        self.descriptor.destroy(handle)

    def failure(self, handle: int | None) -> Error:
        return Error(self.descriptor.error(handle).decode(errors="replace"))


def _room_for_weights(size: int, spans: list[list[int]]) -> Any:
    """For a private copy, which overwriting the file can't change, in huge pages: each call streams through it all.

    What lies between the spans belongs to other targets. It is never touched, and so takes no memory.
    """
    memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    weights = np.frombuffer(memory, np.uint8)
    weights = weights[-weights.ctypes.data % _HUGE_PAGE :]
    if sum(length for _, length in spans) >= _HUGE_PAGE:
        with contextlib.suppress(OSError):  # The kernel may have been built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return weights


class Context:
    """The memory that one call at a time runs in."""

    def __init__(self, loaded: Loaded, threads: int) -> None:
        self._loaded, self._descriptor, self.handle = loaded, loaded.descriptor, loaded.create(threads)
        # The bound method holds `loaded`, so the library outlives its contexts.
        weakref.finalize(self, loaded.destroy, self.handle).atexit = False
        self.input_shapes: list[Shape] | None = None
        self.output_shapes: list[Shape | None] = []
        self.recyclers = [Recycler() for _ in range(self._descriptor.output_count)]
        self._outputs: dict[int, _Shape] = {}  # They point into the context, and so stay up to date.

    def prepare(self, shapes: list[Shape]) -> None:
        """An output's shape is None if only the run will tell."""
        self.input_shapes = None
        dims = array.array("q", [size for shape in shapes for size in shape])
        listed, address = array.array("Q"), dims.buffer_info()[0]
        for shape in shapes:
            listed.extend((len(shape), address))
            address += dims.itemsize * len(shape)
        self.check(self._descriptor.prepare(self.handle, listed.buffer_info()[0], len(shapes)))
        found = map(self.output_shape, range(self._descriptor.output_count))
        self.output_shapes = [None if -1 in shape else shape for shape in found]
        self.input_shapes = shapes

    def output_shape(self, index: int) -> Shape:
        if (shape := self._outputs.get(index)) is None:
            self.check(self._descriptor.output_shape(self.handle, index, shape := _Shape()))
            self._outputs[index] = shape
        return tuple(shape.dims[: shape.rank])

    def copy_output(self, index: int, destination: Any) -> None:
        self.check(self._descriptor.copy_output(self.handle, index, destination.ctypes.data, destination.nbytes))

    def time_kernels(self, seconds: Any) -> None:
        """Add each kernel's time to its entry of the array, until this is called with None."""
        place = (None, 0) if seconds is None else (seconds.ctypes.data, seconds.size)
        self.check(self._descriptor.time_kernels(self.handle, *place))

    def check(self, status: int) -> None:
        if status:
            raise self._loaded.failure(self.handle)
