"""Layers of real networks, and the loop of each that does its multiplications, from LLVM's assembly."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tvm_ops
from tests.quantized import bytes_of
from tests.support import floats, make_model
from tvm_ops.runtime import artifact

_MULTIPLY = re.compile(r"vfmadd\w+ps|mulps|vpdp(busd|wssd)|v?pmaddwd|pmul\w+|fmla|sdot|smlal2?|smull2?")
_STACK_SLOT = r"\(%rsp\)|\[sp[],]"
_FRAME_SLOT = r"\(%rbp\)|\[x29[],]"  # In a function with no frame pointer, that register is like any other.
_FRAME_POINTER = re.compile(r"%rsp, %rbp|\sx29, sp")
_VECTOR_REGISTER = re.compile(r"%[xyz]mm\d|\b[vqds]\d")


def _floats(operator, x, w, dtype=np.float32):
    return make_model(f"y = {operator}(x, w)", {"x": floats(*x).astype(dtype)}, w=floats(*w).astype(dtype))


def _bytes(operator, x, w):
    rng = np.random.default_rng(0)
    return make_model(f"y = {operator}(x, w)", {"x": bytes_of(rng, "uint8", *x)}, w=bytes_of(rng, "int8", *w))


LAYERS = {
    "matmul": lambda: _floats("MatMul", (128, 384), (384, 1536)),
    "matmul_float16": lambda: _floats("MatMul", (128, 384), (384, 1536), np.float16),
    "pointwise": lambda: _floats("Conv", (1, 96, 14, 14), (576, 96, 1, 1)),
    "direct": lambda: _floats("Conv<strides=[2,2], pads=[1,1,1,1]>", (1, 64, 56, 56), (128, 64, 3, 3)),
    "winograd": lambda: _floats("Conv<pads=[1,1,1,1]>", (1, 128, 28, 28), (128, 128, 3, 3)),
    "depthwise": lambda: _floats("Conv<group=192, pads=[1,1,1,1]>", (1, 192, 24, 24), (192, 1, 3, 3)),
    "byte_matmul": lambda: _bytes("MatMulInteger", (128, 384), (384, 1536)),
    "byte_direct": lambda: _bytes("ConvInteger<strides=[2,2], pads=[1,1,1,1]>", (1, 64, 56, 56), (128, 64, 3, 3)),
    "byte_winograd": lambda: _bytes("ConvInteger<pads=[1,1,1,1]>", (1, 64, 48, 48), (64, 64, 3, 3)),
    "byte_depthwise": lambda: _bytes("ConvInteger<group=192, pads=[1,1,1,1]>", (1, 192, 24, 24), (192, 1, 3, 3)),
}


@dataclass(frozen=True)
class Loop:
    implementation: str
    lines: list[str]
    has_frame_pointer: bool

    @property
    def instructions(self):
        lines = (line.replace("{vex}", "").split() for line in self.lines)
        return [" ".join(words) for words in lines if words and not words[0].startswith(".")]

    @property
    def multiplies(self):
        return [line for line in self.instructions if _MULTIPLY.fullmatch(line.split()[0])]

    @property
    def accesses(self):
        return [line for line in self.instructions if re.search(r"\(%|\[(x\d|sp)", line)]

    @property
    def spills(self):
        """The vector registers that go to the stack or come back."""
        slot = f"{_STACK_SLOT}|{_FRAME_SLOT}" if self.has_frame_pointer else _STACK_SLOT
        return [line for line in self.instructions if re.search(slot, line) and _VECTOR_REGISTER.search(line)]

    def __str__(self):
        return f"{self.implementation}: {dict(Counter(line.split()[0] for line in self.instructions))}"


def inner_loops(assembly, implementation):
    """The basic blocks that end in a jump to their own start."""
    for label, block in re.findall(r"^(\.LBB\w+):\n((?:(?!\.LBB).*\n)*)", assembly, re.MULTILINE):
        if jump := re.search(rf"{label}$", block, re.MULTILINE):
            yield Loop(implementation, block[: jump.end()].splitlines(), bool(_FRAME_POINTER.search(assembly)))


def loops_by_kernel(model, target):
    with tempfile.TemporaryDirectory() as folder:
        library = tvm_ops.compile(model, Path(folder, "model.so"), target, dump_ir=folder)
        with library.open("rb") as file:
            kernels = artifact.read(file, library.name).description["targets"][0]["kernels"]
        sources = [Path(folder, "kernels", f"{kernel['name']}.4.s").read_text() for kernel in kernels]
    return [list(inner_loops(source, kernel["implementation"])) for source, kernel in zip(sources, kernels)]


def hot_loop(model, target):
    """Of the first kernel with a loop that multiplies, the one that does so most for each access to memory."""
    for loops in loops_by_kernel(model, target):
        if multiplying := [loop for loop in loops if loop.multiplies]:
            return max(multiplying, key=lambda loop: len(loop.multiplies) / len(loop.accesses))
    raise AssertionError("no kernel has a loop of vector multiplies")
