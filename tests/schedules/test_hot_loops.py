"""What LLVM makes of each target's inner loops. Nothing here runs them, so every machine checks every target."""

import re

import pytest

from tests.hot_loops import LAYERS, Loop, hot_loop
from tvm_ops.targets import CPUS

_FMLA = r"fmla v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"
_SMLAL = r"smlal v\d+\.4s, v\d+\.4h, v\d+\.h\[\d\]"
_SDOT = r"sdot v\d+\.4s, v\d+\.16b, v\d+\.4b\[\d\]"
_NEON = {"tile": _FMLA, "depthwise": r"fmla .*\.4s", "byte_depthwise": r"(smlal|smull) v\d+\.4s, .*\.4h"}


def _x86(register, floats, words):
    floats, words = (rf"{name} .*%{register}\d+" for name in (floats, words))
    return {"tile": floats, "depthwise": floats, "byte_tile": words, "byte_depthwise": words}


MULTIPLIES = {
    "x86-zen5": _x86("zmm", r"vfmadd\d+ps", "vpdp(busd|wssd)"),
    "x86-avx512-vnni": _x86("zmm", r"vfmadd\d+ps", "vpdp(busd|wssd)"),
    "x86-avx512": _x86("zmm", r"vfmadd\d+ps", "vpmaddwd"),
    "x86-avx2-vnni": _x86("ymm", r"vfmadd\d+ps", "vpdp(busd|wssd)"),
    "x86-avx2": _x86("ymm", r"vfmadd\d+ps", "vpmaddwd"),
    "x86-sse2": _x86("xmm", "mulps", "pmaddwd"),
    "arm-neon-dotprod": _NEON | {"byte_tile": _SDOT, "byte_depthwise": r"sdot v\d+\.4s, v\d+\.16b, v\d+\.16b"},
    "arm-neon": _NEON | {"byte_tile": _SMLAL},
}
# These differ from the next target of their architecture only in their products of bytes, or in nests of their own.
ONLY_BYTES = ("x86-zen5", "x86-avx512-vnni", "x86-avx2-vnni", "arm-neon-dotprod")


@pytest.mark.parametrize(
    ("target", "layer"),
    [(target, layer) for target in CPUS for layer in LAYERS if layer.startswith("byte") or target not in ONLY_BYTES],
)
def test_the_hot_loop_multiplies_whole_vectors_and_spills_none(target, layer):
    loop = hot_loop(LAYERS[layer](), target)
    kind = layer if layer.endswith("depthwise") else "byte_tile" if layer.startswith("byte") else "tile"
    assert len(loop.multiplies) >= 8, loop
    assert [line for line in loop.multiplies if not re.fullmatch(MULTIPLIES[target][kind], line)] == []
    assert [line for line in loop.instructions if re.match(r"call|bl ", line)] == []
    assert loop.spills == []


def test_neon_loads_the_scalars_of_four_steps_at_once():
    loop = hot_loop(LAYERS["matmul"](), "arm-neon")
    assert {line[-3:] for line in loop.multiplies} == {"[0]", "[1]", "[2]", "[3]"}


def test_spills_are_told_from_other_accesses():
    spills = ["vmovaps %ymm3, -64(%rsp)", "stp q3, q23, [sp, #464]", "ldr d1, [sp]"]
    others = ["movq 8(%rsp), %rax", "vmovups (%rsp,%rax), %ymm0", "ldr x3, [sp, #8]", "ldr q0, [x29, #-32]"]
    assert Loop("", spills + others, has_frame_pointer=False).spills == spills
    assert Loop("", others, has_frame_pointer=True).spills == others[-1:]
