"""The entry point of a program for a GPU, against runtime/c/cuda/launch.h. It queues kernels and waits for none."""

from collections.abc import Mapping

from tvm_ops.codegen import program as steps
from tvm_ops.codegen.c_source import Function, array, c_type, initializer, string
from tvm_ops.codegen.cuda import images
from tvm_ops.codegen.entry import Entry
from tvm_ops.codegen.program import Launch, Place, Program, Weights
from tvm_ops.expr import dims
from tvm_ops.expr.requirements import Requirement
from tvm_ops.targets import Cpu, Gpu


class GpuEntry(Entry):
    def __init__(self, program: Program, weights: Mapping[Weights, int], name: str) -> None:
        super().__init__(program, weights, name)
        self._kernels = images.kernels_of(program)
        self._kernel_numbers = {kernel.name: number for number, kernel in enumerate(self._kernels)}
        self._weights_bytes = max((offset + buffer.nbytes for buffer, offset in weights.items()), default=0)

    def _declarations(self, target: Cpu) -> str:
        assert isinstance(target, Gpu)
        kernels = [
            f"{{{string(kernel.name)}, {number // images.BATCH}, {kernel.threads}, {kernel.scratch_bytes}}}"
            for number, kernel in enumerate(self._kernels)
        ]
        launches = [
            f"{{{self._kernel_numbers[kernel.name]}, {array('char *const', map(string, kernel.complaints))}}}"
            for kernel in (launch.kernel.result() for launch in self._launches)
        ]
        fields = {
            "capability": target.capability,
            "weights_bytes": self._weights_bytes,
            "is_replayable": int(all(isinstance(s, Launch | steps.Reserve | Requirement) for s in self._program.steps)),
            "image_count": dims.ceil_div(len(kernels), images.BATCH),
            "kernel_count": len(kernels),
            "kernels": array("tvm_ops_gpu_kernel", kernels),
            "launches": array("tvm_ops_gpu_launch", launches),
        }
        return f'#include "cuda/launch.h"\n\nconst tvm_ops_gpu_program tvm_ops_gpu = {initializer(fields)};'

    def _device(self) -> str:
        return "&tvm_ops_cuda"

    def _launch(self, code: Function, launch: Launch) -> None:
        assert not launch.retry, "a GPU kernel's status is not known until the call has ended"
        count = self._set_arguments(code, launch)
        blocks = code.value(launch.kernel.result().needs(launch.sizes)[0])
        code.line(f"if (tvm_ops_enqueue(context, {self._launch_numbers[id(launch)]}, a, {count}, {blocks})) return -1;")

    def _readable(self, code: Function, place: Place) -> str:
        info = place.info
        span = dims.simplify(dims.dot([size - 1 for size in info.shape], info.steps) + 1) if info.size else 0
        below = dims.simplify(sum(dims.minimum((size - 1) * step, 0) for size, step in zip(info.shape, info.steps)))
        first, count = (code.value(each) for each in (below, dims.simplify(span - 2 * below) if info.size else 0))
        start = f"{self._address(code, place)} + {first} * {info.itemsize}"
        copy = code.variable("char *", f"tvm_ops_fetch(context, {start}, {count} * {info.itemsize})")
        code.line(f"if (!{copy}) return -1;")
        return f"(const {c_type(info.dtype)} *){copy} - {first}"
