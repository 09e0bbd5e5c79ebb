"""The C that makes a kernel of a user's C function."""

from typing import Any

import numpy as np
from tvm import tirx

from tvm_ops.codegen import cache, toolchain
from tvm_ops.codegen.c_source import Function, string
from tvm_ops.errors import Error
from tvm_ops.ops.c_function import CSource
from tvm_ops.schedules.cpu.c_call import CNest
from tvm_ops.schedules.problem import Operand
from tvm_ops.targets import Cpu

KEEPS_STATE = -1  # The scratch size by which runtime/c/steps.h knows such a kernel.
_NAME = "KERNEL_NAME"  # A macro, since a kernel is named for the digest of its text.


def users_object(source: CSource, target: Cpu) -> bytes:
    """The user's file, with a table of its steps. The table is all that kernels see, so the steps may be static."""
    table = f"const tvm_ops_steps {_table(source)} = {{{', '.join(step or 'NULL' for step in source.steps)}}};"
    text = f'#include "tvm_ops_operator.h"\n#include "{source.main}"\n{table}\n'

    def build() -> bytes:
        try:
            return toolchain.compile_c(text, dict(source.files), target)
        except toolchain.ToolFailed as error:
            raise Error(f"cannot compile the operator's {source.main}:\n{error.output}") from None

    return cache.cached(f"{_table(source)} for {target!r}", build)


def kernel_object(nest: CNest, name: str, target: Cpu) -> bytes:
    return cache.cached(name, lambda: toolchain.compile_c(f"#define {_NAME} {name}\n{kernel_text(nest)}", {}, target))


def kernel_text(nest: CNest) -> str:
    """Describe the node to the user's function, and take the steps that are due."""
    code, table = Function({symbol: index for index, symbol in enumerate(nest.symbols)}), _table(nest.source)
    code.line(f"const int64_t *symbols = arguments + {len(nest.operands)};")
    sizes = [code.value(size) for operand in nest.operands for size in operand.shape]
    code.line(f"const int64_t sizes[] = {{{', '.join([*sizes, '0'])}}};")

    def describe(operand: Operand | None) -> str:
        if operand is None:
            return "{0}"
        index, info = nest.operands.index(operand), operand.info
        shape = f"sizes + {sum(each.info.rank for each in nest.operands[:index])}"
        fields = (string(info.dtype), info.rank, shape, code.value(info.size), int(operand.is_constant))
        return f"{{(void *)arguments[{index}], {', '.join(map(str, fields))}}}"

    lists = [
        ("tvm_ops_operand", [*map(describe, nest.inputs)]),
        ("tvm_ops_operand", [*map(describe, nest.written)]),
        ("tvm_ops_attribute", [_attribute(code, *item) for item in nest.attributes.items()]),
    ]
    fields = [*(str(len(items)) for _, items in lists), *(_array(kind, items) for kind, items in lists)]
    code.line(f"tvm_ops_node node = {{{', '.join(fields)}}};")
    code.line(f"*status = tvm_ops_take_steps(life, &{table}, &node, sizes, {len(sizes)});")
    head = f"void {_NAME}(const int64_t *arguments, int64_t first, int64_t end, void *life, uint8_t *status)"
    return f'#include "model.h"\n#include "steps.h"\nextern const tvm_ops_steps {table};\n{code.text(head)}\n'


def _table(source: CSource) -> str:
    return f"steps_{cache.digest(repr(source))}"


def _array(kind: str, items: list[str]) -> str:
    return f"(const {kind}[]){{{', '.join(items)}}}" if items else "NULL"


def _attribute(code: Function, name: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return f"{{{string(name)}, .text = {'NULL' if value is None else string(value)}}}"
    numbers = np.ravel(value)
    if numbers.dtype.kind not in "biuf":
        raise Error(f"its attribute {name!r} cannot be passed to C, which takes numbers or one string")
    ints = [code.value(int(each)) for each in numbers] if numbers.dtype.kind != "f" else []
    floats = [code.value(tirx.const(float(each), "float64")) for each in numbers]
    return f"{{{string(name)}, {numbers.size}, {_array('int64_t', ints)}, {_array('double', floats)}}}"
