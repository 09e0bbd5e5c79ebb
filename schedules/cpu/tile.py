"""The register tile: the one inner loop of matmul, convolution, Winograd and attention."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import tvm_ffi
from tvm import ir

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import TENSOR_LOAD
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Tensor, dtype_of, find_all, identity
from tvm_ops.ops.build import compute, guarded
from tvm_ops.ops.reducers import SUM, Reducer, over
from tvm_ops.schedules import markers
from tvm_ops.schedules.cpu.dot import dot
from tvm_ops.schedules.cpu.elementwise import materialize
from tvm_ops.schedules.cpu.loops import Loop, Schedule, accumulate, below
from tvm_ops.schedules.problem import Operand, Problem
from tvm_ops.targets import Cpu

# What a core does in a cycle, on every CPU that has fused multiply-adds.
FMAS_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
FMA_LATENCY = 4
DRAM_BYTES_PER_CYCLE = 5
# Each row needs a pointer, and x86 has 16 general registers.
_MOST_ROWS = 8
_MOST_VECTORS = 8
# Where multiplying and adding are two instructions, LLVM keeps this many registers between them.
_PRODUCTS_IN_FLIGHT = 4


@dataclass(frozen=True)
class Tile:
    """A block of sums in registers. Each step multiplies one row of `vectors` by a broadcast scalar for each row."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.rows, self.vectors, self.lanes

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """The modelled time of a whole product, with what is wasted in the last tiles."""
        sums, loads = self.rows * self.vectors, self.rows + self.vectors
        # Loads that don't bound the loop still take issue slots, and the vectors come from L2.
        step = max(sums / FMAS_PER_CYCLE, loads / LOADS_PER_CYCLE, FMA_LATENCY) + 0.06 * loads + 0.03 * self.vectors
        return math.ceil(rows / self.rows) * math.ceil(columns / self.columns) * (depth * step + sums + 15)


def register_tiles(cpu: Cpu, rows: Dim, columns: Dim) -> Iterator[Tile]:
    """The tiles whose sums, one row of vectors and scalars fit in registers, and that the product can fill."""
    most_rows = min(_MOST_ROWS, rows) if isinstance(rows, int) else _MOST_ROWS
    lanes, most_vectors = cpu.lanes, _MOST_VECTORS
    if isinstance(columns, int):
        lanes = min(lanes, 1 << (columns - 1).bit_length())
        most_vectors = min(most_vectors, math.ceil(columns / lanes))
    for height in range(1, most_rows + 1):
        for vectors in range(1, most_vectors + 1):
            # A broadcast is used up at once. A register whose lanes serve the next steps too is held for each row.
            scalars = height if cpu.multiplies_by_element else 1
            products = 0 if cpu.has_fma else _PRODUCTS_IN_FLIGHT
            if (height + 1) * vectors + scalars + products <= cpu.registers:
                yield Tile(height, vectors, lanes)


def multiply(
    name: str,
    outer: Sequence[Dim],
    tile: Tile,
    depth: Sequence[Dim],
    factors: Callable[..., tuple[Expr, Expr]],
    times: Callable[[Expr, Expr], Expr] | None = None,
    summing: Callable[[Sequence[Expr], Expr], Reducer] = lambda *_: SUM,
) -> Tensor:
    """A tile for each index of `outer`.

    `factors(outer indices, row, column, depth indices)` gives the scalar, which must not depend on the column, and
    the vector's element, which must not depend on the row. They are floats, or the words of `dot` or of
    another `times`. `summing(outer indices, column)` may give a sum that does not start at 0.
    """

    def element(*indices: Expr) -> Expr:
        *place, row, vector, lane = indices
        column = vector * tile.lanes + lane
        return over(summing(place, column), depth, lambda *k: (times or _times)(*factors(place, row, column, k)))

    return compute([*outer, *tile.shape], element, name)


def _times(left: Expr, right: Expr) -> Expr:
    return dot(left, right) if dtype_of(left) == "int32" else left * right


def schedule_multiply(sch: Schedule, name: str, at: Loop, unroll: int = 4) -> None:
    accumulate(sch, name, at, tile_rank=3, unroll=unroll)


