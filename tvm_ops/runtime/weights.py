"""Reading an artifact's weights, and their checksum.

A CRC of the bytes themselves would take twice as long as reading them, and sums keep pace with the cache that a block
has just been read into. So each block is a square of 64-bit words, and the CRC is of the sums of its rows and columns.
To leave those as they were takes four changed words that cancel. Artifacts store the result, so it may never change.
"""

import contextlib
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_ROW_WORDS = 256
_ROW_BYTES = 8 * _ROW_WORDS
_BLOCK_BYTES = _ROW_WORDS * _ROW_BYTES  # 512 KiB, which L2 holds.
_LEAST_BLOCKS_OF_A_THREAD = 16
_MOST_THREADS = 4  # These fill a memory bus.


def checksum(descriptor: int, start: int, spans: Sequence[Sequence[int]], into: Any = None, threads: int = 1) -> str:
    """Eight hex digits for the spans of a file, each an offset from `start` and a size.

    With an array of bytes `into`, the spans are left there at their offsets. Raises EOFError if the file ends sooner.
    """
    blocks = [
        (first, min(_BLOCK_BYTES, offset + size - first))
        for offset, size in spans
        for first in range(offset, offset + size, _BLOCK_BYTES)
    ]
    sums = np.zeros(len(blocks), "<u4")
    shares = max(1, min(threads, _MOST_THREADS, len(blocks) // _LEAST_BLOCKS_OF_A_THREAD))

    def read(share: int) -> None:
        spare = np.empty(_BLOCK_BYTES if into is None else 0, np.uint8)
        for number in range(len(blocks) * share // shares, len(blocks) * (share + 1) // shares):
            first, length = blocks[number]
            block = spare[:length] if into is None else into[first : first + length]
            _fill(block, descriptor, start + first)
            sums[number] = _block_checksum(block)

    _side_by_side(read, shares)
    return f"{zlib.crc32(sums.data):08x}"


def _fill(block: Any, descriptor: int, position: int) -> None:
    while len(block):
        if not (count := os.preadv(descriptor, [block], position)):
            raise EOFError
        block, position = block[count:], position + count


def _block_checksum(block: Any) -> int:
    whole = len(block) - len(block) % _ROW_BYTES
    words = block[:whole].view("<u8").reshape(-1, _ROW_WORDS)
    return zlib.crc32(words.sum(0).tobytes() + words.sum(1).tobytes() + block[whole:].tobytes())


def _side_by_side(work: Callable[[int], None], shares: int) -> None:
    """Importing `concurrent.futures` would cost most of what a second thread saves."""
    unfinished = set(range(shares))

    def help_with(share: int) -> None:
        with contextlib.suppress(OSError, EOFError):  # The caller will meet it too.
            work(share)
            unfinished.remove(share)

    with contextlib.ExitStack() as helpers:
        with contextlib.suppress(RuntimeError):  # The process may have no threads left.
            for share in range(1, shares):
                (helper := threading.Thread(target=help_with, args=[share])).start()
                helpers.callback(helper.join)
        help_with(0)
    for share in unfinished:
        work(share)
