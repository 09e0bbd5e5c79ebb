import tempfile
import threading

import numpy as np
import pytest

from tvm_ops.runtime import weights

WORDS = np.arange(1, 3_200_004, dtype="<u8") ** 5  # Enough for three threads.
STORED = "45ffce9f"  # Artifacts hold such checksums, so this may never change.


def checksum(words, missing=0, **options):
    with tempfile.TemporaryFile() as file:
        words.tofile(file)
        return weights.checksum(file.fileno(), 0, [(0, words.nbytes + missing)], **options)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_any_number_of_threads_read_and_sum_alike(threads):
    copy = np.zeros_like(WORDS)
    assert checksum(WORDS, into=copy.view(np.uint8), threads=threads) == STORED
    np.testing.assert_array_equal(copy, WORDS)


def test_a_process_that_can_start_no_thread_reads_alone(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert checksum(WORDS, threads=3) == STORED


def test_a_file_that_ends_in_another_threads_share_is_noticed():
    with pytest.raises(EOFError):
        checksum(WORDS, missing=1, threads=3)


@pytest.mark.parametrize("length", [1, 256, 1 << 16], ids=["words", "rows", "blocks"])
def test_weights_that_change_places_are_found(length):
    assert checksum(np.concatenate([WORDS[length : 2 * length], WORDS[:length], WORDS[2 * length :]])) != STORED
