"""The file format: damage is found, and version 1 stays readable."""

import io
import json
import platform
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_matches, floats, make_model, require_arm
from tvm_ops import emulation
from tvm_ops.cli import main
from tvm_ops.runtime import artifact
from tvm_ops.runtime.library import Library
from tvm_ops.runtime.model import Port, Signature

# No file in this folder may ever change.
VERSION_1 = Path(__file__).with_name("version_1")
DESCRIPTION_1 = VERSION_1 / "description.json"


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


def test_any_flipped_bit_in_the_weights_is_found(tmp_path, capsys):
    """They fill two blocks and some rows of a third, and end in part of a row."""
    table = floats(270_001)
    path = tvm_ops.compile(make_model("y = Add(x, w)", {"x": table}, w=table), tmp_path / "model.so")
    whole = path.read_bytes()
    start = artifact.read(io.BytesIO(whole), "").weights_offset
    for position in (*range(start, len(whole), 10_007), len(whole) - 1):
        path.write_bytes(flipped(whole, position))
        with pytest.raises(tvm_ops.Error, match=r"model\.so is damaged: its weights fail their checksum"):
            tvm_ops.load(path)
    assert main(["inspect", str(path)]) == 1 and "its weights fail" in capsys.readouterr().err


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


@pytest.mark.parametrize("name", sorted(path.name for path in VERSION_1.glob("*.artifact")))
def test_stored_artifacts_of_version_1_run(name, capsys):
    """Each was compiled from model.txt. Those that are `summed` have a checksum of their weights."""
    assert main(["inspect", str(VERSION_1 / name), "--kernels"]) == 0
    assert "licence" in capsys.readouterr().out
    if "aarch64" in name:
        require_arm("arm-neon")
    elif platform.machine() != "x86_64":
        pytest.skip("needs an x86 machine")
    loaded, inputs = emulation.load(VERSION_1 / name), {"x": floats(5, 4)}
    assert loaded.inputs == [Port("x", np.dtype("float32"), ("n", 4))]
    assert_matches(loaded, onnx.parser.parse_model((VERSION_1 / "model.txt").read_text()), inputs)


def outline(value):
    """The keys of a description at every depth, with the types of their values."""
    if isinstance(value, dict):
        return {(key, *rest) for key, item in value.items() for rest in outline(item)}
    return {rest for item in value for rest in outline(item)} if isinstance(value, list) else {(type(value),)}


def test_a_new_description_has_all_that_readers_of_its_version_need(tmp_path):
    model = onnx.parser.parse_model((VERSION_1 / "model.txt").read_text())
    with tvm_ops.compile(model, tmp_path / "model.so", "x86-avx2").open("rb") as file:
        written = artifact.read(file, "").description
    stored = Path(__file__).with_name(f"version_{artifact.FORMAT_VERSION}") / "description.json"
    assert outline(written) >= outline(json.loads(stored.read_text()))


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(tvm_ops.Error, match=r"has format version 1000.*upgrade tvm-ops"):
        artifact.read(io.BytesIO(file_of_version_1(version=1000)), "")
