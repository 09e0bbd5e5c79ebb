import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.runtime.programs import (
    EXAMPLE,
    RUNTIME,
    SOURCES,
    STRICT,
    X,
    build_program,
    run,
    run_example,
    small_model,
    zig,
)
from tests.support import assert_close, assert_matches, make_model, require_arm, with_onnxruntime
from tvm_ops import emulation, targets
from tvm_ops.cli import main
from tvm_ops.codegen import cache, toolchain

VERSION_1 = Path(__file__).with_name("version_1")
HOSTILE_NAME = '*/ "\\ ??/\n#error %s %n \u00e9'


def write_later_header(folder):
    """That of a release in which everything that may grow has grown."""
    text = (RUNTIME / "tvm_ops.h").read_text()
    text, grown = re.subn(r"(\{\n  size_t size;.*?\n)\}", r"\1  int64_t later;\n}", text, flags=re.DOTALL)
    assert grown >= 4
    (folder / "tvm_ops.h").write_text(re.sub(r"(#define TVM_OPS_VERSION) \d+", r"\1 1000", text))


@pytest.mark.parametrize("target", ["host", "arm-neon"])
def test_the_example(tmp_path, target):
    cpu, model = targets.find(target), small_model(rows=len(X))
    is_foreign = cpu.architecture != targets.host().architecture
    if is_foreign:
        require_arm(target)
    onnx.save(model, source := tmp_path / "model.onnx")
    assert main(["compile", str(source), "-o", str(tmp_path / "model.so"), "--target", target, "--header"]) == 0
    program = build_program(tmp_path, EXAMPLE, "model.so", architecture=cpu.architecture)
    printed, outputs = run_example(program, *(emulation.emulator("cortex-a53") if is_foreign else ()))
    assert [each for each in (f"target: {cpu.name}", "y: float32[40, 48]", "(MatMul)") if each not in printed] == []
    for got, wanted in zip(outputs, with_onnxruntime(model, {"x": X}), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("headers", [RUNTIME, VERSION_1], ids=["today", "version 1"])
def test_queries_and_mistakes(tmp_path, headers):
    tvm_ops.compile(small_model(), tmp_path / "model.so")
    run(build_program(tmp_path, SOURCES / "calls.c", f"-I{headers}", "model.so"))


def test_old_programs_work_with_a_later_artifact(tmp_path, monkeypatch):
    write_later_header(later := shutil.copytree(RUNTIME, tmp_path / "later"))
    monkeypatch.setattr(toolchain, "_RUNTIME", later)
    monkeypatch.setattr(toolchain, "_C_FLAGS", (f"-I{later}", *toolchain._C_FLAGS))
    monkeypatch.setattr(cache, "cached", lambda _, build: build())
    loaded = tvm_ops.load(tvm_ops.compile(small_model(), tmp_path / "model.so"))
    assert loaded._loaded.descriptor.version == 1000
    assert_matches(loaded, small_model(), {"x": X})
    run(build_program(tmp_path, SOURCES / "calls.c", f"-I{VERSION_1}", "model.so"))


def test_a_later_program_works_with_an_old_artifact(tmp_path):
    tvm_ops.compile(small_model(), tmp_path / "model.so")
    write_later_header(tmp_path)
    run(build_program(tmp_path, SOURCES / "later_program.c", "model.so"))


@pytest.mark.parametrize("language", ["c", "c++"])
def test_several_artifacts_in_one_program(tmp_path, language):
    for name, factor in (("first", 2), ("second", 3), ("third", 5)):
        model = make_model("y = Mul(x, w)", {"x": np.zeros((256, 256), np.float32)}, w=np.full(256, factor, np.float32))
        model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE_NAME
        tvm_ops.compile(model, tmp_path / f"{name}.so", header=name != "third")
    source = SOURCES / "two_models.c"
    if language == "c++":
        # Only the object is C++, which spares building a C++ library to link with.
        flags = ("-x", "c++", "-std=c++11", "-O2", "-fPIC", "-fno-exceptions", *STRICT, "-I.")
        zig(tmp_path, "cc", *flags, "-c", source, "-o", source := "program.o")
    program = build_program(tmp_path, source, "first.so", "second.so", "-ldl")
    assert run(program, tmp_path / "third.so") == HOSTILE_NAME


@pytest.mark.skipif(not shutil.which("nm"), reason="needs binutils")
def test_it_exports_nothing_that_a_program_could_link_to_by_accident(tmp_path):
    path = tvm_ops.compile(small_model(), tmp_path / "my-net.so", header=True)
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", path).splitlines()}
    others = {name for name in exported if not name.startswith("kernel_")}
    assert others == {"my_net_get_model", "tvm_ops_get_model", "__tvm_ffi_main"}


@pytest.mark.parametrize("name", ["3d.so", "tvm-ops.so", "model.h", "-.so"])
def test_a_library_whose_name_makes_no_header(tmp_path, name):
    with pytest.raises(tvm_ops.Error, match="cannot name a header"):
        tvm_ops.compile(small_model(), tmp_path / name, header=True)
    assert list(tmp_path.iterdir()) == []
