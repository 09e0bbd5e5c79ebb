"""The entry point: the program as C, against runtime/c/model.h."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
from tvm import ir

from tvm_ops.codegen import float_mode
from tvm_ops.codegen import program as steps
from tvm_ops.codegen.c_source import Function, array, c_type, initializer, string
from tvm_ops.codegen.program import Argument, Deliver, Launch, Place, Program, Read, Reserve, Step, Weights
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.walk import Var, variables
from tvm_ops.targets import Cpu


class Entry:
    """A `tvm_ops_program` of that name. `weights` has each buffer's offset."""

    def __init__(self, program: Program, weights: Mapping[Weights, int], name: str) -> None:
        self._program, self._name = program, name
        self._symbols: dict[Var, int] = {}
        self._launches = list(steps.launches(program.steps))
        self._launch_numbers = {id(launch): number for number, launch in enumerate(self._launches)}
        self._addresses: dict[steps.Buffer, str] = {buffer: f"weights + {offset}" for buffer, offset in weights.items()}
        cells = dict.fromkeys(step.cell for step in steps.all_steps(program.steps) if isinstance(step, steps.Resize))
        self._cells = {cell: f"cell{number}" for number, cell in enumerate(cells)}
        self._addresses |= {cell: f"{name}.data" for cell, name in self._cells.items()}
        self._arenas = len(cells)
        self._first_dims = [0, *itertools.accumulate(port.info.rank for port in (*program.inputs, *program.outputs))]

    def source(self, target: Cpu) -> str:
        name, prepare, run = self._name, self._prepare(), self._run()
        fields = {
            "target": string(target.name),
            "features": array("char *const", map(string, target.features)),
            "symbols": len(self._symbols),
            "arenas": self._arenas,
            "launches": len(self._launches),
            "kernels": f"{name}_kernels",
            "prepare": f"{name}_prepare",
            "run": f"{name}_run",
            "device": self._device(),
        }
        return "\n\n".join(
            [
                self._declarations(target),
                prepare,
                run,
                f"static const tvm_ops_kernel_info {name}_kernels[] = {{\n{''.join(map(_info, self._launches))}}};",
                f"static const tvm_ops_program {name} = {initializer(fields)};",
            ]
        )

    def _declarations(self, target: Cpu) -> str:
        kernels = dict.fromkeys(launch.kernel.result().name for launch in self._launches)
        return "\n".join(f"tvm_ops_kernel {kernel};" for kernel in kernels)

    def _device(self) -> str:
        return "0"

    def _prepare(self) -> str:
        """Bind the symbols to the inputs' dimensions, check these, and find the outputs'."""
        code, inputs = Function(self._symbols), self._program.inputs
        given = [(port, axis, size) for port in inputs for axis, size in enumerate(port.info.shape)]
        sources: dict[Var, str] = {}
        for index, (port, axis, size) in enumerate(given):
            if isinstance(size, ir.Var) and size not in sources:
                sources[size] = f", as axis {axis} of {port.name!r} has"
                code.assign(size, f"dims[{index}]")
                continue
            wanted = code.value(size)
            with code.block(f"if (dims[{index}] != {wanted})"):
                message = f"the input '%s' has the size %ld along axis {axis}, and must have %ld%s"
                _fail(
                    code,
                    message,
                    string(port.name),
                    f"dims[{index}]",
                    f"(int64_t){wanted}",
                    string(sources.get(size, "")),
                )
        for requirement in self._program.requirements:
            _check(code, requirement)
        for output, port in enumerate(self._program.outputs):
            self._set_shape(code, output, [-1] * port.info.rank if port.is_deferred else port.info.shape)
        code.line("return 0;")
        return code.text(f"static int {self._name}_prepare(tvm_ops_context *context, int64_t *dims, int64_t *symbols)")

    def _set_shape(self, code: Function, output: int, shape: dims.Shape | list[int]) -> None:
        for index, size in enumerate(shape, self._first_dims[len(self._program.inputs) + output]):
            code.line(f"dims[{index}] = {code.value(size)};")

    def _run(self) -> str:
        code = Function(self._symbols)
        longest = max((len(launch.places) + len(launch.sizes) for launch in self._launches), default=1)
        code.line(f"int64_t a[{longest}], status;")
        for arena, name in enumerate(self._cells.values()):
            code.line(f"tvm_ops_cell {name} = {{.arena = {arena}}};")
        self._steps(code, self._program.steps)
        code.line("return 0;")
        parameters = "tvm_ops_context *context, int64_t *dims, int64_t *symbols, char **tensors, const char *weights"
        return code.text(f"static int {self._name}_run({parameters})")

    def _steps(self, code: Function, block: list[Step]) -> None:
        for step in block:
            self._step(code, step)

    def _step(self, code: Function, step: Step) -> None:
        match step:
            case Launch():
                self._launch(code, step)
            case Requirement():
                _check(code, step)
            case Reserve():
                self._reserve(code, step)
            case Read():
                self._read(code, step)
            case steps.Resize():
                arguments = f"&{self._cells[step.cell]}, {code.value(step.nbytes)}, {int(step.keeps)}"
                code.line(f"if (tvm_ops_resize(context, {arguments})) return -1;")
            case steps.Swap():
                code.line(f"swap_cells(&{self._cells[step.a]}, &{self._cells[step.b]});")
            case steps.Assign():
                sizes = [code.variable("int64_t", code.value(size)) for size in step.sizes]
                for symbol, size in zip(step.symbols, sizes, strict=True):
                    code.assign(symbol, size)
            case steps.Branch():
                for head, block in ((f"if ({code.value(step.condition)})", step.then), ("else", step.otherwise)):
                    with code.block(head):
                        self._steps(code, block)
            case steps.Repeat():
                # Inside the block, so that whatever is computed from the loop's symbols is computed anew each time.
                with code.block("for (;;)"):
                    code.line(f"if (!{code.value(step.condition)}) break;")
                    self._steps(code, step.body)
            case Deliver():
                self._set_shape(code, step.output, step.place.info.shape)
                code.line(f"tvm_ops_deliver(context, {step.output}, {self._address(code, step.place)});")

    def _address(self, code: Function, place: Place) -> str:
        buffer, offset = place.buffer, place.info.offset
        base = f"tensors[{buffer.index}]" if isinstance(buffer, Argument) else self._addresses[buffer]
        return base if dims.is_constant(offset, 0) else f"{base} + {code.value(offset)}"

    def _set_arguments(self, code: Function, launch: Launch) -> int:
        words = [
            *(f"(int64_t)({self._address(code, place)})" for place in launch.places),
            *map(code.value, launch.sizes),
        ]
        code.line(" ".join(f"a[{index}] = {word};" for index, word in enumerate(words)))
        return len(words)

    def _launch(self, code: Function, launch: Launch) -> None:
        kernel = launch.kernel.result()
        self._set_arguments(code, launch)
        needs = ", ".join(map(code.value, kernel.needs(launch.sizes)))
        if flushes := float_mode.flushes(launch.origin.group):
            code.line("switch_float_mode(FLUSHING_MODE);")
        code.line(f"status = tvm_ops_launch(context, {self._launch_numbers[id(launch)]}, {kernel.name}, a, {needs});")
        if flushes:
            code.line("switch_float_mode(STANDARD_MODE);")
        with code.block("if (status)"):
            for status, complaint in enumerate(() if launch.retry else kernel.complaints, 1):
                with code.block(f"if (status == {status})"):
                    _fail(code, "%s", string(f"{launch.label}: {complaint}"))
            code.line("if (status < 0) return -1;")
            for other in launch.retry:
                self._launch(code, other)

    def _reserve(self, code: Function, step: Reserve) -> None:
        offsets = ["0"]
        for slot in step.slots:
            sizes = [buffer.nbytes for buffer in slot]
            known = max((size for size in sizes if isinstance(size, int)), default=0)
            open_sizes = dict.fromkeys(code.value(size) for size in sizes if not isinstance(size, int))
            largest = functools.reduce(
                lambda a, b: code.variable("int64_t", f"{a} > {b} ? {a} : {b}"), open_sizes, str(known)
            )
            offsets.append(code.variable("int64_t", f"next_slot({offsets[-1]}, {largest})"))
        base = code.variable("char *", f"tvm_ops_reserve(context, {self._arenas}, {offsets[-1]})")
        code.line(f"if (!{base}) return -1;")
        # Centered, so that the halves that two threads write stay on their sides as tensors of other sizes follow.
        for slot, start, end in zip(step.slots, offsets, offsets[1:]):
            for buffer in slot:
                offset = code.variable("int64_t", f"({start} + {end} - {code.value(buffer.nbytes)}) / 2 & -CACHE_LINE")
                self._addresses[buffer] = f"{base} + {offset}"
        self._arenas += 1

    def _readable(self, code: Function, place: Place) -> str:
        """An address at which the entry point itself can read the elements."""
        return self._address(code, place)

    def _read(self, code: Function, step: Read) -> None:
        info = step.place.info
        elements = f"((const {c_type(info.dtype)} *)({self._readable(code, step.place)}))"
        for symbol, index in zip(step.symbols, np.ndindex(*info.shape)):
            element = f"{elements}[{code.value(dims.simplify(dims.dot(index, info.steps)))}]"
            code.assign(symbol, f"bits_of_float({element})" if dtypes.is_float(info.dtype) else element)


def _check(code: Function, requirement: Requirement) -> None:
    if dims.decide(requirement.condition):
        return
    symbols = variables(requirement.condition)
    shown = [text for symbol in symbols for text in (string(symbol.name), code.symbol(symbol))]
    where = ", where " * bool(symbols) + " and ".join(["%s is %ld"] * len(symbols))
    with code.block(f"if (!{code.value(requirement.condition)})"):
        _fail(code, f"%s{where}", string(requirement.complaint), *shown)


def _fail(code: Function, pattern: str, *arguments: str) -> None:
    """The model's own text goes in the arguments, never in the pattern."""
    code.line(f'return tvm_ops_fail(context, "{pattern}", {", ".join(arguments)});')


def _info(launch: Launch) -> str:
    texts = map(string, (launch.kernel.result().name, launch.label, launch.implementation))
    return f"  {{sizeof(tvm_ops_kernel_info), {', '.join(texts)}}},\n"
