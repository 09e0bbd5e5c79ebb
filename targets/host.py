"""Finding the best target for this machine."""

import functools
import platform
import re
from pathlib import Path

from tvm_ops.errors import Error, require_linux
from tvm_ops.targets.cpu import CPUS, Cpu


def runnable() -> list[Cpu]:
    """The targets that this machine runs well, best first."""
    require_linux()
    listed = re.search(r"^(?:flags|Features)\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    features = set(listed[1].split()) if listed else set()
    native = (cpu for cpu in CPUS.values() if cpu.architecture == platform.machine())
    return [cpu for cpu in native if features >= {*cpu.features, *cpu.marks}]


@functools.cache
def host() -> Cpu:
    if not (cpus := runnable()):
        raise Error(f"no target runs on this {platform.machine()} machine; tvm-ops needs x86_64 or aarch64")
    return cpus[0]