@dataclass(frozen=True)
class Visit:
    """One of the `count` tiles that read the same weights in a row: a panel, or one of its `slabs` along the depth."""

    index: Dim
    count: Dim
    slabs: int = 1


class Packed(Protocol):
    """What a tile reads its vectors from."""

    def at(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim) -> Expr: ...

    def streamed(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim, visit: Visit) -> Expr: ...


@dataclass(frozen=True)
class Panels:
    """Right-hand matrices in the order in which tiles read them, so that each panel is one stream through memory."""

    buffer: Operand  # Of the shape (matrices..., panel, depth..., column in the panel).
    depth_rank: int
    cache_line: int

    @classmethod
    def pack(
        cls,
        problem: Problem,
        matrices: Sequence[Dim],
        depth: Sequence[Dim],
        columns: Dim,
        width: int,
        element: Callable[..., Expr],
    ) -> "Panels":
        """Pack `element(matrix indices, depth indices, column)`, with zeros after the last column."""
        count = dims.ceil_div(columns, width)

        def packed(*indices: Expr) -> Expr:
            matrix, (panel, *k, within) = indices[: len(matrices)], indices[len(matrices) :]
            column = panel * width + within
            return guarded(below(column, columns, count * width), element(matrix, k, column), 0)

        index = dims.size_symbol("axis")
        dtype = _narrowest(problem, element([index] * len(matrices), [index] * len(depth), index))
        buffer = materialize(problem, [*matrices, count, *depth, width], packed, dtype)
        return cls(buffer, len(depth), problem.target.cache_line)

    def merging(self, axes: int) -> "Panels":
        """The same panels, with the last axes of the depth counted as part of a step's columns."""
        merged = copy.copy(self.buffer)
        shape = self.buffer.shape
        merged.info = TensorInfo((*shape[: -axes - 1], dims.product(shape[-axes - 1 :])), self.buffer.info.dtype)
        return Panels(merged, self.depth_rank - axes, self.cache_line)

    def at(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim) -> Expr:
        return self.buffer(*panel, *k, column)

    def streamed(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim, visit: Visit) -> Expr:
        """An element. Each visit to a slab prefetches part of the next.

        Otherwise the first tile of each slab waits for memory, and the memory idles during the others.
        """
        *depth, width = self.buffer.shape[-self.depth_rank - 1 :]
        steps, share = dims.simplify(dims.product(depth) // visit.slabs), dims.ceil_div(width, visit.count)
        step = dims.ravel(k, depth)
        slab, step = dims.unravel(step, [visit.slabs, steps]) if visit.slabs > 1 else (0, step)
        start = dims.ravel([*panel, *[0] * (self.depth_rank + 1)], self.buffer.shape) + (slab + 1) * steps * width
        ahead = start + (visit.index * steps + step) * share
        per_line = self.cache_line // self.buffer.info.itemsize
        # An open count of visits may be as low as two.
        lines = range(0, share if isinstance(share, int) else max(1, width // 2 // per_line) * per_line, per_line)
        places = [self.buffer.flat(dims.as_expr(ahead + line)) for line in lines]
        return markers.prefetch(self.buffer(*panel, *k, column), *places)


def stays_narrow(operand: Operand, cpu: Cpu) -> bool:
    """Whether it is packed as halves. With no instruction to widen them, each would be a call in the inner loop."""
    return operand.info.dtype in dtypes.HALVES and (operand.info.dtype != "float16" or cpu.converts_float16)


def _narrowest(problem: Problem, element: Expr) -> str:
    """The type that holds an element exactly. One that was only widened from a half goes back to that."""
    halves = {identity(each.flat): each.info.dtype for each in problem.operands if stays_narrow(each, problem.target)}
    for load in (call for call in find_all(element, ir.Call) if call.op.name == TENSOR_LOAD):
        dtype = halves.get(identity(load.args[0]))
        if dtype and tvm_ffi.structural_equal(element, dtypes.decode(load, dtype)):
            return dtype
    return dtype_of(element)
