"""The artifact's file format.

An artifact is an ELF shared library whose last loadable segment is the payload: a header, the description as JSON,
and the weights. The payload is appended after linking, since linkers copy their inputs and give up at 2 GB.
"""

import json
import os
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

from tvm_ops.errors import Error

FORMAT_VERSION = 1

_ALIGNMENT = 64
_MAGIC = b"tvm-ops\0"
_HEADER = struct.Struct("<8sQQQ")  # Magic, format version, the description's length, the weights' offset.
_ELF_IDENTITY = b"\x7fELF\x02\x01"
_ELF_TABLES = struct.Struct("<32xQQ8xH2xH2x")  # The offsets of the segment and section tables, and their counts.
_SEGMENT = struct.Struct("<IIQQQQQQ")  # Type, flags, offset, two addresses, size in the file and in memory, alignment.
_SECTION = struct.Struct("<16xQQQ24x")  # Address, offset, size.
_LOADABLE = 1


@dataclass(frozen=True)
class Contents:
    description: dict[str, Any]
    code_bytes: int  # The file's start, which is all of the library but its payload.
    weights_offset: int
    weights_bytes: int


def aligned(size: int, alignment: int = _ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def read(file: BinaryIO, name: str) -> Contents:
    """Read the description, and run none of the code."""
    size = file.seek(0, os.SEEK_END)

    def part(offset: int, length: int) -> bytes:
        if offset + length > size:
            raise Error(f"{name} is cut short or damaged: it ends after {size} bytes; copy or compile it again")
        file.seek(offset)
        return file.read(length)

    foreign = Error(f"{name} is not a tvm-ops artifact; make one with `tvm-ops compile`")
    if not _ELF_IDENTITY.startswith(part(0, min(size, len(_ELF_IDENTITY)))):
        raise foreign
    table, _, count, _ = _ELF_TABLES.unpack(part(0, _ELF_TABLES.size))
    loadable = [each for each in _SEGMENT.iter_unpack(part(table, count * _SEGMENT.size)) if each[0] == _LOADABLE]
    if not loadable:
        raise foreign
    start, length = loadable[-1][2], loadable[-1][5]
    part(start + length, 0)
    if length < _HEADER.size or (header := _HEADER.unpack(part(start, _HEADER.size)))[0] != _MAGIC:
        raise foreign
    _, version, description_bytes, weights = header
    if version > FORMAT_VERSION:
        raise Error(
            f"{name} has format version {version}, and this tvm-ops reads up to {FORMAT_VERSION}; upgrade tvm-ops"
        )
    try:
        return Contents(
            json.loads(part(start + _HEADER.size, description_bytes)), start, start + weights, length - weights
        )
    except ValueError as error:
        raise Error(f"{name} is damaged: its description cannot be read; copy or compile it again") from error


def write_head(file: BinaryIO, library: bytes, description: dict[str, Any], weights_bytes: int) -> int:
    """Write all but the weights, and return where they go. This stretches the library's last segment, a stub."""
    text = json.dumps(description).encode()
    weights = aligned(_HEADER.size + len(text))
    image, length = bytearray(library), weights + weights_bytes
    segments, sections, segment_count, section_count = _ELF_TABLES.unpack_from(image)
    entries = [segments + index * _SEGMENT.size for index in range(segment_count)]
    entry = [each for each in entries if _SEGMENT.unpack_from(image, each)[0] == _LOADABLE][-1]
    kind, flags, _, address, _, _, _, alignment = _SEGMENT.unpack_from(image, entry)
    start = len(image) + (address - len(image)) % max(alignment, _ALIGNMENT)  # ELF wants these congruent.
    _SEGMENT.pack_into(image, entry, kind, flags, start, address, address, length, length, alignment)
    # The section follows suit, or `strip` would drop the payload.
    for entry in (sections + index * _SECTION.size for index in range(section_count)):
        if _SECTION.unpack_from(image, entry)[0] == address:
            struct.pack_into("<QQ", image, entry + 24, start, length)
    file.write(image.ljust(start, b"\0") + _HEADER.pack(_MAGIC, FORMAT_VERSION, len(text), weights) + text)
    return int(start + weights)
