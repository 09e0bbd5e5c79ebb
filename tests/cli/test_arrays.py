import contextlib

import numpy as np
import pytest

import tvm_ops
from tvm_ops.cli import arrays

X = np.arange(600.0)  # Its header is parsed before its checksum is reached.


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_changed_file_of_inputs_is_refused_or_gives_the_same_elements(tmp_path, save):
    save(path := tmp_path / "in.npz", x=X)
    whole = path.read_bytes()
    for position in (*range(200), *range(len(whole) - 100, len(whole))):
        for bit in (1, 16):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ bit]) + whole[position + 1 :])
            with contextlib.suppress(tvm_ops.Error):
                assert all(array.tobytes() == X.tobytes() for array in arrays.read(path).values())
