"""The artifact's file format.

An artifact is an ELF shared library whose last loadable segment is the payload: a header, the description as JSON,
and the weights. The payload is appended after linking, since linkers copy their inputs and give up at 2 GB.

Later releases may add keys to the description, and readers pass over those that they do not know. Any other change
takes a new format version, and the old ones must still be read.
"""

import json
import os
import struct
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from tvm_ops.errors import DamagedArtifact
from tvm_ops.runtime import weights

FORMAT_VERSION = 1

_ALIGNMENT = 64
_MAGIC = b"tvm-ops\0"
_HEADER = struct.Struct("<8sQQQ")  # Magic, format version, the description's length, the weights' offset.
_CHECKSUMS = struct.Struct("<II")  # They follow the header: one for the file as written, one that survives `strip`.
_ELF_IDENTITY = b"\x7fELF\x02\x01"
_ELF_TABLES = struct.Struct("<32xQQ8xH2xH2x")  # The offsets of the segment and section tables, and their counts.
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<16xQQQ24x")  # Address, offset, size.
_LOADABLE = 1


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_bytes: int
    memory_bytes: int
    alignment: int


@dataclass(frozen=True)
class Contents:
    description: dict[str, Any]
    code: bytes  # The file's start, which is all of the library but its payload.
    weights_offset: int
    weights_bytes: int


def aligned(size: int, alignment: int = _ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def seen_by(description: dict[str, Any], target_name: str) -> dict[str, Any]:
    """The description, with the `target` that runs and its `kernels`."""
    target = next(each for each in description["targets"] if each["name"] == target_name)
    return {**description, "target": target, "kernels": target["kernels"]}


def read(file: BinaryIO, name: str) -> Contents:
    """Read and check the code and the description, and run nothing."""
    size = file.seek(0, os.SEEK_END)

    def part(offset: int, length: int) -> bytes:
        if offset + length > size:
            raise _damaged(name, f"it is cut short, and ends after {size} bytes")
        file.seek(offset)
        return file.read(length)

    foreign = DamagedArtifact(f"{name} is not a tvm-ops artifact, or is damaged; make one with `tvm-ops compile`")
    if not _ELF_IDENTITY.startswith(part(0, min(size, len(_ELF_IDENTITY)))):
        raise foreign
    table, sections, count, _ = _ELF_TABLES.unpack(part(0, _ELF_TABLES.size))
    if not (loadable := _loadable(part(table, count * _SEGMENT.size))):
        raise foreign
    start, length = loadable[-1].offset, loadable[-1].file_bytes
    part(start + length, 0)
    if length < _HEADER.size or not (header := part(start, _HEADER.size)).startswith(_MAGIC):
        raise foreign
    _, version, description_bytes, skipped = _HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise DamagedArtifact(
            f"{name} has format version {version}, and this tvm-ops reads up to {FORMAT_VERSION}; upgrade tvm-ops"
        )
    exact, lasting = _CHECKSUMS.unpack(part(start + _HEADER.size, _CHECKSUMS.size))
    code, text = part(0, start), part(start + _HEADER.size + _CHECKSUMS.size, description_bytes)
    is_stripped = not 0 < sections < start  # That moves the section table behind the payload, or drops it.
    checked, wanted = (_loaded_bytes(code, table, count), lasting) if is_stripped else (code, exact)
    if _checksum(checked, header, text) != wanted or skipped > length:
        raise _damaged(name, "its code or description fails its checksum")
    return Contents(json.loads(text), code, start + skipped, length - skipped)


def read_weights(
    file: BinaryIO, contents: Contents, target: dict[str, Any], name: str, into: Any = None, threads: int = 1
) -> None:
    """Check one target's weights, and copy them to their offsets in the array of bytes `into`, if there is one."""
    try:
        found = weights.checksum(file.fileno(), contents.weights_offset, target["weights"], into, threads)
    except EOFError:
        raise _damaged(name, "it was cut short while it was being read") from None
    if found != target.get("weights_checksum", found):  # The first artifacts have none.
        raise _damaged(name, "its weights fail their checksum")


def check(file: BinaryIO, name: str) -> Contents:
    """Like `read`, but the weights of every target are checked too."""
    contents = read(file, name)
    for target in contents.description["targets"]:
        read_weights(file, contents, target, name)
    return contents


def write_head(file: BinaryIO, library: bytes, description: dict[str, Any], weights_bytes: int) -> int:
    """Write all but the weights, and return where they go. This stretches the library's last segment, a stub."""
    text = json.dumps(description).encode()
    skipped = aligned(_HEADER.size + _CHECKSUMS.size + len(text))
    image, length = bytearray(library), skipped + weights_bytes
    segments, sections, segment_count, section_count = _ELF_TABLES.unpack_from(image)
    entries = [segments + index * _SEGMENT.size for index in range(segment_count)]
    entry = [each for each in entries if _SEGMENT.unpack_from(image, each)[0] == _LOADABLE][-1]
    stub = _Segment(*_SEGMENT.unpack_from(image, entry))
    start = len(image) + (stub.address - len(image)) % max(stub.alignment, _ALIGNMENT)  # ELF wants these congruent.
    _SEGMENT.pack_into(image, entry, *stub._replace(offset=start, file_bytes=length, memory_bytes=length))
    # The section follows suit, or `strip` would drop the payload.
    for entry in (sections + index * _SECTION.size for index in range(section_count)):
        if _SECTION.unpack_from(image, entry)[0] == stub.address:
            struct.pack_into("<QQ", image, entry + 24, start, length)
    code, header = bytes(image.ljust(start, b"\0")), _HEADER.pack(_MAGIC, FORMAT_VERSION, len(text), skipped)
    checksums = (_checksum(each, header, text) for each in (code, _loaded_bytes(code, segments, segment_count)))
    file.write(code + header + _CHECKSUMS.pack(*checksums) + text)
    return start + skipped


def _damaged(name: str, cause: str) -> DamagedArtifact:
    return DamagedArtifact(f"{name} is damaged: {cause}; copy or compile it again")


def _loadable(table: bytes) -> list[_Segment]:
    return [each for each in map(_Segment._make, _SEGMENT.iter_unpack(table)) if each.kind == _LOADABLE]


def _loaded_bytes(code: bytes, table: int, count: int) -> bytes:
    """What the loader maps, less ELF's own tables. `strip` may move it within the file, but does not change it."""
    end = table + count * _SEGMENT.size
    segments = _loadable(code[table:end]) if end <= len(code) else []
    return b"".join(code[max(each.offset, end) : each.offset + each.file_bytes] for each in segments[:-1])


def _checksum(code: bytes, header: bytes, text: bytes) -> int:
    return zlib.crc32(header + text, zlib.crc32(code))
