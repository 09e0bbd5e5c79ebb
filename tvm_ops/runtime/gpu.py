"""A model on a GPU, which also takes PyTorch's and CuPy's tensors where they are."""

import contextlib
import ctypes
import math
import sys
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

from tvm_ops.errors import Error
from tvm_ops.runtime.context import Context, Loaded, Shape
from tvm_ops.runtime.model import Model, Port

_DLPACK_CUDA = 2
_NO_SYNCHRONIZATION = -1  # The kernels run on the stream on which the tensor's own library would read it.

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "ndim", "dtype")),
        *((name, POINTER(c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


class _GpuFields(ctypes.Structure):
    """Those that follow the descriptor's first ones."""

    _fields_ = (
        ("gpu", CFUNCTYPE(c_int32)),
        ("invoke_on_stream", CFUNCTYPE(c_int32, c_void_p, c_char_p, c_size_t, c_void_p)),
        ("wait", CFUNCTYPE(c_int32, c_void_p)),
    )


class _Torch:
    def __init__(self, gpu: int) -> None:
        self._torch, self._gpu = sys.modules["torch"], gpu
        self.stream: int = self._torch.cuda.current_stream(gpu).cuda_stream

    def empty(self, shape: Shape, dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=f"cuda:{self._gpu}")


class _CuPy:
    def __init__(self, gpu: int) -> None:
        self._cupy, self._gpu = sys.modules["cupy"], gpu
        with self._cupy.cuda.Device(gpu):
            self.stream: int = self._cupy.cuda.get_current_stream().ptr

    def empty(self, shape: Shape, dtype: str) -> Any:
        with self._cupy.cuda.Device(self._gpu):
            return self._cupy.empty(shape, dtype)


_LIBRARIES: dict[str, type[_Torch | _CuPy]] = {"torch": _Torch, "cupy": _CuPy}


class GpuModel(Model):
    """Arrays on the host give NumPy arrays. Tensors on the GPU give tensors of their library, and nothing waits."""

    def __init__(self, loaded: Loaded, threads: int | None) -> None:
        super().__init__(loaded, threads)
        self._fields = _GpuFields.from_address(ctypes.addressof(loaded.descriptor) + ctypes.sizeof(loaded.descriptor))
        self.gpu: int = self._fields.gpu()

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(feeds, Mapping) or not any(map(_is_on_gpu, feeds.values())):
            return super().__call__(feeds)
        if set(feeds) != {port.name for port in self.inputs}:
            raise self._wrong_names(feeds)
        tensors = [feeds[port.name] for port in self.inputs]
        library = self._library_of(tensors)
        buffers = [word for port, tensor in zip(self.inputs, tensors) for word in _buffer(tensor, port)]
        shapes = [tuple(tensor.shape) for tensor in tensors]
        context = self._take_context()
        try:
            if shapes != context.input_shapes:
                self._prepare(context, shapes)
            return self._enqueue(context, library, buffers)
        finally:
            self._idle.append(context)

    def wait(self) -> None:
        """Wait for the calls that have returned, and raise if one of them met a bad element, such as an index."""
        with contextlib.ExitStack() as stack, contextlib.suppress(IndexError):
            while True:
                stack.callback(self._idle.append, context := self._idle.pop())
                context.check(self._fields.wait(context.handle))

    def _library_of(self, tensors: list[Any]) -> _Torch | _CuPy:
        for port, tensor in zip(self.inputs, tensors):
            if not _is_on_gpu(tensor) or tensor.__dlpack_device__()[1] != self.gpu:
                raise Error(f"the input {port.name!r} is not on GPU {self.gpu}; pass all there, or all on the host")
        homes = [{kind.__module__.partition(".")[0] for kind in type(tensor).__mro__} for tensor in tensors]
        if not (names := set(_LIBRARIES).intersection(*homes)):
            raise Error("inputs on the GPU must all be PyTorch's or all be CuPy's; convert them with from_dlpack")
        return _LIBRARIES[names.pop()](self.gpu)

    def _enqueue(self, context: Context, library: _Torch | _CuPy, buffers: list[int]) -> dict[str, Any]:
        results = {}
        for port, shape in zip(self.outputs, context.output_shapes):
            results[port.name] = tensor = _allocate(library, port, (0,) if shape is None else shape)
            buffers += _buffer(tensor, port)
        packed, count = self._pack(*buffers), len(buffers) // 2
        context.check(self._fields.invoke_on_stream(context.handle, packed, count, library.stream))
        for index, port in enumerate(self.outputs):
            if context.output_shapes[index] is None:
                results[port.name] = tensor = _allocate(library, port, context.output_shape(index))
                context.check(self._loaded.descriptor.copy_output(context.handle, index, *_buffer(tensor, port)))
        return results


def _is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == _DLPACK_CUDA


def _allocate(library: _Torch | _CuPy, port: Port, shape: Shape) -> Any:
    try:
        return library.empty(shape, port.dtype.name)
    except (MemoryError, RuntimeError, AttributeError, TypeError, ValueError) as error:
        raise Error(
            f"the output {port.name!r}, {port.dtype}{list(shape)}, cannot be made on the GPU: {error}"
        ) from error


def _buffer(tensor: Any, port: Port) -> tuple[int, int]:
    """The address and the bytes of a tensor's elements."""
    if (dtype := str(tensor.dtype).removeprefix("torch.")) != port.dtype.name:
        raise Error(f"the input {port.name!r} is of {dtype}, and must be of {port.dtype}; convert it")
    try:
        capsule = tensor.__dlpack__(stream=_NO_SYNCHRONIZATION)
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(f"the input {port.name!r} cannot be read through DLPack: {error}") from error
    # The capsule is not consumed, so it releases the description when it goes.
    described = DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = described.shape[: described.ndim]
    if math.prod(shape) and described.strides:
        for axis, size in enumerate(shape):
            if size > 1 and described.strides[axis] != math.prod(shape[axis + 1 :]):
                raise Error(
                    f"the input {port.name!r} is on the GPU, and must be dense and row-major; make it contiguous"
                )
    return (described.data or 0) + described.byte_offset, math.prod(shape) * port.dtype.itemsize
