"""The kind of machine that a time was measured on."""

import os
import re
import subprocess
from dataclasses import dataclass

from tvm_ops.targets import Cpu, Gpu

_CPU_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")


@dataclass(frozen=True)
class Machine:
    processor: str  # The CPU's vendor, family and model, or the GPU's name.
    target: str
    precision: str
    threads: int  # 0 for a GPU.

    @staticmethod
    def of(target: Cpu, report: str, threads: int) -> "Machine":
        """`report` is what the machine answers to `question(target)`."""
        if isinstance(target, Gpu):
            return Machine(_distinct(report.splitlines()), target.name, target.precision, 0)
        return Machine(_distinct([*map(_core, report.split("\n\n"))]), target.name, "fp32", threads)

    def __str__(self) -> str:
        threads = f" with {self.threads} thread{'s' * (self.threads > 1)}"
        return self.processor + threads * bool(self.threads)


def question(target: Cpu) -> str:
    """A shell command that says which processor runs the target's kernels. It does not start the GPU's driver."""
    return "nvidia-smi --query-gpu=name --format=csv,noheader" if isinstance(target, Gpu) else "cat /proc/cpuinfo"


def answer(target: Cpu) -> str:
    done = subprocess.run(question(target), shell=True, capture_output=True, text=True, errors="replace")
    return "" if done.returncode else done.stdout


def this_machine(target: Cpu) -> Machine:
    return Machine.of(target, answer(target), len(os.sched_getaffinity(0)))


def _core(text: str) -> str:
    """x86 has the first three fields, and ARM the others."""
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", text, re.MULTILINE))
    labels = {name: "" if name == "vendor_id" else f"{name.split()[-1]} " for name in _CPU_FIELDS}
    return " ".join(label + fields[name] for name, label in labels.items() if name in fields)


def _distinct(names: list[str]) -> str:
    """A board may have cores of two kinds."""
    return " + ".join(sorted({name.strip() for name in names} - {""})) or "an unknown processor"
