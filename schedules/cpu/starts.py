"""Starting integer sums at the bias. Loading it takes the place of clearing the register, and saves an addition."""

from dataclasses import dataclass
from typing import Self

from tvm import tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import literal
from tvm_ops.ops.reducers import Reducer, reducer
from tvm_ops.schedules.problem import Operand, Problem


@dataclass(frozen=True)
class Start:
    """What a sum starts at is taken from it again at its end. Where the next operator adds it, LLVM cancels the two.

    So any choice is right, and the operators' own expressions stay as they are.
    """

    bias: Operand | None

    @classmethod
    def of(cls, problem: Problem, columns: Dim) -> Self:
        """The first operand of the fused operators that is a row of int32 as long as the `columns` that tiles cover."""
        fused = [each for each in problem.buffers[:-1] if each not in problem.operands and each.info.dtype == "int32"]
        rows = (
            each
            for each in fused
            if each.info.rank and dims.same_shape([each.shape[-1], each.info.size], [columns] * 2)
        )
        return cls(next(rows, None))

    def sum(self, column: Dim) -> Reducer:
        return reducer(lambda a, b: a + b, lambda _: self._at(column))

    def removed(self, total: Expr, column: Dim) -> Expr:
        return total if self.bias is None else intrinsics.wrapping(tirx.Sub, total, self._at(column))

    def _at(self, column: Dim) -> Expr:
        return literal(0, "int32") if self.bias is None else self.bias(*[0] * (self.bias.info.rank - 1), column)
