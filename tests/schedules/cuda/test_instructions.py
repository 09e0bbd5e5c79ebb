"""What the real nvcc makes of the products: the intended instructions, and no spills."""

import re

import numpy as np
import pytest

import tvm_ops
from tests.support import floats, make_model
from tvm_ops.codegen.cuda import nvcc

MULTIPLIES = {
    "fp32": r"fma\.rn\.f32",
    "tf32": r"wmma\.mma\.sync\.aligned\.row\.\w+\.m16n16k8\.f32\.tf32\.tf32\.f32",
    "fp16": r"wmma\.mma\.sync\.aligned\.row\.\w+\.m16n16k16\.f32\.f32",
}
BODY = """
    p = MatMul(rows, w) y = Gelu(p)
    c = Conv<pads=[1,1,1,1]>(image, filters) r = Relu(c) z = Transpose<perm=[0,2,3,1]>(r)
    t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) e = Softmax(s) a = MatMul(e, v)"""


@pytest.fixture
def ptx(real_nvcc, monkeypatch):
    """Compiling a model appends each kernel's PTX to this list, and fails if ptxas puts anything on the stack."""
    found = []

    def compile(source, target):
        image, remarks = nvcc.run(source, target, "-fatbin", "--no-compress", "-Xptxas=-v")
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", remarks)) == {"0"}, remarks
        found.extend(image.decode("latin-1").split(".entry ")[1:])
        return image

    monkeypatch.setattr(nvcc, "compile", compile)
    return found


@pytest.mark.parametrize(
    ("precision", "target"), [("fp32", "sm90"), ("tf32", "sm80"), ("fp16", "sm80"), ("fp16", "sm90")]
)
def test_products_use_their_instructions(precision, target, ptx, tmp_path):
    """The sizes are large, so that the tiles are those that need the most registers."""
    shapes = {"rows": ["m", 256], "image": [32, 64, 56, 56]} | {name: [384, 512, 128] for name in "qkv"}
    weights = {"w": floats(256, 4096), "filters": floats(128, 64, 3, 3)}
    model = make_model(BODY, dict.fromkeys(shapes, np.float32(0)), "y, z, a", shapes=shapes, **weights)
    tvm_ops.compile(model, tmp_path / "model.so", f"cuda-{target}", precision=precision)
    products = [text for text in ptx if "cp.async.wait_group" in text]
    assert len(products) == 3
    assert all(re.search(MULTIPLIES[precision], text) for text in products)
    assert all(("wmma" in text) == (precision != "fp32") for text in products)
    assert all(("cvt.rna.tf32" in text) == (precision == "tf32") for text in products)
    # In fp16, attention converts all three of its inputs, and so copies none directly.
    assert sum("cp.async.cg.shared.global" in text for text in products) == (2 if precision == "fp16" else 3)
    if precision == "fp32":
        assert all("ld.shared.v4" in text for text in products)
