"""Parsing a model's file and leaving its weights in it.

Protobuf parses from memory and copies what it parses, which takes twice the weights before any work is done. So large
messages are entered here, field by field, and a large tensor becomes external data that lies in the model's own file.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tvm_ops.graph.messages import DEEPEST

# The location of such a tensor. No file can have this name.
OWN_FILE = "\0"

_LARGE = 1 << 20
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]


def read(path: Path) -> onnx.ModelProto:
    if path.stat().st_size < _LARGE:
        return onnx.load_model_from_string(path.read_bytes())
    model = onnx.ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        _merge(model, data, 0, len(data), 0)
    return model


def _merge(message: Any, data: mmap.mmap, start: int, end: int, depth: int) -> None:
    """A message is the merger of its fields, in any grouping, so protobuf is given each run of small ones."""
    if depth > DEEPEST:
        raise DecodeError("messages are nested too deeply")
    for number, tag, first, last in _large_fields(data, start, end):
        field = message.DESCRIPTOR.fields_by_number.get(number)
        if field is None or (field.message_type is None and field != _RAW_DATA):
            continue
        message.MergeFromString(data[start:tag])
        start = last
        if field == _RAW_DATA:
            message.MergeFromString(data[last:end])
            for key, value in {"location": OWN_FILE, "offset": first, "length": last - first}.items():
                message.external_data.add(key=key, value=str(value))
            message.data_location = onnx.TensorProto.EXTERNAL
            return
        part = getattr(message, field.name)
        _merge(part.add() if hasattr(part, "add") else part, data, first, last, depth + 1)
    message.MergeFromString(data[start:end])


def _large_fields(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, where its tag is, and where its contents start and end."""
    while (tag := position) < end:
        key, position = _varint(data, position, end)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            _, position = _varint(data, position, end)
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        elif wire_type == _DELIMITED:
            length, first = _varint(data, position, end)
            if (position := first + length) > end:
                raise DecodeError("a field is cut short")
            if length >= _LARGE:
                yield number, tag, first, position
        else:
            return  # ONNX has no such field. Protobuf judges the rest.


def _varint(data: mmap.mmap, start: int, end: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for count, byte in enumerate(data[start : min(start + 10, end)]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError("a number is cut short")
