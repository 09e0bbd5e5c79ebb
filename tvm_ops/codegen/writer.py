"""Writing the artifact: the linked library, and after it the description and the weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tvm import ir

import tvm_ops
from tvm_ops.codegen import program as steps
from tvm_ops.codegen import toolchain
from tvm_ops.codegen.dump import Dump
from tvm_ops.codegen.entry import entry_source
from tvm_ops.codegen.program import Port, Program, Weights
from tvm_ops.runtime import artifact
from tvm_ops.targets import Cpu


def write(path: Path, program: Program, target: Cpu, metadata: Mapping[str, Any], dump: Dump) -> None:
    offsets, size = _lay_out(program)
    entry = entry_source(program, offsets, target)
    dump.write("entry.c", lambda: entry)
    kernels = [launch.kernel.result() for launch in steps.launches(program.steps)]
    objects = {code: None for kernel in kernels for code in (kernel.object_file, *kernel.support)}
    library = toolchain.link_model(entry, list(objects), target)
    with path.open("wb") as file:
        start = artifact.write_head(file, library, _description(program, target, metadata), size)
        for weights, offset in offsets.items():
            file.seek(start + offset)
            file.write(np.ascontiguousarray(weights.elements()).reshape(-1).view(np.uint8).data)
        file.truncate(start + size)


def _lay_out(program: Program) -> tuple[dict[Weights, int], int]:
    """Each buffer's offset, and the total. They lie in the order of use, so a prefetch past one meets the next."""
    first_tries = [place.buffer for step in program.steps if isinstance(step, steps.Launch) for place in step.places]
    used = dict.fromkeys([*first_tries, *(buffer for step in program.steps for buffer in steps.buffers_of(step))])
    offsets, size = {}, 0
    for buffer in used:
        if isinstance(buffer, Weights):
            offsets[buffer], size = size, artifact.aligned(size + buffer.nbytes)
    return offsets, size


def _description(program: Program, target: Cpu, metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "compiler": f"tvm-ops {tvm_ops.__version__}",
        "target": {"name": target.name, "architecture": target.architecture, "features": target.features},
        "inputs": [*map(_port, program.inputs)],
        "outputs": [*map(_port, program.outputs)],
        "metadata": metadata,
        "kernels": [
            {
                "name": each.kernel.result().name,
                "node": each.label,
                "implementation": each.implementation,
                "reason": each.reason,
            }
            for each in steps.launches(program.steps)
        ],
    }


def _port(port: Port) -> dict[str, Any]:
    """A dimension is its size, the name of an open one, or None if it is computed."""
    shape = [
        size if isinstance(size, int) else size.name if isinstance(size, ir.Var) and not port.is_deferred else None
        for size in port.info.shape
    ]
    return {"name": port.name, "dtype": port.info.dtype, "shape": shape}
