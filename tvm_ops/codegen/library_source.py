"""The C that makes a library of the programs, and the header that goes with it."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path

import tvm_ffi

from tvm_ops.codegen.c_source import array, initializer, string
from tvm_ops.codegen.cuda.entry import GpuEntry
from tvm_ops.codegen.entry import Entry
from tvm_ops.codegen.program import Port, Program, Weights
from tvm_ops.errors import Error
from tvm_ops.runtime import c
from tvm_ops.targets import Cpu, Gpu


def library_source(programs: Mapping[Cpu, Program], offsets: Mapping[Weights, int], name: str) -> str:
    """`tvm_ops_library` of runtime/c/model.h and, given a name, the function that the header declares."""
    best, names = next(iter(programs.values())), [f"program{number}" for number in range(len(programs))]
    ports = [*best.inputs, *best.outputs]
    contents = {
        "inputs": len(best.inputs),
        "outputs": len(best.outputs),
        "ports": "ports",
        "first_dims": array("size_t", [0, *itertools.accumulate(port.info.rank for port in ports)]),
        "programs": array("tvm_ops_program *const", [f"&{each}" for each in names]),
    }
    parts = [
        '#include "model.h"',
        *(
            (GpuEntry if isinstance(target, Gpu) else Entry)(program, offsets, each).source(target)
            for each, (target, program) in zip(names, programs.items())
        ),
        "static const tvm_ops_port ports[] = {\n" + "".join(f"{initializer(_port(port))},\n" for port in ports) + "};",
        f"const tvm_ops_contents tvm_ops_library = {initializer(contents)};",
    ]
    if name:
        parts.append(f"{_getter(name)} {{ return tvm_ops_get_model(); }}")
    return "\n\n".join(parts)


def name_of(library: Path) -> str:
    """What the header's identifiers start with. It comes from the file's name, never from the model."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", library.stem).strip("_")
    if not name[:1].isalpha() or name.lower().startswith("tvm_ops") or library.suffix == ".h":
        raise Error(
            f"cannot name a header and its C function after {library.name!r}; choose a name like model.so, which starts"
            " with a letter and not with tvm_ops"
        )
    return name


def header_source(program: Program, name: str) -> str:
    prefix = name.upper()
    lines = [
        "/* Written by tvm-ops. It holds tvm_ops.h, and then what belongs to this model. */",
        resources.files(c).joinpath("tvm_ops.h").read_text(),
        f"#ifndef {prefix}_TVM_OPS_H\n#define {prefix}_TVM_OPS_H\n",
        "/* This library's descriptor, whichever others are linked with it. */",
        f'#ifdef __cplusplus\nextern "C"\n#endif\n{_getter(name)};',
    ]
    for side, ports in (("INPUT", program.inputs), ("OUTPUT", program.outputs)):
        lines.append(f"\n#define {prefix}_{side}_COUNT {len(ports)}")
        for index, port in enumerate(ports):
            lines += [f"#define {prefix}_{side}_{index}_{fact} {value}" for fact, value in _facts(port)]
    return "\n".join([*lines, "\n#endif\n"])


def _getter(name: str) -> str:
    return f"TVM_OPS_API const tvm_ops_model *{name}_get_model(void)"


def _facts(port: Port) -> Iterator[tuple[str, object]]:
    yield from (("NAME", string(port.name)), ("DTYPE", string(port.info.dtype)), ("RANK", port.info.rank))
    if -1 not in (dims := _dims(port)):
        yield from (("ELEMENTS", math.prod(dims)), ("BYTES", math.prod(dims) * port.info.itemsize))


def _port(port: Port) -> dict[str, object]:
    dim_names = [string(size) if isinstance(size, str) else 0 for size in port.declared_shape]
    return {
        "size": "sizeof(tvm_ops_port)",
        "name": string(port.name),
        "dtype": string(port.info.dtype),
        "element_bytes": port.info.itemsize,
        "shape": f"{{{port.info.rank}, {array('int64_t', _dims(port))}}}",
        "dim_names": array("char *const", dim_names),
        "dlpack_code": int(tvm_ffi.dtype(port.info.dtype).type_code),
        "is_deferred": int(port.is_deferred),
    }


def _dims(port: Port) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in port.declared_shape]
