"""The file format: damage is found, and version 1 stays readable."""

import io
import json
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

import tvm_ops
from tvm_ops.cli import main
from tvm_ops.runtime import artifact
from tvm_ops.runtime.library import Library
from tvm_ops.runtime.model import Port, Signature

# Nothing in this folder may ever change.
DESCRIPTION_1 = Path(__file__).with_name("version_1") / "description.json"


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :]


def test_any_flipped_bit_in_the_code_or_the_description_is_found(dense_path):
    whole = dense_path.read_bytes()
    contents = artifact.read(io.BytesIO(whole), "")
    payload = len(contents.code)
    text_end = payload + 40 + len(json.dumps(contents.description))
    # Not the section table's offset, which `strip` changes and no loader reads, nor the checksum that is not in use.
    harmless = {*range(40, 48), *range(payload + 36, payload + 40)}
    for position in {*range(1024), *range(0, payload, 37), *range(payload, text_end)} - harmless:
        with pytest.raises(tvm_ops.Error, match=r"damaged|format version"):
            artifact.read(io.BytesIO(flipped(whole, position)), "model.so")


@pytest.mark.parametrize("strip", [None, "--strip-all", "--strip-debug", "--strip-unneeded"])
def test_damaged_code_is_never_loaded(dense_path, tmp_path, monkeypatch, strip):
    path = Path(shutil.copy(dense_path, tmp_path))
    if strip:
        if not shutil.which("strip"):
            pytest.skip("needs binutils")
        subprocess.run(["strip", strip, path], check=True)
    tvm_ops.load(path)
    whole = path.read_bytes()
    monkeypatch.setattr(Library, "__init__", lambda *_: pytest.fail("the library was loaded"))
    for position in (whole.index(b"call prepare first"), whole.index(b'"inputs"') + 2, whole.index(b"tvm-ops\0") // 2):
        path.write_bytes(flipped(whole, position))
        with pytest.raises(tvm_ops.Error, match=r"dense\.so is damaged: its code or description fails its checksum"):
            tvm_ops.load(path)


def file_of_version_1(version=1):
    """An artifact with no code, spelled out here so that a change to the writer cannot hide one to the reader."""
    text, start, weights = DESCRIPTION_1.read_bytes(), 128, 4096
    elf = b"\x7fELF\x02\x01".ljust(32, b"\0") + struct.pack("<QQ8xH6x", 64, 120, 1)
    code = (elf + struct.pack("<IIQQQQQQ", 1, 4, start, start, start, weights + 128, weights + 128, 64)).ljust(start)
    header = struct.pack("<8sQQQ", b"tvm-ops", version, len(text), weights)
    checksums = struct.pack("<II", zlib.crc32(code + header + text), zlib.crc32(header + text))
    return code + (header + checksums + text).ljust(weights + 128)


def test_version_1_opens(tmp_path, capsys):
    contents = artifact.read(io.BytesIO(file_of_version_1()), "")
    assert (contents.weights_offset, contents.weights_bytes) == (128 + 4096, 128)
    signature = Signature(artifact.seen_by(contents.description, "x86-avx2"))
    assert signature.inputs == [Port("x", np.dtype("float32"), ("n", 4))]
    assert signature.outputs[1] == Port("z", np.dtype("int64"), (2, None))
    assert signature.description["target"]["weights"] == [[0, 128]]
    assert signature.description["kernels"][0]["node"] == "node 'y' (MatMul)"
    (tmp_path / "old.so").write_bytes(file_of_version_1())
    assert main(["inspect", str(tmp_path / "old.so"), "--kernels"]) == 0
    assert "x86-avx512 (x86_64)" in capsys.readouterr().out


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(tvm_ops.Error, match=r"has format version 1000.*upgrade tvm-ops"):
        artifact.read(io.BytesIO(file_of_version_1(version=1000)), "")
