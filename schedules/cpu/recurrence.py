"""A recurrent layer's steps on the register tile, with the recurrent weights packed beforehand.

A task takes a block of sequences through all of time in one direction. A step is too short for threads to share.
"""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Self, cast

from tvm import te
from tvm.script.ir_builder import tirx as T

from tvm_ops.expr import dims
from tvm_ops.expr.inline import Reader, element
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Tensor, identity
from tvm_ops.ops.build import compute, select, shape_of
from tvm_ops.ops.recurrence import Loops, recurrence
from tvm_ops.ops.sequential import Array, bind, loop, when, working
from tvm_ops.schedules.cpu.generic import Generic
from tvm_ops.schedules.cpu.loops import below
from tvm_ops.schedules.cpu.tile import Panels, Tile, register_tiles
from tvm_ops.schedules.problem import Implementation, Problem, Result
from tvm_ops.targets import Cpu

# With a batch of any size, a tile is also at least this wide, so that a lone sequence has independent sums.
_LEAST_VECTORS = 3


@dataclass(frozen=True)
class PackedRecurrence(Implementation):
    name = "recurrence"

    tile: Tile

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        weights = problem.operands[1].info
        if not dims.is_static(*weights.shape) or not weights.size:
            return "the weights are empty, or their size is open"
        return None if weights.dtype == "float32" else "it computes in float32 only"

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position == 1

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        batch, columns = problem.operands[0].shape[1], problem.operands[1].shape[1]
        tiles = list(register_tiles(problem.target, dims.maximum(batch, 1), columns))
        least = 1 if isinstance(batch, int) else min(_LEAST_VECTORS, max(tile.vectors for tile in tiles))
        return (cls(tile) for tile in tiles if tile.vectors >= least)

    def cost(self, problem: Problem) -> float:
        steps, batch, _ = map(dims.estimate, problem.operands[0].shape)
        directions, columns, size = problem.operands[1].shape
        return float(steps * directions * self.tile.cycles(batch, columns, size))

    def emit(self, problem: Problem) -> None:
        tensors = [operand and compute(operand.shape, operand) for operand in problem.inputs]
        loops = _TiledLoops(tensors[1], self.tile.rows, problem=problem, tile=self.tile)
        outputs = recurrence(*tensors, **problem.attributes, loops=loops)
        Generic().emit(dataclasses.replace(problem, results=[_reading(each, outputs) for each in problem.results]))


def _reading(result: Result, outputs: list[Tensor]) -> Result:
    """The result, with these tensors in the place of the operator's own."""
    plain = next(stage for stage in result.stages if isinstance(stage.op, te.ExternOp))
    tensor = outputs[plain.value_index]
    if identity(plain) != identity(result.tensor):
        sources = {**result.sources, identity(plain): tensor}
        tensor = compute(shape_of(plain), lambda *i: element(result.tensor, i, sources))
    return Result(tensor, {}, result.destination)


@dataclass(frozen=True, kw_only=True)
class _TiledLoops(Loops):
    problem: Problem
    tile: Tile

    @property
    def size(self) -> int:
        return int(shape_of(self.weights)[-1])

    @contextmanager
    def units(self) -> Iterator[Expr]:
        lanes = min(self.problem.target.lanes, self.size)
        vectors = dims.ceil_div(self.size, lanes)
        with loop(vectors) as vector, _lanes(lanes) as lane:
            unit = vector * lanes + lane
            with when(*below(unit, self.size, vectors * lanes)):
                yield unit

    def multiply(self, state: Array, gates: range, direction: Expr, rows: Expr, time: Expr) -> Reader:
        weights, tile, size = self.problem.operands[1], self.tile, self.size

        def weight(matrix: list[Expr], k: list[Expr], column: Expr) -> Expr:
            return weights(*matrix, gates.start * size + column, *k)

        packed = Panels.pack(self.problem, weights.shape[:1], [size], len(gates) * size, tile.columns, weight).buffer
        panels = packed.shape[1]
        sums = working([tile.rows, panels * tile.columns], "float32")
        with loop(panels) as visit:
            # Each step starts with the panels that the last one ended with. They are cached even if not all fit.
            panel = bind(select(time % 2 < 1, visit, panels - 1 - visit))
            for least, height in self._heights():
                with when(rows >= least, rows <= height):
                    self._one_tile(height, state, functools.partial(packed, direction, panel), sums, panel)
        return lambda row, gate, unit: sums[row, (gate - gates.start) * size + unit]

    def _heights(self) -> list[tuple[int, int]]:
        """The ranges of rows that have a loop each, so that the last block does not pay for a whole tile."""
        batch, rows = self.problem.operands[0].shape[1], self.tile.rows
        heights = sorted({batch % rows or rows, rows} if isinstance(batch, int) else {1, (rows + 1) // 2, rows})
        return [(shorter + 1, height) for shorter, height in zip([0, *heights], heights)]

    def _one_tile(self, height: int, state: Array, weight: Reader, sums: Array, panel: Expr) -> None:
        tile = self.tile
        registers = working([height, tile.columns], "float32")

        @contextmanager
        def places() -> Iterator[tuple[Expr, Expr]]:
            with _unrolled(height) as row, _unrolled(tile.vectors) as vector, _lanes(tile.lanes) as lane:
                yield row, vector * tile.lanes + lane

        with places() as (row, column):
            registers[row, column] = 0
        with loop(self.size) as k, places() as (row, column):
            registers[row, column] += state[row, k] * weight(k, column)
        with places() as (row, column):
            sums[row, panel * tile.columns + column] = registers[row, column]


def _lanes(count: int) -> AbstractContextManager[Expr]:
    return cast(AbstractContextManager[Expr], T.vectorized(dims.as_expr(0), dims.as_expr(count)))


def _unrolled(count: int) -> AbstractContextManager[Expr]:
    return cast(AbstractContextManager[Expr], T.unroll(dims.as_expr(0), dims.as_expr(count)))
