"""onnxruntime's tensors, and its binding of them to a session's inputs and outputs."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tvm_ops.onnxruntime import element_types
from tvm_ops.onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from tvm_ops.runtime.model import Array


class OrtValue:
    """A tensor on the CPU. It shares the memory of the array that it is made from."""

    def __init__(self, array: Array | None) -> None:
        self._array = array  # An output that is bound to no memory has none before the run.

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        return cls(np.asarray(data, order="C").view(element_types.element_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.zeros(shape, element_types.element_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if self._array is None:
            raise Fail("this output has no value yet; call run_with_iobinding first")
        return self._array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        _copy(data.numpy() if isinstance(data, OrtValue) else data, self.numpy(), "the new value")

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def data_type(self) -> str:
        return element_types.spelling(str(self.numpy().dtype))

    def element_type(self) -> int:
        return element_types.code(self.numpy().dtype)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return self.has_value()

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


class IOBinding:
    """Inputs are read in place. An output is copied to its bound memory after the run, so it may also be an input."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self.feeds: dict[str, Any] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._require_name(name, [*self._session.get_inputs(), *self._session.get_overridable_initializers()], "input")
        self.feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape, name))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        self._require_name(name, self._session.get_outputs(), "output")
        self._destinations[name], self._outputs[name] = ortvalue, ortvalue or OrtValue(None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        memory = None if buffer_ptr is None else OrtValue(_array_at(buffer_ptr, element_type, shape, name))
        self.bind_ortvalue_output(name, memory)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self.feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has no queue to wait for."""

    synchronize_outputs = synchronize_inputs

    def deliver(self, results: Mapping[str, Array]) -> None:
        if not self._destinations:
            raise InvalidArgument("no output is bound; call bind_output first")
        for name, destination in self._destinations.items():
            if destination is None:
                self._outputs[name] = OrtValue(results[name])
            else:
                _copy(results[name], destination.numpy(), f"the output {name!r}")

    def _require_name(self, name: str, ports: Sequence[Any], side: str) -> None:
        if name not in (names := [port.name for port in ports]):
            raise InvalidArgument(f"the model has no {side} {name!r}; its {side}s are {names}")


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f"the device is {device_type!r}, and a session runs on 'cpu'")


def _array_at(address: int, element_type: Any, shape: Sequence[int] | None, name: str) -> Array:
    if element_type is None or shape is None or min(shape, default=0) < 0:
        raise InvalidArgument(f"the memory for {name!r} needs an element type and a shape with no negative size")
    dtype = element_types.element_type(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument(f"the memory for {name!r} is at a null pointer")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


def _copy(source: Array, destination: Array, owner: str) -> None:
    if (source.dtype, source.shape) != (destination.dtype, destination.shape) or not destination.flags.writeable:
        raise InvalidArgument(
            f"{owner} is {source.dtype}{list(source.shape)}, and needs writable memory of that type and shape, "
            f"not {destination.dtype}{list(destination.shape)}"
        )
    destination[...] = source
