import platform
from pathlib import Path

import pytest

from tvm_ops import targets
from tvm_ops.targets.host import runnable

HASWELL = "fpu sse4_2 popcnt avx avx2 fma f16c bmi1 bmi2 abm movbe"
SKYLAKE = f"{HASWELL} avx512f avx512bw avx512cd avx512dq avx512vl"


@pytest.mark.parametrize(
    ("machine", "line", "best"),
    [
        ("x86_64", f"flags\t\t: {SKYLAKE}", "x86-avx512"),
        ("x86_64", f"flags\t\t: {SKYLAKE} avx512_vnni avx512_vp2intersect", "x86-avx512-vnni"),
        ("x86_64", f"flags\t\t: {SKYLAKE} avx512_vnni sse4a", "x86-avx512-vnni"),
        ("x86_64", f"flags\t\t: {SKYLAKE} avx512_vnni sse4a avx512_vp2intersect", "x86-zen5"),
        ("x86_64", f"flags\t\t: {HASWELL} avx512f avx512cd", "x86-avx2"),
        ("x86_64", f"flags\t\t: {HASWELL} avx_vnni", "x86-avx2-vnni"),
        ("x86_64", "flags\t\t: fpu sse4_2 avx", "x86-sse2"),
        ("aarch64", "Features\t: fp asimd", "arm-neon"),
        ("aarch64", "Features\t: fp asimd atomics fphp asimdhp asimdrdm asimddp", "arm-neon-dotprod"),
    ],
)
def test_the_best_target_that_the_flags_allow(monkeypatch, machine, line, best):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(Path, "read_text", lambda _: f"processor\t: 0\n{line}\nbugs\t: none\n")
    assert runnable()[0] is targets.find(best)
