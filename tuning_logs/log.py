"""Logs as files: JSON Lines, which any number of processes may append to."""

import fcntl
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tvm_ops.errors import Error, file_errors
from tvm_ops.files import StrPath, replacing
from tvm_ops.tuning_logs.record import LaterFormat, Record, standing

notice = logging.getLogger("tvm_ops.tuning").warning

_START = '{"format":'


def read(path: StrPath) -> list[Record]:
    """Oldest first. A line that is no record is skipped with a notice."""
    return _oldest_first(_records(path))


def append(path: StrPath, records: Iterable[Record]) -> None:
    """This also makes the file if there is none."""
    text = "".join(json.dumps(record.as_json()) + "\n" for record in records).encode()
    with _locked(path) as file:
        if text and file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            # A writer that was killed may have left half a line.
            text = text if file.read(1) == b"\n" else b"\n" + text
        file.write(text)


def merge(sources: Sequence[StrPath], output: StrPath, prunes: bool = False) -> int:
    """Leave each record of the sources and of the output in the output once, and return their count.

    Pruning keeps only what compiling uses. Lines are copied as they are, with any keys that a later release has added.
    """
    lines = {record: line for path in sources for record, line in _records(path, for_copying=True).items()}
    with _locked(output):
        lines |= _records(output, for_copying=True)
        records = _oldest_first(standing(_oldest_first(lines)) if prunes else lines)
        with replacing(output) as draft:
            draft.write_text("".join(lines[record] + "\n" for record in records), encoding="utf-8")
    return len(records)


def _oldest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: record.when)


def _records(path: StrPath, for_copying: bool = False) -> dict[Record, str]:
    """Each with its text."""
    with file_errors("read", path):
        lines = Path(path).read_bytes().splitlines()
    records, faults, is_log = {}, {}, False
    for number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                is_log |= text.startswith(_START) or (len(lines) == 1 and _START.startswith(text))
                records[Record.from_json(json.loads(text))] = text
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            faults[number] = "it is cut short, or is not JSON in UTF-8"
        except ValueError as error:
            if for_copying and isinstance(error, LaterFormat):
                raise Error(f"cannot copy line {number} of {path}: {error}") from None
            faults[number] = str(error)
    if faults:
        (number, reason), *others = faults.items()
        if not records and not is_log:
            raise Error(f"{path} is not a tuning log (line {number}: {reason}); give one that `tvm-ops tune` wrote")
        notice("skipping line %d of %s%s: %s", number, path, f" and {len(others)} more" if others else "", reason)
    return records


@contextmanager
def _locked(path: StrPath) -> Iterator[BinaryIO]:
    with file_errors("write", path):
        while True:
            with Path(path).open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                # Whoever held the lock may have been merging, and then has replaced the file.
                if os.path.samestat(os.fstat(file.fileno()), Path(path).stat()):
                    yield file
                    return
