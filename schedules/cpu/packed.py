"""MatMul with weights of a few bits, which stay packed in memory and become floats in the register tile."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.intrinsics import cast
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.packed import code_at
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu.product import Factors, Product, Sizes
from tvm_ops.schedules.cpu.tile import FMAS_PER_CYCLE, Panels, Visit
from tvm_ops.schedules.problem import Problem, decline_unless_float32

_WORD_BYTES = 4
# A shift, a mask, a conversion and a multiply-add, for each vector of weights.
_UNPACKING_INSTRUCTIONS = 4


@dataclass(frozen=True)
class _Dequantized:
    """Stands for panels of floats. A lane holds one word of a column, so a shift brings all lanes to the next step."""

    words: Panels
    scales: Panels
    zeros: Panels
    bits: int

    def at(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim) -> Expr:
        return self._weight(self.words.at(panel, k[:2], column), panel, k, column)

    def streamed(self, panel: Sequence[Dim], k: Sequence[Dim], column: Dim, visit: Visit) -> Expr:
        return self._weight(self.words.streamed(panel, k[:2], column, visit), panel, k, column)

    def _weight(self, word: Expr, panel: Sequence[Dim], k: Sequence[Dim], column: Dim) -> Expr:
        scale, zero = (cast(each.at(panel, k[:1], column), "float32") for each in (self.scales, self.zeros))
        # In this form all that is left in the loop over a block is one fused multiply-add.
        return intrinsics.shield(cast(code_at(word, k[2], self.bits), "float32") * scale + zero * (scale * -1))


@dataclass(frozen=True)
class PackedMatMul(Product):
    name = "packed_matmul"
    unroll: int = dataclasses.field(
        default=16, kw_only=True
    )  # All of a word's steps, so that each shift is by a constant.

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        only_float = dataclasses.replace(problem, inputs=problem.inputs[:1])
        return decline_unless_float32(only_float)

    @classmethod
    def sizes(cls, problem: Problem) -> Sizes:
        a, codes = problem.inputs[:2]
        columns, blocks, length = codes.shape
        depth = blocks, length // _WORD_BYTES, 8 * _WORD_BYTES // problem.attributes["bits"]
        return Sizes(1, dims.product(a.shape[:-1]), columns, depth)

    def cost(self, problem: Problem) -> float:
        _, rows, columns, depth = self.sizes(problem).estimates()
        tile = self.tile
        # Each vector of columns also keeps its word, scale and offset in registers.
        spills = max(0, (tile.rows + 4) * tile.vectors + 2 - problem.target.registers)
        steps = dims.ceil_div(rows, tile.rows) * dims.ceil_div(columns, tile.columns) * depth
        unpacking = _UNPACKING_INSTRUCTIONS * tile.vectors + spills
        return float(tile.cycles(rows, columns, depth) + steps * unpacking / FMAS_PER_CYCLE)

    def factors(self, problem: Problem) -> Factors:
        a, codes, scales, zeros = problem.inputs
        sizes, finisher = self.sizes(problem), problem.finisher()

        def pack(rank: int, element: Callable[..., Expr]) -> Panels:
            depth, width = sizes.depth[:rank], self.tile.columns
            return Panels.pack(problem, [], depth, sizes.columns, width, lambda _, k, n: element(n, *k))

        def word(column: Expr, block: Expr, index: Expr) -> Expr:
            parts = (codes(column, block, index * _WORD_BYTES + n).astype("int32") << 8 * n for n in range(_WORD_BYTES))
            return functools.reduce(tirx.bitwise_or, parts)

        reading = axes.merge(a.shape[:-1], lambda *i: a(*i, 0))
        writing = axes.merge(a.shape[:-1], lambda *i: finisher([*i, 0], a(*[0] * a.info.rank)))
        panels = pack(2, word), pack(1, scales), pack(1, zeros)
        return Factors(
            left=lambda _, row, k: a(*reading.at(row), dims.ravel(k, sizes.depth)),
            right=_Dequantized(*panels, problem.attributes["bits"]),
            matrix=lambda _: [],
            finish=lambda _, row, column, *rest: finisher([*writing.at(row), column], *rest),
        )
