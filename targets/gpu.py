"""The GPUs that tvm-ops compiles for."""

import platform
from dataclasses import dataclass
from typing import Any

from tvm_ops.targets.cpu import CPUS, KIB, Cpu

WARP = 32
PRECISIONS = ("fp32", "tf32", "fp16")


@dataclass(frozen=True, kw_only=True)
class Gpu(Cpu):
    """A machine with an NVIDIA GPU. The facts of a CPU are those of its host, which only launches kernels."""

    capability: int  # 80 for compute capability 8.0. Later GPUs run the same code.
    multiprocessors: int
    shared_bytes: int  # The most that one block may use.
    precision: str = "fp32"  # What the float32 factors of a product are rounded to.


def _gpu(capability: int, multiprocessors: int, shared_bytes: int) -> Gpu:
    oldest = CPUS["arm-neon" if platform.machine() == "aarch64" else "x86-sse2"]
    host: dict[str, Any] = vars(oldest) | {"name": f"cuda-sm{capability}"}
    return Gpu(**host, capability=capability, multiprocessors=multiprocessors, shared_bytes=shared_bytes)


# An A100 has 163 KiB of shared memory for a block, but the other GPUs that run its code have 99.
GPUS = {gpu.name: gpu for gpu in (_gpu(90, 132, 227 * KIB), _gpu(80, 108, 99 * KIB))}
