"""Writing the artifact: the linked library, and after it the description and the weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm_ops
from tvm_ops.codegen import program as steps
from tvm_ops.codegen import toolchain, weights
from tvm_ops.codegen.cuda.images import images_object
from tvm_ops.codegen.dump import Dump
from tvm_ops.codegen.library_source import library_source
from tvm_ops.codegen.program import Port, Program
from tvm_ops.runtime import artifact
from tvm_ops.runtime.weights import checksum
from tvm_ops.targets import Cpu, Gpu


def write(path: Path, programs: Mapping[Cpu, Program], metadata: Mapping[str, Any], name: str, dump: Dump) -> None:
    """The best target comes first. `name` is that of the library's header, if it has one."""
    layout = weights.lay_out(list(programs.values()))
    entry = library_source(programs, layout.offsets, name)
    dump.write("entry.c", lambda: entry)
    best = next(iter(programs))
    objects = [images_object(programs[best], best)] if isinstance(best, Gpu) else _objects(list(programs.values()))
    library = toolchain.link_model(entry, objects, best)
    description = _description(programs, layout, metadata)
    with path.open("w+b") as file:
        start = artifact.write_head(file, library, description, layout.size)
        for buffer in layout.stored:
            file.seek(start + layout.offsets[buffer])
            file.write(weights.bytes_of(buffer))
        file.truncate(start + layout.size)
        # The checksums take the place of text of their own length, so nothing moves.
        for target in description["targets"]:
            target["weights_checksum"] = checksum(file.fileno(), start, target["weights"])
        file.seek(0)
        artifact.write_head(file, library, description, layout.size)


def _objects(programs: list[Program]) -> list[bytes]:
    """What can be linked only once comes from the least target, whose code runs wherever another's does.

    That is the users' C, and any weak symbol, of which the linker takes the first.
    """
    kernels = [[launch.kernel.result() for launch in steps.launches(each.steps)] for each in reversed(programs)]
    support = [code for kernel in kernels[0] for code in kernel.support]
    return list(dict.fromkeys([*support, *(kernel.object_file for each in kernels for kernel in each)]))


def _description(
    programs: Mapping[Cpu, Program], layout: weights.Layout, metadata: Mapping[str, Any]
) -> dict[str, Any]:
    best = next(iter(programs.values()))
    return {
        "compiler": f"tvm-ops {tvm_ops.__version__}",
        "inputs": [*map(_port, best.inputs)],
        "outputs": [*map(_port, best.outputs)],
        "metadata": metadata,
        "targets": [*map(_target, programs, programs.values(), layout.spans)],
    }


def _target(target: Cpu, program: Program, spans: list[tuple[int, int]]) -> dict[str, Any]:
    return {
        "name": target.name,
        "architecture": target.architecture,
        "features": target.features,
        "weights": spans,
        "weights_checksum": "00000000",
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
    return {"name": port.name, "dtype": port.info.dtype, "shape": port.declared_shape}
