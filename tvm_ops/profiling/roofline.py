"""The machine's limits, measured with the register tile that the kernels use, on operands that cost it nothing."""

import mmap
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tvm_ops.codegen.dump import Dump
from tvm_ops.codegen.in_process import LoadedKernel
from tvm_ops.codegen.kernels import KernelBuilder
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import compute
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, keep_in_registers, loops_of
from tvm_ops.schedules.cpu.tile import Tile, multiply, register_tiles, schedule_multiply
from tvm_ops.schedules.problem import Operand, Problem
from tvm_ops.schedules.steps import step_of
from tvm_ops.targets import Cpu

_WORD_BYTES = 4
_STEPS_IN_L1 = 32
_STREAMED_VECTORS = 8
_SMALLEST_SET, _LARGEST_SET, _SET_FACTOR = 24 << 10, 1 << 30, 4
# A trial is long enough to hide the start of its threads, and short enough to fall between other processes' turns.
_TRIALS, _OPERATIONS_PER_TRIAL, _BYTES_PER_TRIAL = 9, 1 << 29, 1 << 28


@dataclass(frozen=True)
class Roofline:
    """Rates a second, of all threads together."""

    float_operations: float
    byte_operations: float
    bandwidths: dict[int, float]  # Of reading, by the bytes of the working set, ascending.

    def bandwidth(self, working_set: int) -> float:
        """That of the largest measured set that is no larger, so that the roof errs on the high side."""
        return self.bandwidths[max((n for n in self.bandwidths if n <= working_set), default=min(self.bandwidths))]


def measure(cpu: Cpu, threads: int, footprint: int) -> Roofline:
    """Bandwidth is measured over `footprint` bytes, and over ever fewer until each thread's share fits in L1."""
    step, stream = step_of(cpu), _Probe(cpu, Tile(1, _STREAMED_VECTORS, cpu.lanes), "float32", 4)
    floats = _Probe(cpu, _fastest_tile(cpu), "float32", 4)
    words = _Probe(
        cpu, _fastest_tile(replace(cpu, registers=cpu.registers - step.spare_registers)), "int32", step.unroll
    )
    sizes = [min(max(footprint, _SMALLEST_SET * threads), _LARGEST_SET)]
    while sizes[-1] > _SMALLEST_SET * threads:
        sizes.append(sizes[-1] // _SET_FACTOR)
    bandwidths = {size: stream.bandwidth(threads, size) for size in reversed(sizes)}
    return Roofline(floats.peak(threads), step.depth * words.peak(threads), bandwidths)


def _fastest_tile(cpu: Cpu) -> Tile:
    size = 840 * cpu.lanes  # Every tile divides it.
    return min(register_tiles(cpu, size, size), key=lambda tile: tile.cycles(size, size, size))


class _Probe:
    """A tile that makes a number of passes over a number of steps, each of which reads its own row of vectors."""

    def __init__(self, cpu: Cpu, tile: Tile, dtype: str, unroll: int) -> None:
        self._tile = tile
        passes, turns = dims.size_symbol("passes"), dims.size_symbol("turns")
        left, sums = (Operand(TensorInfo(shape, dtype)) for shape in [(tile.rows, _STEPS_IN_L1), tile.shape])
        right = Operand(TensorInfo((turns, _STEPS_IN_L1, tile.columns), dtype))

        def factors(_: Sequence[Dim], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            return left(row, k[2]), right(k[1], k[2], column)

        def schedule(sch: Schedule) -> None:
            task, *loops = loops_of(sch, OUTPUT)
            keep_in_registers(sch, loops)
            schedule_multiply(sch, "sums", task, unroll)

        totals = multiply("sums", [1], tile, [passes, turns, _STEPS_IN_L1], factors)
        problem = Problem(cpu, "", [], {}, [], [left, right, sums], {passes: passes, turns: turns})
        problem.add(compute(totals.shape, lambda *i: sums.store(i[1:], totals(*i)), OUTPUT), schedule, (tile, unroll))
        (nest,) = problem.nests
        with ThreadPoolExecutor(1) as pool:
            self._kernel = LoadedKernel(KernelBuilder(pool, Dump()).start(nest, cpu).result())
        self._order = [[left, right, sums].index(each) for each in nest.operands]
        self._order += [3 if symbol.same_as(passes) else 4 for symbol in nest.symbols]

    @property
    def _turn_bytes(self) -> int:
        return _STEPS_IN_L1 * self._tile.columns * _WORD_BYTES

    def peak(self, threads: int) -> float:
        """A multiplication of two words and its addition count as two operations."""
        operations = 2 * self._tile.rows * self._tile.columns * _STEPS_IN_L1
        passes = _OPERATIONS_PER_TRIAL // operations
        return threads * passes * operations / _least_seconds([self._bound(passes, 1) for _ in range(threads)])

    def bandwidth(self, threads: int, working_set: int) -> float:
        turns = max(1, working_set // threads // self._turn_bytes)
        passes = max(1, _BYTES_PER_TRIAL // working_set)
        seconds = _least_seconds([self._bound(passes, turns) for _ in range(threads)])
        return threads * passes * turns * self._turn_bytes / seconds

    def _bound(self, passes: int, turns: int) -> Callable[[], None]:
        """A call on memory of its own."""
        sizes = [self._tile.rows * _STEPS_IN_L1 * _WORD_BYTES, turns * self._turn_bytes, self._turn_bytes]
        buffers = [*map(_ones, sizes)]

        def call() -> None:
            words = [*(buffer.ctypes.data for buffer in buffers), passes, turns]
            self._kernel.run([words[position] for position in self._order], tasks=1)

        return call


def _ones(nbytes: int) -> np.typing.NDArray[np.float32]:
    """Aligned, and in huge pages as weights are."""
    memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, np.float32)
    array[:] = 1
    return array


def _least_seconds(calls: list[Callable[[], None]]) -> float:
    """Run the calls side by side. A trial lasts from the first one's start to the last one's end."""
    barrier = threading.Barrier(len(calls))

    def trials(call: Callable[[], None]) -> list[tuple[float, float]]:
        spans = []
        for _ in range(_TRIALS):
            barrier.wait()
            start = time.perf_counter()
            call()
            spans.append((start, time.perf_counter()))
        return spans

    with ThreadPoolExecutor(len(calls)) as pool:
        starts, ends = np.array([*pool.map(trials, calls)]).transpose(2, 0, 1)
    return float((ends.max(0) - starts.min(0)).min())
