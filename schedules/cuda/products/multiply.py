"""Multiplying two tiles of shared memory into sums in registers, on the float32 units or on the tensor cores."""

import abc
import math
from dataclasses import dataclass

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.sequential import loop
from tvm_ops.schedules.cuda.kernel import address, device_call, gpu_of, unrolled
from tvm_ops.schedules.cuda.products.block import Block, Layout, Tile, call, registers
from tvm_ops.schedules.problem import Problem
from tvm_ops.targets.gpu import WARP

FRAGMENT = 16  # The rows and the columns of a wmma fragment.
_SHARE = FRAGMENT * FRAGMENT // WARP


@dataclass(frozen=True)
class Arithmetic:
    dtype: str  # Of the operands in shared memory.
    fragment_type: str | None
    step: int  # The depth that is multiplied at once.
    rate: int  # Multiply-adds in a cycle of one multiprocessor, as published for the A100.


ARITHMETIC = {
    "fp32": Arithmetic("float32", None, 4, 64),
    "tf32": Arithmetic("float32", "tiles::tf32", 8, 512),
    "fp16": Arithmetic("float16", "half", 16, 1024),
}


def precision_of(problem: Problem, factors: int = 2) -> str:
    """The target's, unless the first `factors` operands are narrow. Tensor cores multiply those with no loss."""
    types = {operand.info.dtype for operand in problem.operands[:factors]}
    if types == {"float16"}:
        return "fp16"
    # tf32 holds every float16 and bfloat16.
    return "tf32" if types <= {"float16", "bfloat16"} else gpu_of(problem).precision


def sums_layout(rows: int, columns: int) -> Layout:
    return Layout(rows, columns, "float32")


class Sums(abc.ABC):
    """A block's `rows` by `columns` sums, which start at zero. `by_column` says that a line of `b` is a column."""

    def __init__(self, block: Block, arithmetic: Arithmetic, rows: int, columns: int, by_column: bool) -> None:
        self.block, self.arithmetic, self.by_column = block, arithmetic, by_column
        self.rows, self.columns = rows, columns

    @staticmethod
    def zeros(block: Block, precision: str, rows: int, columns: int, by_column: bool) -> "Sums":
        arithmetic = ARITHMETIC[precision]
        return (_FragmentSums if arithmetic.fragment_type else _ScalarSums)(block, arithmetic, rows, columns, by_column)

    @abc.abstractmethod
    def add_product(self, a: Tile, b: Tile) -> None: ...

    @abc.abstractmethod
    def store(self, tile: Tile) -> None: ...


class _ScalarSums(Sums):
    """Threads take rows and columns in turn, and read four floats of a line at once, so no two meet in a bank."""

    _ACROSS = 16

    def __init__(self, block: Block, arithmetic: Arithmetic, rows: int, columns: int, by_column: bool) -> None:
        super().__init__(block, arithmetic, rows, columns, by_column)
        self._down = block.threads // self._ACROSS
        self._height, self._width = rows // self._down, columns // self._ACROSS
        self._sums = registers(self._height * self._width)

    def _place(self, i: Expr, j: Expr) -> tuple[Expr, Expr]:
        y, x = dims.unravel(self.block.thread, [self._down, self._ACROSS])
        together = 1 if self.by_column else math.gcd(self._width, 4)
        return i * self._down + y, (j // together * self._ACROSS + x) * together + j % together

    def add_product(self, a: Tile, b: Tile) -> None:
        step = self.arithmetic.step
        with (
            loop(a.layout.length // step) as outer,
            unrolled(self._height) as i,
            unrolled(step) as inner,
            unrolled(self._width) as j,
        ):
            (row, column), k, index = self._place(i, j), outer * step + inner, i * self._width + j
            right = b[column, k] if self.by_column else b[k, column]
            self._sums[index] = device_call("float32", "fmaf", a[row, k], right, self._sums[index])

    def store(self, tile: Tile) -> None:
        with unrolled(self._height) as i, unrolled(self._width) as j:
            tile[self._place(i, j)] = self._sums[i * self._width + j]


class _FragmentSums(Sums):
    """Each warp has a rectangle of fragments, as nearly square as can be, since it loads a fragment for each side."""

    def __init__(self, block: Block, arithmetic: Arithmetic, rows: int, columns: int, by_column: bool) -> None:
        super().__init__(block, arithmetic, rows, columns, by_column)
        warps, tall, wide = block.threads // WARP, rows // FRAGMENT, columns // FRAGMENT
        grids = [(n, warps // n) for n in range(1, warps + 1) if warps % n == tall % n == wide % (warps // n) == 0]
        down, across = min(grids, key=lambda grid: tall // grid[0] + wide // grid[1])
        self._height, self._width = tall // down, wide // across
        y, x = dims.unravel(block.thread // WARP, [down, across])
        self._row, self._column = y * self._height * FRAGMENT, x * self._width * FRAGMENT
        self._shares = registers(self._height * self._width * _SHARE)

    def add_product(self, a: Tile, b: Tile) -> None:
        layout, to_next = ("col_major", FRAGMENT * b.layout.pitch) if self.by_column else ("row_major", FRAGMENT)
        kinds = f"{self.arithmetic.fragment_type}, tiles::wmma::{layout}, {self._height}, {self._width}"
        with unrolled(a.layout.length // self.arithmetic.step) as step:
            k = step * self.arithmetic.step
            left, right = a[self._row, k], b[self._column, k] if self.by_column else b[k, self._column]
            operands = address(left), a.layout.pitch, address(right), b.layout.pitch, to_next
            call(f"tiles::multiply<{kinds}>", address(self._shares[0]), *operands)

    def store(self, tile: Tile) -> None:
        with unrolled(self._height) as i, unrolled(self._width) as j:
            corner = tile[self._row + i * FRAGMENT, self._column + j * FRAGMENT]
            share = self._shares[(i * self._width + j) * _SHARE]
            call(f"tiles::store<{self.arithmetic.fragment_type}>", address(corner), tile.layout.pitch, address(share))
