"""Building loop nests into object files: each distinct one once, in parallel, through the cache."""

import functools
import json
import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import tvm
from tvm import s_tir, tirx

from tvm_ops.codegen import c_kernel, cache
from tvm_ops.codegen.cpu import lower
from tvm_ops.codegen.cuda import lower as cuda
from tvm_ops.codegen.dump import Dump
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Var
from tvm_ops.schedules.cpu.c_call import CNest
from tvm_ops.schedules.cuda.kernel import GpuNest
from tvm_ops.schedules.problem import Nest
from tvm_ops.targets import Cpu


@dataclass(frozen=True)
class Kernel:
    """`void name(const int64_t *arguments, int64_t first_task, int64_t end_task, void *scratch, uint8_t *status)`

    The arguments are the operands' addresses and then the symbols' values. A check that fails sets the status to
    1 + its complaint's index.
    """

    name: str
    object_file: bytes
    complaints: list[str]
    symbols: list[Var]
    tasks: Dim
    work: Dim  # Roughly the cycles that all tasks take.
    scratch_bytes: Dim  # For each thread.
    support: tuple[bytes, ...] = ()  # Object files that it calls into, which other kernels may share.

    def needs(self, sizes: list[Dim]) -> list[Dim]:
        """The tasks, the work and the scratch bytes, for these values of the symbols."""
        given = dict(zip(self.symbols, sizes, strict=True))
        return [dims.replace(each, given) for each in (self.tasks, self.work, self.scratch_bytes)]


@dataclass(frozen=True, kw_only=True)
class GpuKernel(Kernel):
    """CUDA C, which is compiled with the program's other kernels. A task is a block, with shared memory as scratch."""

    source: str
    helpers: str
    threads: int


class KernelBuilder:
    """TVM releases the GIL while it works, so threads suffice and nothing is pickled."""

    def __init__(self, pool: ThreadPoolExecutor, dump: Dump) -> None:
        self._pool, self._dump = pool, dump
        self._started: dict[str, Future[Kernel]] = {}
        self._by_nest: dict[tuple[Nest, Cpu], Future[Kernel]] = {}

    @property
    def started(self) -> list[Future[Kernel]]:
        return list(self._started.values())

    def start(self, nest: Nest, target: Cpu) -> Future[Kernel]:
        if (nest, target) not in self._by_nest and isinstance(nest, GpuNest):
            self._by_nest[nest, target] = lowered = Future[Kernel]()
            lowered.set_result(self._lower_for_gpu(nest))
        if (nest, target) not in self._by_nest:
            text = c_kernel.kernel_text(nest) if isinstance(nest, CNest) else tvm.ir.save_json(nest.function)
            key = cache.digest(text, nest.description, repr(target))
            if key not in self._started:
                self._started[key] = self._pool.submit(self._load, nest, target, f"kernel_{key[:16]}")
            self._by_nest[nest, target] = self._started[key]
        return self._by_nest[nest, target]

    def _lower_for_gpu(self, nest: GpuNest) -> GpuKernel:
        lowered = cuda.lower(nest)
        name = f"kernel_{cache.digest(lowered.text, nest.helpers, str([nest.threads, lowered.shared_bytes]))[:16]}"
        source = f'extern "C" __global__ void __launch_bounds__({nest.threads}) {name}{lowered.text}'
        self._dump.write(f"kernels/{name}.cu", lambda: f"{nest.helpers}\n{source}")
        launch = (lowered.complaints, [*nest.symbols], nest.blocks, 0, lowered.shared_bytes)
        return GpuKernel(name, b"", *launch, source=source, helpers=nest.helpers, threads=nest.threads)

    def _load(self, nest: Nest, target: Cpu, name: str) -> Kernel:
        if isinstance(nest, CNest):
            support, own = c_kernel.users_object(nest.source, target), c_kernel.kernel_object(nest, name, target)
            return Kernel(name, own, ["its C function failed"], [*nest.symbols], 1, 1, c_kernel.KEEPS_STATE, (support,))
        build = functools.partial(self._build, nest, target, name)
        header, _, object_file = (build() if self._dump else cache.cached(name, build)).partition(b"\n")
        complaints, expressions = json.loads(header)
        symbols, *needs = tvm.ir.load_json(expressions)
        tasks, work, scratch_bytes = map(dims.simplify, needs)
        return Kernel(name, object_file, complaints, list(symbols), tasks, work, scratch_bytes)

    def _build(self, nest: Nest, target: Cpu, name: str) -> bytes:
        symbols, function = list(nest.symbols), nest.function
        function = tirx.PrimFunc([*function.params, *symbols], function.body, attrs=function.attrs)
        self._dump.write(f"kernels/{name}.1.computed.py", function.script)
        if nest.schedule is not None:
            # A reducer that uses its operand twice has also copied the names that are bound in it.
            schedule = s_tir.Schedule(s_tir.transform.ConvertSSA()(tvm.IRModule({"main": function})))
            nest.schedule(schedule)
            function = schedule.mod["main"]
        self._dump.write(f"kernels/{name}.2.scheduled.py", function.script)
        lowered = lower.lower(function, len(nest.operands), symbols, name, target)
        self._dump.write(f"kernels/{name}.3.lowered.py", lowered.module.script)
        module = lower.generate(lowered.module, target)
        self._dump.write(f"kernels/{name}.4.s", lambda: module.inspect_source("asm"))
        needs = map(dims.as_expr, (lowered.tasks, lowered.work, lowered.scratch_bytes))
        header = json.dumps([lowered.complaints, tvm.ir.save_json([symbols, *needs])])
        return header.encode() + b"\n" + _object_file(module)


def _object_file(module: tvm.runtime.Module) -> bytes:
    """Through a file in memory: LLVM ends the process if a write fails, as it does on a full disk."""
    with os.fdopen(os.memfd_create("kernel"), "rb") as file:
        module.write_to_file(f"/proc/self/fd/{file.fileno()}", fmt="o")
        return file.read()
