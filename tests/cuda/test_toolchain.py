"""The generated code and the runtime, against the real nvcc and its cuda.h. These need no GPU."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tvm_ops
from tests.support import floats, ints, make_model
from tvm_ops.codegen.cuda import nvcc
from tvm_ops.runtime import c
from tvm_ops.targets import GPUS

pytestmark = pytest.mark.usefixtures("real_nvcc")

SIGNATURES = """
#include <cuda.h>
#include <type_traits>
#include "driver.h"
#define FUNCTION(name, ...) static_assert(std::is_same<decltype(name), CUresult(__VA_ARGS__)>::value, #name);
#define CONSTANT(name, value) static_assert(name == value, #name);
DRIVER_FUNCTIONS(FUNCTION)
DRIVER_CONSTANTS(CONSTANT)
static_assert(std::is_same<CUdeviceptr, unsigned long long>::value && std::is_same<CUdevice, int>::value, "");
static_assert(sizeof(CUresult) == 4 && sizeof(CUdevice_attribute) == 4 && sizeof(CUstreamCaptureMode) == 4, "");
"""


def model():
    body = """a = Conv<pads=[1,1,1,1], group=8>(x, w) b = Relu(a) y = MaxPool<kernel_shape=[2,2]>(b)
              n = LayerNormalization(rows, scale) s = Softmax(n) h = Cast<to=10>(s) t = Transpose(h)
              e = Erf(rows) v, j = TopK(rows, k) g = Gather(rows, i) d = Div(i, j) m = ArgMax(rows)"""
    inputs = {"x": floats(1, 8, 12, 12), "rows": floats(64, 512), "i": ints(*range(40))}
    return make_model(body, inputs, "y, t, e, g, d, m", w=floats(8, 1, 3, 3), scale=floats(512), k=ints(40))


@pytest.mark.parametrize("target", GPUS)
def test_kernels_use_shuffles_and_vectors_and_never_spill(target, tmp_path, monkeypatch):
    sources = []
    monkeypatch.setattr(nvcc, "compile", lambda source, _: sources.append(source) or b"image")
    tvm_ops.compile(model(), tmp_path / "model.so", target)
    (source,) = sources
    _, remarks = nvcc.run(source, GPUS[target], "-cubin", "-Xptxas=-v", "--keep", f"--keep-dir={tmp_path}")
    ptx = (tmp_path / "kernels.ptx").read_text()
    for instruction in (r"shfl\.sync\.bfly", r"ld\.global\.nc\.v4", r"st\.global\.v4", r"bar\.sync", r"cvt\.rn\.f16"):
        assert re.search(instruction, ptx), instruction
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", remarks)
    assert len(spills) == source.count("__global__") and not np.array(spills, int).any()


def test_the_runtime_declares_the_driver_as_cuda_h_does():
    folder = Path(c.__file__).with_name("cuda")
    nvcc.run(SIGNATURES, GPUS["cuda-sm80"], "-ptx", f"-I{folder}")
    # A name that cuda.h redefines would be found in the library too, as the function's obsolete version.
    names = re.findall(r"X\((cu\w+)", (folder / "driver.h").read_text())
    expanded, _ = nvcc.run(f"#include <cuda.h>\nNAMES {' '.join(names)}\n", GPUS["cuda-sm80"], "-E")
    assert expanded.decode().rpartition("NAMES")[2].split() == names


def test_a_real_artifact_runs_or_says_what_this_machine_lacks(tmp_path):
    library = tvm_ops.compile(make_model("y = Neg(x)", {"x": floats(2)}), tmp_path / "model.so", "cuda-sm80")
    assert b"\x50\xed\x55\xba" in library.read_bytes()  # A fat binary's magic number.
    script = "import sys, numpy, tvm_ops; print(tvm_ops.load(sys.argv[1])({'x': numpy.float32([1, 2])})['y'])"
    done = subprocess.run([sys.executable, "-c", script, library], capture_output=True, text=True)
    assert done.stdout == "[-1. -2.]\n" or "Error: the model was compiled for cuda-sm80, and " in done.stderr


def test_a_missing_nvcc_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(nvcc.shutil, "which", lambda *_, **__: None)
    with pytest.raises(tvm_ops.Error, match=r"needs nvcc.*tvm-ops\[cuda\]"):
        tvm_ops.compile(make_model("y = Neg(x)", {"x": floats(2)}), tmp_path / "model.so", "cuda-sm80")
