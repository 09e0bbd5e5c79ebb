"""Making the protobuf messages of a model safe for the rest of the compiler to walk."""

from collections.abc import Iterator
from typing import Any

import onnx

from tvm_ops.errors import Error

DEEPEST = 100  # Protobuf's own limit for what it parses. A model that was built in memory has not met it.

_TENSOR = onnx.TensorProto.DESCRIPTOR
_ELEMENT_TYPES = frozenset(onnx.TensorProto.DataType.values())
_TENSOR_TEXTS = [field for field in _TENSOR.fields if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)]


def with_valid_text(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if all its names are UTF-8, and else a copy that spells the other bytes as `\\xff`.

    Protobuf gives such a string as `bytes`. Old exporters wrote them in the encoding of their machine.
    """
    if not list(_invalid_texts(model)):
        return model
    valid = onnx.ModelProto()
    valid.CopyFrom(model)
    for message, name in list(_invalid_texts(valid)):
        if isinstance(texts := getattr(message, name), bytes):
            setattr(message, name, _spelled(texts))
        else:
            texts[:] = [*map(_spelled, texts)]
    return valid


def _spelled(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def _invalid_texts(model: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    """Each message that has one, and the name of its field. What cannot be mended is refused on the way."""
    pending: list[tuple[Any, int]] = [(model, 0)]
    while pending:
        message, depth = pending.pop()
        if depth > DEEPEST:
            raise Error("the model's subgraphs or types are nested too deeply for ONNX to store; flatten them")
        if message.DESCRIPTOR is _TENSOR and message.data_type not in _ELEMENT_TYPES:
            raise Error(f"the tensor {message.name!r} has the unknown element type {message.data_type}")
        for field, value in _fields(message):
            items = [value] if isinstance(value, str | bytes) or hasattr(value, "ListFields") else value
            if field.type == field.TYPE_MESSAGE:
                pending += [(item, depth + 1) for item in items]
            elif field.type == field.TYPE_STRING and any(isinstance(item, bytes) for item in items):
                yield message, field.name


def _fields(message: Any) -> list[tuple[Any, Any]]:
    """To list those of a tensor would copy its elements."""
    if message.DESCRIPTOR is _TENSOR:
        return [(field, getattr(message, field.name)) for field in _TENSOR_TEXTS]
    return list(message.ListFields())
