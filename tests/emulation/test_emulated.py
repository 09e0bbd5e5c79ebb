import json
import platform
import shutil

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_matches, floats, ints, make_model, require_arm
from tvm_ops import emulation
from tvm_ops.cli import main

pytestmark = pytest.mark.skipif(platform.machine() == "aarch64", reason="ARM code runs natively here")

INPUTS = {"x": floats(5, 8), "i": ints(4, 0)}
BODY = "g = Gather(x, i) y = MatMul(g, w) p = Greater(x, zero) z = NonZero(p)"
MODEL = make_model(BODY, INPUTS, "y, z", shapes={"i": ["n"]}, w=floats(8, 6), zero=np.float32(0))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_arm("arm-neon-dotprod")
    return tvm_ops.compile(MODEL, tmp_path_factory.mktemp("arm") / "model.so", "arm-neon-dotprod")


@pytest.fixture
def source(tmp_path):
    onnx.save(make_model("y = Softmax(x)", {"x": INPUTS["x"]}), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


@pytest.mark.parametrize("indices", [ints(4, 0, 2), ints()])
def test_open_empty_and_data_dependent_outputs(library, indices):
    assert_matches(emulation.load(library), MODEL, INPUTS | {"i": indices})


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (INPUTS | {"i": ints(5)}, "node 'g'"),
        (INPUTS | {"x": floats(5, 9)}, "must have"),
        ({"x": INPUTS["x"]}, "'i' is missing"),
    ],
)
def test_bad_inputs_are_refused(library, feeds, message):
    with pytest.raises(tvm_ops.Error, match=message):
        emulation.load(library)(feeds)


def test_a_core_without_the_dot_product_is_refused(library):
    with pytest.raises(tvm_ops.Error, match="this CPU lacks asimddp"):
        emulation.Emulated(library, core="cortex-a53")(INPUTS)


def test_verify_says_that_it_emulated(source, capsys):
    require_arm("arm-neon")
    assert main(["verify", source, "--target", "arm-neon", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["agrees"], report["emulated_core"]) == (True, "cortex-a53")


def test_verify_says_what_to_install(source, capsys, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert main(["verify", source, "--target", "arm-neon"]) == 1
    assert "apt-get install qemu-user libc6-arm64-cross" in capsys.readouterr().err


def test_bench_reports_no_emulated_time(source, library, capsys):
    assert main(["bench", source, "--target", "arm-neon"]) == 1
    assert "a time under emulation says nothing about speed" in capsys.readouterr().err
    assert main(["bench", str(library)]) == 1
    assert "is for aarch64" in capsys.readouterr().err
