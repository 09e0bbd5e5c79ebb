"""Computing constants while compiling, with the same kernels that would compute them at run time."""

from collections.abc import Mapping
from concurrent.futures import Future

import numpy as np
import onnx_ir as ir

from tvm_ops import targets
from tvm_ops.codegen import views
from tvm_ops.codegen.in_process import LoadedKernel
from tvm_ops.codegen.kernels import Kernel, KernelBuilder
from tvm_ops.codegen.program import Place, Weights
from tvm_ops.codegen.routine import Routines
from tvm_ops.errors import Error
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.graph import values
from tvm_ops.graph.calls import Call
from tvm_ops.graph.fuse import Group
from tvm_ops.graph.values import Array
from tvm_ops.schedules.problem import Nest, Operand, Preparation


class Evaluator:
    """Its kernels are built for this machine, whatever the model's target."""

    def __init__(self, builder: KernelBuilder) -> None:
        self._builder = builder
        self._define = Routines(targets.host())
        self._loaded: dict[str, LoadedKernel] = {}

    def fold(self, call: Call, output: ir.Value) -> Array:
        """One output of a call on constants."""
        info, group = values.info(output), Group((call,), (output,))
        if not info.size:
            return _empty(info)
        arrays = [_dense(values.constant(value)) for value in group.inputs]
        if views.is_view(call) and (view := views.view(call, output, values.info(call.tensors[0]))):
            strides = [step * info.itemsize for step in view.steps]
            # As plain bits, since NumPy's array interface cannot describe every narrow type.
            bits = arrays[0].ravel()[view.start :].view(f"uint{8 * info.itemsize}")
            return np.lib.stride_tricks.as_strided(bits, info.shape, strides, writeable=False).view(info.dtype)
        routine = self._define(group, [values.info(value) for value in (*group.inputs, output)])
        self._run_all(routine.nests, dict(zip(routine.parameters, [*arrays, result := _empty(info)])), call.label)
        return result

    def prepare(self, nest: Nest) -> Future[Kernel]:
        """Start building a kernel that will be needed later."""
        return self._builder.start(nest, targets.host())

    def precompute(self, nest: Nest, sources: Mapping[Operand, Place], label: str) -> Array:
        memory = {}
        for operand, place in sources.items():
            assert isinstance(place.buffer, Weights)
            memory[operand] = _dense(place.buffer.elements()).ravel()[place.info.start :]
        self._run_all([nest], memory, label)
        return memory[nest.written[0]]

    def _run_all(self, nests: list[Nest], memory: dict[Operand, Array], label: str) -> None:
        started = {nest: self.prepare(nest) for nest in nests if not isinstance(nest, Preparation)}
        for nest in nests:
            if isinstance(nest, Preparation):
                memory.update(zip(nest.written, map(_dense, nest.derive(memory[nest.operands[0]]))))
                continue
            memory |= {operand: _empty(operand.info) for operand in nest.written if operand not in memory}
            kernel = started[nest].result()
            if status := self._run(kernel, [memory[operand] for operand in nest.operands]):
                if not nest.retry:
                    raise Error(f"{label}: {kernel.complaints[status - 1]}")
                self._run_all(nest.retry, memory, label)

    def _run(self, kernel: Kernel, arrays: list[Array]) -> int:
        # Another thread may have loaded the same kernel by now.
        loaded = self._loaded.get(kernel.name) or self._loaded.setdefault(kernel.name, LoadedKernel(kernel))
        return loaded.run([array.ctypes.data for array in arrays], kernel.tasks, kernel.scratch_bytes)


def _empty(info: TensorInfo) -> Array:
    return np.zeros(info.shape, info.dtype)


def _dense(array: Array) -> Array:
    return np.require(array, requirements=("C", "A"))
