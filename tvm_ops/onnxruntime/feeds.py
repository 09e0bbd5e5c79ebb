"""Checking feeds against what a model declares, and converting those that are not arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tvm_ops.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from tvm_ops.runtime.model import Array, numpy_type
from tvm_ops.session.interface import Declared, Interface


def as_arrays(feeds: Any, interface: Interface) -> dict[str, Array]:
    """As in onnxruntime, a feed of None is no feed, and a list takes the input's element type."""
    wanted = [port.name for port in interface.inputs]
    if not isinstance(feeds, Mapping):
        raise InvalidArgument(f"the feeds are a mapping from the names {wanted} to arrays, not {type(feeds).__name__}")
    ports = {port.name: port for port in (*interface.inputs, *interface.overridable)}
    given = {name: value for name, value in feeds.items() if value is not None}
    faults = [f"the input {name!r} is missing" for name in wanted if name not in given]
    faults += [f"the model has no input {name!r}" for name in given if name not in ports]
    if faults:
        raise InvalidArgument(f"{'; '.join(faults)}; its inputs are {wanted}")
    return {name: _as_array(value, ports[name]) for name, value in given.items()}


def stretches_a_namesake(arrays: Mapping[str, Array], interface: Interface) -> bool:
    """Whether a dimension is 1 where another of its name is not. An artifact takes those as equal if they meet."""
    sizes: dict[object, set[int]] = {}
    for port in interface.inputs:
        for name, size in zip(port.shape or (), arrays[port.name].shape):
            sizes.setdefault(name, set()).add(size)
    return any(isinstance(name, str) and 1 in found and len(found) > 1 for name, found in sizes.items())


def _as_array(value: Any, port: Declared) -> Array:
    assert port.dtype is not None, "a model with an untyped input is refused"
    dtype = numpy_type(port.dtype)
    try:
        if isinstance(value, list | tuple | bool | int | float) and not isinstance(value, np.generic):
            array = np.array(value, dtype)
        elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            array = np.from_dlpack(value)
        else:
            array = np.asarray(value)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"the input {port.name!r} cannot be read as an array of {dtype}: {error}") from error
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype != dtype:
        raise InvalidArgument(
            f"the input {port.name!r} is of {array.dtype}, and must be of {dtype}; convert it with astype"
        )
    if not port.fits(array.shape):
        raise InvalidArgument(f"the input {port.name!r} has the shape {list(array.shape)}, and must have {port.shape}")
    return array
