"""Running an artifact in another process: the Python side of runtime/c/piped.h."""

import io
import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tvm_ops.codegen import cache, toolchain
from tvm_ops.errors import Error
from tvm_ops.runtime.model import Array, Port
from tvm_ops.targets import Cpu

RUNNER = Path(__file__).with_name("runner.c")


def program(source: Path, target: Cpu) -> bytes:
    """An executable for any machine of the target's architecture."""
    text = source.read_text()
    return cache.cached(f"{text} for {target.triple}", lambda: toolchain.link_program(text, target))


def request(arrays: Sequence[Array]) -> bytes:
    shapes = [_numbers(*array.shape) for array in arrays]
    return b"".join([*shapes, *(_numbers(array.nbytes) + array.tobytes() for array in arrays)])


def results(output: bytes, ports: Sequence[Port]) -> dict[str, Array]:
    """From the runner's standard output."""
    reply, arrays = io.BytesIO(output), {}
    for port in ports:
        shape = struct.unpack(f"{len(port.shape)}q", reply.read(8 * len(port.shape)))
        elements = bytearray(reply.read(math.prod(shape) * port.dtype.itemsize))
        try:
            arrays[port.name] = np.frombuffer(elements, port.dtype).reshape(shape)
        except ValueError as error:  # NumPy limits the sizes of an empty array too.
            raise Error(f"NumPy cannot hold the output {port.name!r} of the shape {shape}") from error
    return arrays


def _numbers(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)
