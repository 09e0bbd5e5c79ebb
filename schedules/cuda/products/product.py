"""The kernel of a matrix product. MatMul and convolution differ only in how they address its operands."""

import abc
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import guarded
from tvm_ops.ops.sequential import bind, loop, when
from tvm_ops.schedules.cpu.product import Sizes
from tvm_ops.schedules.cuda.elementwise import materialize
from tvm_ops.schedules.cuda.kernel import GpuImplementation, barrier, each_thread, gpu_of, run
from tvm_ops.schedules.cuda.products.block import Layout, Matrix, Tile, blocks, commit, registers, wait
from tvm_ops.schedules.cuda.products.multiply import ARITHMETIC, Sums, precision_of, sums_layout
from tvm_ops.schedules.problem import Operand, Problem
from tvm_ops.schedules.sizes import named

_TILES = [(128, 128), (128, 64), (64, 128), (64, 64), (128, 32), (32, 64), (32, 32), (16, 64)]
_LINE_BYTES = (64, 128)
_SPLITS = (1, 2, 4, 8, 16)
_STAGES = 3

# Round figures for the cost model. They rank candidates, and have not been fitted to measurements.
_L2_BYTES_PER_CYCLE = 32  # For each multiprocessor.
_MEMORY_LATENCY = 600
_LAUNCH_CYCLES = 4000


@dataclass(frozen=True)
class Factors:
    left: Callable[[Dim], Matrix]  # A batch's matrix, with a line for each row.
    right: Callable[[Dim], Matrix]
    by_column: bool  # Whether the right one has a line for each column, or for each step of the depth.
    finish: Callable[..., Expr]  # (batch, row, column, sum)


