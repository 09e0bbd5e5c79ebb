import json

import pytest

import tvm_ops
from tests.support import floats, make_model
from tvm_ops import targets
from tvm_ops.cli import main
from tvm_ops.codegen import cache
from tvm_ops.runtime.library import Library


def test_inspect_reads_an_artifact_without_loading_it(tmp_path, capsys, monkeypatch):
    model = make_model("y = Add(x, w)", {"x": floats(2, 16)}, shapes={"x": ["n", 16]}, w=floats(16))
    path = tvm_ops.compile(model, tmp_path / "model.so", "x86-sse2")
    monkeypatch.setattr(Library, "__init__", lambda *_: pytest.fail("the library was loaded"))
    assert main(["inspect", str(path), "--kernels"]) == 0
    printed = capsys.readouterr().out
    assert [each for each in ("x86-sse2", "float32[n, 16]", "node 'y' (Add)") if each not in printed] == []
    assert main(["inspect", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["weights_bytes"] == 64
    path.write_bytes(path.read_bytes()[:-10])
    assert main(["inspect", str(path)]) == 1
    assert "cut short" in capsys.readouterr().err


def test_targets_marks_the_host(capsys):
    assert main(["targets", "--json"]) == 0
    assert [each["name"] for each in json.loads(capsys.readouterr().out) if each.get("is_host")] == [
        targets.host().name
    ]
    assert main(["targets"]) == 0
    assert "arm-neon" in capsys.readouterr().out


def test_the_cache_can_be_limited_and_cleared(tmp_path, capsys, monkeypatch):
    def shown():
        assert main(["cache", "show", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.setenv("TVM_OPS_CACHE", str(tmp_path))
    for key in range(100):
        cache.cached(str(key), lambda: bytes(1000))
    assert main(["cache", "limit", "1M"]) == 0
    assert shown()["limit_bytes"] == 1 << 20
    assert 0 < shown()["objects_bytes"] <= 1 << 15
    assert main(["cache", "clear"]) == 0
    assert shown()["objects_bytes"] == 0
