"""Tiles of shared memory, and how the threads of a block fill them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any, Self

from tvm import tirx

from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import all_of, guarded
from tvm_ops.ops.sequential import Array, bind, loop, when, working
from tvm_ops.schedules.cuda.elementwise import lanes_for, store_vector
from tvm_ops.schedules.cuda.kernel import address, device_call, kernel, run, shared, unravel, unrolled
from tvm_ops.schedules.problem import Operand, Problem

COPY_BYTES = 16  # The most that cp.async moves.


@dataclass(frozen=True)
class Layout:
    """The shape of a tile. Each line is padded by one copy, so that neighbouring lines start in different banks."""

    lines: int
    length: int
    dtype: str

    @property
    def chunk(self) -> int:
        return COPY_BYTES // dtypes.itemsize(self.dtype)

    @property
    def pitch(self) -> int:
        return self.length + self.chunk

    @property
    def nbytes(self) -> int:
        return self.lines * self.pitch * dtypes.itemsize(self.dtype)


@dataclass(frozen=True)
class Tile:
    """A matrix in shared memory. A pipeline keeps several, and works on one `stage`."""

    layout: Layout
    elements: Array
    stage: Dim = 0

    @classmethod
    def allocate(cls, layout: Layout, stages: int = 1, overlays: bool = False) -> Self:
        return cls(layout, shared([stages, layout.lines, layout.pitch], layout.dtype, overlays))

    def at(self, stage: Dim) -> Self:
        return replace(self, stage=bind(stage))

    def __getitem__(self, place: tuple[Dim, Dim]) -> Expr:
        return self.elements[self.stage, *place]

    def __setitem__(self, place: tuple[Dim, Dim], value: Expr) -> None:
        self.elements[self.stage, *place] = intrinsics.cast(value, self.layout.dtype)


@dataclass(frozen=True)
class Matrix:
    """A matrix in global memory. Beyond its sizes, and where a condition of `locate` fails, it is zero."""

    operand: Operand
    lines: Dim
    length: Dim
    locate: Callable[[Dim, Dim], tuple[Sequence[Dim], Sequence[Any]]]  # The operand's indices, and the conditions.
    is_consecutive: bool  # Whether the elements of a chunk are neighbours in memory, with the same conditions.


def is_by_column(operand: Operand) -> bool:
    """Whether the columns of its matrices lie along memory, as those of a transposed view do."""
    return dims.is_constant(operand.info.steps[-2], 1) and not dims.is_constant(operand.info.steps[-1], 1)


def last_two_axes(operand: Operand, leading: Sequence[Dim], by_column: bool = False) -> Matrix:
    order = slice(None, None, -1 if by_column else 1)
    (lines, length), (_, step) = operand.shape[-2:][order], operand.info.steps[-2:][order]
    return Matrix(operand, lines, length, lambda *place: ([*leading, *place[order]], ()), dims.is_constant(step, 1))


@dataclass(frozen=True)
class Block:
    problem: Problem
    indices: Sequence[Dim]
    thread: Expr
    threads: int

    @contextmanager
    def sharing(self, lines: int, length: int, each: Callable[[int], Any] = loop) -> Iterator[tuple[Expr, Expr]]:
        """Deal out a matrix's elements, so that neighbouring threads take neighbours in a line."""
        with each(-(-lines * length // self.threads)) as turn:
            if self.threads % length == 0:
                line, position = turn * (self.threads // length) + self.thread // length, self.thread % length
            else:
                line, position = dims.unravel(turn * self.threads + self.thread, [lines, length])
            with when(line < lines):
                yield line, position

    def fetch(self, tile: Tile, matrix: Matrix, first_line: Dim, first_position: Dim) -> None:
        """Start to fill a tile. It is whole after `commit`, `wait` and a barrier."""
        layout = tile.layout
        in_chunks = matrix.is_consecutive and matrix.operand.info.dtype in (layout.dtype, "float32")
        chunk = layout.chunk if in_chunks else 1
        with self.sharing(layout.lines, layout.length // chunk, unrolled if in_chunks else loop) as (line, step):
            row, position = bind(first_line + line), bind(first_position + step * chunk)
            indices, conditions = matrix.locate(row, position)
            exists = [row < matrix.lines, *conditions]
            if in_chunks:
                count = tirx.Select(all_of(exists), matrix.length - position, dims.as_expr(0))
                call("tiles::fetch", address(tile[line, step * chunk]), address(matrix.operand.stored(*indices)), count)
            else:
                tile[line, step] = guarded([*exists, position < matrix.length], matrix.operand(*indices), 0)

    def write(self, tile: Tile, corner: Sequence[Dim], sizes: Sequence[Dim], store: Callable[..., Expr]) -> None:
        """Carry out `store(row, column, element)` for a tile that lies at `corner` of a matrix, a vector at a time."""
        lanes, lane = lanes_for(sizes[1], self.problem.result.destination), tirx.Var("lane", "int64")
        with self.sharing(tile.layout.lines, tile.layout.length // lanes) as (line, vector):
            row, column = bind(corner[0] + line), bind(corner[1] + vector * lanes)
            with when(row < sizes[0], column < sizes[1]):
                marker = store(row, column + lane, tile[line, vector * lanes + lane])
                store_vector(marker, lane, lanes, {*self.indices, row, column, *self.problem.symbols})


@contextmanager
def blocks(
    problem: Problem, description: object, grid: Sequence[Dim], threads: int, output: Operand
) -> Iterator[Block]:
    """Add a kernel of the statements inside, with a block for each index of `grid`."""
    with kernel(problem, description, dims.product(grid), threads, _instructions(), [output]) as (block, thread):
        yield Block(problem, unravel(block, grid), thread, threads)


def registers(count: int, initial: float = 0.0) -> Array:
    array = working([count], "float32")
    with unrolled(count) as index:
        array[index] = initial
    return array


def call(function: str, *arguments: Any) -> None:
    run(device_call("void", function, *arguments))


def commit() -> None:
    """Close a group of this thread's copies."""
    call("__pipeline_commit")


def wait(groups_left: int) -> None:
    call("__pipeline_wait_prior", groups_left)


@functools.cache
def _instructions() -> str:
    return resources.files(__package__).joinpath("instructions.cuh").read_text()