@dataclass(frozen=True)
class Product(GpuImplementation):
    """A block computes a tile of the result. While it multiplies one slice of the depth, the next ones are copied.

    With `splits`, several blocks share the depth, and a second kernel adds their sums in a fixed order.
    """

    precision: str
    rows: int
    columns: int
    depth: int
    splits: int

    @classmethod
    @abc.abstractmethod
    def sizes(cls, problem: Problem) -> Sizes: ...

    @abc.abstractmethod
    def factors(self, problem: Problem) -> Factors: ...

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        precision, sizes = precision_of(problem), cls.sizes(problem)
        # An open product may be large, and splitting it would then multiply its memory traffic for nothing.
        depth = sizes.estimates()[-1] if dims.is_static(sizes.batch, sizes.rows, sizes.columns) else 0
        for tile, line_bytes, splits in itertools.product(_TILES, _LINE_BYTES, _SPLITS):
            each = cls(precision, *tile, line_bytes // dtypes.itemsize(ARITHMETIC[precision].dtype), splits)
            if each._shared_bytes() <= gpu_of(problem).shared_bytes and (splits == 1 or splits * each.depth < depth):
                yield each

    @property
    def dtype(self) -> str:
        return ARITHMETIC[self.precision].dtype

    @property
    def threads(self) -> int:
        return 256 if self.rows * self.columns > 64 * 64 else 128

    def _slices(self, by_column: bool) -> tuple[Layout, Layout]:
        right = (self.columns, self.depth) if by_column else (self.depth, self.columns)
        return Layout(self.rows, self.depth, self.dtype), Layout(*right, self.dtype)

    def _shared_bytes(self) -> int:
        """The sums reuse the memory of the slices."""
        stage = max(left.nbytes + right.nbytes for left, right in map(self._slices, (False, True)))
        return max(_STAGES * stage, sums_layout(self.rows, self.columns).nbytes)

    def cost(self, problem: Problem) -> float:
        """Modelled cycles of the busiest multiprocessor."""
        batch, rows, columns, depth = self.sizes(problem).estimates()
        gpu = gpu_of(problem)
        count = batch * self.splits * math.ceil(rows / self.rows) * math.ceil(columns / self.columns)
        waves, steps = math.ceil(count / gpu.multiprocessors), math.ceil(depth / self.depth / self.splits)
        multiplying = self.rows * self.columns * self.depth / ARITHMETIC[self.precision].rate
        loading = (self.rows + self.columns) * self.depth * dtypes.itemsize(self.dtype) / _L2_BYTES_PER_CYCLE
        storing = 4 * self.rows * self.columns / _L2_BYTES_PER_CYCLE
        busy = waves * (steps * (max(multiplying, loading) + min(multiplying, loading) / 4) + storing)
        # Blocks that fit on a multiprocessor together wait for memory together.
        resident = max(1, min(4, gpu.shared_bytes // self._shared_bytes()))
        waiting = math.ceil(waves / resident) * steps * _MEMORY_LATENCY / (_STAGES - 1)
        summing = _LAUNCH_CYCLES + waves * storing if self.splits > 1 else 0
        return max(busy, waiting) + summing

    def emit(self, problem: Problem) -> None:
        sizes, factors = self.sizes(problem), self.factors(problem)
        if self.splits == 1:
            self._multiply(problem, factors, problem.result.destination, lambda _, *element: factors.finish(*element))
            return
        shape = [sizes.batch, sizes.rows, sizes.columns]
        parts = problem.temporary([self.splits, *shape], "float32")
        self._multiply(problem, factors, parts, lambda *element: parts.store(element[:-1], element[-1]))
        self._add_parts(problem, parts, shape, factors.finish)

    def _multiply(self, problem: Problem, factors: Factors, output: Operand, finish: Callable[..., Expr]) -> None:
        sizes = self.sizes(problem)
        tiles = dims.ceil_div(sizes.rows, self.rows), dims.ceil_div(sizes.columns, self.columns)
        steps = named(dims.ceil_div(dims.product(sizes.depth), self.depth * self.splits))
        with blocks(problem, self, [self.splits, sizes.batch, *tiles], self.threads, output) as block:
            split, batch, down, across = block.indices
            top, left = down * self.rows, across * self.columns
            slices = [Tile.allocate(layout, _STAGES) for layout in self._slices(factors.by_column)]
            sums = Sums.zeros(block, self.precision, self.rows, self.columns, factors.by_column)
            # One loop both fills and drains the pipeline, so the kernel holds the copying code once.
            with loop(steps + _STAGES - 1) as turn:
                wait(_STAGES - 2)
                barrier()
                with when(turn < steps):
                    a, b = (each.at(turn % _STAGES) for each in slices)
                    k = bind((split * steps + turn) * self.depth)
                    block.fetch(a, factors.left(batch), top, k)
                    block.fetch(b, factors.right(batch), *((left, k) if factors.by_column else (k, left)))
                commit()
                with when(turn >= _STAGES - 1):
                    sums.add_product(*(each.at((turn + 1) % _STAGES) for each in slices))
            wait(0)
            barrier()
            # Through shared memory, where each element's place is known and a warp can write whole lines.
            sums.store(result := Tile.allocate(sums_layout(self.rows, self.columns), overlays=True))
            barrier()
            block.write(result, [top, left], [sizes.rows, sizes.columns], partial(finish, split, batch))

    def _add_parts(self, problem: Problem, parts: Operand, shape: Sequence[Dim], finish: Callable[..., Expr]) -> None:
        with each_thread(problem, self, shape) as place:
            total = registers(1)
            with loop(self.splits) as split:
                total[0] += parts(split, *place)
            run(finish(*place, total[0]))

    def packed(self, problem: Problem, shape: Sequence[Dim], weight: Callable[..., Expr]) -> Callable[..., Matrix]:
        """Constant matrices, by (*matrix, column, depth), converted and with aligned lines when compiling."""
        *stack, columns, depth = shape
        length = dims.ceil_div(depth, self.depth) * self.depth
        weights = materialize(
            problem, [*stack, columns, length], lambda *i: guarded([i[-1] < depth], weight(*i), 0), self.dtype
        )
        return lambda *matrix: Matrix(weights, columns, length, lambda n, k: ([*matrix, n, k], ()), True)
