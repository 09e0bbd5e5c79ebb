"""Entry points that can put each buffer between guard pages, so that an access out of bounds crashes the test.

That is each input, output, block of weights, temporary and loop-carried value, and each thread's scratch. Inputs and
weights cannot be written, and the rest starts out as NaN. The kernels are the usual ones.
"""

import contextlib
import os
from pathlib import Path
from unittest import mock

from tvm_ops.codegen import library_source
from tvm_ops.codegen import program as steps
from tvm_ops.codegen.entry import Entry

# A buffer rarely fills whole pages, so a call can guard only one of its sides to the byte. None guards nothing.
SIDES = (None, "start", "end")


def compiling():
    return mock.patch.object(library_source, "Entry", _GuardedEntry)


def at(side):
    """Calls within this guard that side, under qemu too."""
    return mock.patch.dict(os.environ, TVM_OPS_TEST_GUARD=side) if side else contextlib.nullcontext()


class _GuardedEntry(Entry):
    def source(self, target):
        return Path(__file__).with_name("guards.h").read_text() + super().source(target)

    def _steps(self, code, block):
        if block is not self._program.steps:
            return super()._steps(code, block)
        self._first_cell, self._arenas = self._arenas, self._arenas + len(self._cells)
        code.line(f"int64_t cell_sizes[{len(self._cells) + 1}] = {{0}};")
        for buffer in dict.fromkeys(each for step in steps.all_steps(block) for each in steps.buffers_of(step)):
            if isinstance(buffer, steps.Weights):
                self._addresses[buffer] = self._guarded(code, self._addresses[buffer], buffer.nbytes, is_given=True)
        ports, inputs = [*self._program.inputs, *self._program.outputs], len(self._program.inputs)
        sizes = [0 if port.is_deferred else port.info.nbytes for port in ports]
        stand_ins = [self._guarded(code, f"tensors[{at}]", size, at < inputs) for at, size in enumerate(sizes)]
        code.line(f"char **callers = tensors, *stand_ins[] = {{{', '.join(stand_ins)}}}; tensors = stand_ins;")
        super()._steps(code, block)
        for index, port in enumerate(self._program.outputs, inputs):
            if not port.is_deferred:
                code.line(f"hand_back(callers[{index}], stand_ins[{index}], {code.value(sizes[index])});")
        return None

    def _step(self, code, step):
        if isinstance(step, steps.Resize):
            arguments = f"&{self._cells[step.cell]}, {code.value(step.nbytes)}, {int(step.keeps)}, {self._first_cell}"
            code.line(f"if (guarded_resize(context, {arguments}, cell_sizes)) return -1;")
        else:
            super()._step(code, step)

    def _reserve(self, code, step):
        super()._reserve(code, step)
        for buffer in (each for slot in step.slots for each in slot):
            self._addresses[buffer] = self._guarded(code, self._addresses[buffer], buffer.nbytes, is_given=False)

    def _guarded(self, code, usual, size, is_given):
        self._arenas += 1
        return code.variable(
            "char *", f"guarded(context, {self._arenas - 1}, {usual}, {code.value(size)}, {is_given:d})"
        )
