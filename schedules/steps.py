"""Which dot-product step a CPU takes."""

from tvm_ops.schedules.cpu.dot import PORTABLE, Step
from tvm_ops.schedules.x86.dot import VPDPBUSD, VPMADDWD
from tvm_ops.targets import Cpu

# By the feature that each needs, best first.
_STEPS = {"avx512_vnni": VPDPBUSD, "avx2": VPMADDWD}


def step_of(cpu: Cpu) -> Step:
    return next((step for feature, step in _STEPS.items() if feature in cpu.features), PORTABLE)
