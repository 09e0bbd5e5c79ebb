"""A loaded artifact, called with NumPy arrays."""

import ctypes
import importlib
import math
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tvm_ops.errors import Error, compiler_installed, file_errors, require_linux
from tvm_ops.files import StrPath
from tvm_ops.runtime.context import Context, Loaded
from tvm_ops.runtime.recycling import LEAST_RECYCLED_BYTES, Recycler

Array = npt.NDArray[Any]

MOST_THREADS = 256

# NumPy's ABI puts an array's data pointer first after the object's header. Reading it there is five times as fast as
# `array.ctypes.data`, which would be half of a small model's call.
_DATA_FIELD = object.__basicsize__
_pointer_at = ctypes.c_size_t.from_address


@dataclass(frozen=True)
class Port:
    """An input or an output. A dimension is a size, the name of an open one, or None if it is computed."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]


def load(path: StrPath, threads: int | None = None) -> "Model":
    """Load an artifact. It is native code, so load only those that you trust.

    `threads` is the most that one call uses: by default, as many as the CPU affinity and the container's quota allow.
    """
    require_linux()
    check_threads(threads)
    with file_errors("read", path), Path(path).open("rb") as file:
        loaded = Loaded(file, os.fspath(path))
    if not loaded.description["target"]["name"].startswith("cuda-"):
        return Model(loaded, threads)
    from tvm_ops.runtime.gpu import GpuModel  # It builds on this module.

    return GpuModel(loaded, threads)


def check_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= MOST_THREADS):
        raise Error(f"threads is {threads!r}, and must be a whole number from 1 to {MOST_THREADS}")


class Signature:
    """What an artifact takes and gives."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        self.inputs, self.outputs = ([*map(_port, description[side])] for side in ("inputs", "outputs"))

    def arrays(self, feeds: Mapping[str, Any]) -> list[Array]:
        """A dense array for each input, in order."""
        if not isinstance(feeds, Mapping) or set(feeds) != {port.name for port in self.inputs}:
            raise self._wrong_names(feeds)
        return [_dense(feeds[port.name], port) for port in self.inputs]

    def check_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        for port, shape in zip(self.inputs, shapes):
            if len(shape) != len(port.shape) or any(isinstance(n, int) and n != m for n, m in zip(port.shape, shape)):
                raise Error(f"the input {port.name!r} has the shape {list(shape)}, and must have {list(port.shape)}")

    def _wrong_names(self, feeds: object) -> Error:
        wanted = [port.name for port in self.inputs]
        if not isinstance(feeds, Mapping):
            return Error(f"the inputs are a mapping from the names {wanted} to arrays, not {type(feeds).__name__}")
        faults = [f"the input {name!r} is missing" for name in wanted if name not in feeds]
        faults += [f"the model has no input {name!r}" for name in feeds if name not in wanted]
        return Error(f"{'; '.join(faults)}; its inputs are {wanted}")


class Model(Signature):
    """Call it with `{input name: array}` for `{output name: array}`. Any number of threads may call it at once."""

    def __init__(self, loaded: Loaded, threads: int | None) -> None:
        super().__init__(loaded.description)
        self._loaded = loaded
        self.threads = int(threads or loaded.descriptor.default_threads())
        self._pack = struct.Struct(f"{2 * (len(self.inputs) + len(self.outputs))}P").pack
        self._idle = [Context(loaded, self.threads)]

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        arrays, shapes = [], []
        try:
            for port in self.inputs:
                array = feeds[port.name]
                if type(array) is not np.ndarray or array.dtype != port.dtype or not array.flags.carray:
                    array = _dense(array, port)
                arrays.append(array)
                shapes.append(array.shape)
        except (KeyError, TypeError, IndexError):
            raise self._wrong_names(feeds) from None
        if len(feeds) != len(arrays):
            raise self._wrong_names(feeds)
        context = self._take_context()
        try:
            if shapes != context.input_shapes:
                self._prepare(context, shapes)
            return self._invoke(context, arrays)
        finally:
            self._idle.append(context)

    def _take_context(self) -> Context:
        try:
            return self._idle.pop()
        except IndexError:  # Looking first would race with other threads.
            return Context(self._loaded, self.threads)

    def _prepare(self, context: Context, shapes: list[tuple[int, ...]]) -> None:
        self.check_shapes(shapes)
        context.prepare(shapes)

    def _invoke(self, context: Context, arrays: list[Array]) -> dict[str, Array]:
        results = {}
        for port, shape, recycler in zip(self.outputs, context.output_shapes, context.recyclers):
            results[port.name] = array = _allocate(port, (0,) if shape is None else shape, recycler)
            arrays.append(array)
        buffers: list[int] = []
        for array in arrays:
            buffers += _pointer_at(id(array) + _DATA_FIELD).value, array.nbytes
        if self._loaded.invoke(context.handle, self._pack(*buffers), len(arrays)):
            raise self._loaded.failure(context.handle)
        if None in context.output_shapes:
            for index, port in enumerate(self.outputs):
                if context.output_shapes[index] is None:
                    results[port.name] = array = _allocate(port, context.output_shape(index), context.recyclers[index])
                    context.copy_output(index, array)
        return results

    def kernel_seconds(self, feeds: Mapping[str, Any]) -> Array:
        """Run once, and return the time that each entry of `description["kernels"]` took."""
        arrays, seconds = self.arrays(feeds), np.zeros(len(self.description["kernels"]))
        context = self._take_context()
        context.time_kernels(seconds)
        try:
            self._prepare(context, [array.shape for array in arrays])
            self._invoke(context, arrays)
        finally:
            context.time_kernels(None)
            self._idle.append(context)
        return seconds


def numpy_type(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        with compiler_installed():
            importlib.import_module("ml_dtypes")  # It teaches NumPy the narrow types, and is slow to import.
    return np.dtype(name)


def _port(entry: Mapping[str, Any]) -> Port:
    return Port(entry["name"], numpy_type(entry["dtype"]), tuple(entry["shape"]))


def _allocate(port: Port, shape: tuple[int, ...], recycler: Recycler) -> Array:
    nbytes = math.prod(shape) * port.dtype.itemsize
    try:
        if nbytes < LEAST_RECYCLED_BYTES:
            return np.empty(shape, port.dtype)
        return np.ndarray(shape, port.dtype, recycler.take(nbytes))
    except (MemoryError, ValueError) as error:
        raise Error(f"there is not enough memory for the output {port.name!r} of the shape {shape}") from error


def _dense(tensor: Any, port: Port) -> Array:
    """An aligned, row-major array with the tensor's elements, which is a copy only if it must be."""
    if not isinstance(tensor, np.ndarray | np.generic):
        if not hasattr(tensor, "__dlpack__"):
            raise Error(
                f"the input {port.name!r} is {type(tensor).__name__}, and must be a NumPy array or a DLPack tensor"
            )
        try:
            tensor = np.from_dlpack(tensor)
        except (BufferError, RuntimeError, TypeError) as error:
            raise Error(f"the input {port.name!r} cannot be read from the CPU through DLPack: {error}") from error
    if tensor.dtype.newbyteorder("=") != port.dtype:
        raise Error(
            f"the input {port.name!r} is of {tensor.dtype}, and must be of {port.dtype}; convert it with astype"
        )
    return np.require(tensor, port.dtype, ("C", "A", "E"))
