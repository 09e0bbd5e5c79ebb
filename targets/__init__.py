"""What a machine is: vector width, registers, caches, features and toolchain."""

from tvm_ops.errors import Error
from tvm_ops.targets.cpu import CPUS, Cpu
from tvm_ops.targets.host import host

__all__ = ["CPUS", "Cpu", "find", "host"]


def find(target: str | Cpu) -> Cpu:
    """The target of that name; `host` is the best one that this machine runs."""
    if isinstance(target, Cpu):
        return target
    if target == "host":
        return host()
    if target not in CPUS:
        raise Error(f"unknown target {target!r}; choose from host, {', '.join(CPUS)}")
    return CPUS[target]
