"""Grouped convolutions whose groups are narrower than a vector, as in ResNeXt and RegNet.

A vector holds several groups side by side, as it holds channels in a depthwise convolution. Each step rotates the
pixel's lanes within their groups, so that every filter meets another of its channels. No lane idles, and no channel
reaches another group, which a block-diagonal matrix would let an infinity do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import literal
from tvm_ops.ops.reducers import SUM, Reducer
from tvm_ops.schedules.cpu.loops import Schedule
from tvm_ops.schedules.cpu.sliding import Sliding
from tvm_ops.schedules.cpu.tile import FMAS_PER_CYCLE, Panels
from tvm_ops.schedules.problem import Problem, decline_unless_float32


@dataclass(frozen=True)
class NarrowGroups(Sliding):
    name = "narrow_groups"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        filters, width, *kernel = problem.operands[1].shape
        lanes, groups = problem.target.lanes, problem.attributes.get("group", 1)
        if not dims.is_static(filters, width, *kernel) or filters != groups * width:
            return "a group has not as many filters as channels"
        if groups == 1 or not 1 < width < lanes or lanes % width:
            return "whole groups do not share a vector"
        return decline_unless_float32(problem)

    def cost(self, problem: Problem) -> float:
        _, width, *kernel = problem.operands[1].shape
        vectors = dims.estimate(problem.result.destination.info.size) / problem.target.lanes
        return super().cost(problem) + vectors * (width - 1) * dims.product(kernel) / FMAS_PER_CYCLE

    def terms(self, problem: Problem) -> tuple[Reducer, Expr, Callable[..., Expr]]:
        weights, lanes = problem.operands[1], problem.target.lanes
        filters, width = weights.shape[:2]

        def weight(_: object, step: Sequence[Expr], filter_: Expr) -> Expr:
            *rows, turn, column = step
            return weights(filter_, (filter_ + turn) % width, *rows, column)

        packed = Panels.pack(problem, [], _steps(problem), filters, lanes, weight).buffer
        last = dims.as_expr(packed.shape[0] - 1)
        return SUM, literal(0, "float32"), lambda x, step, vector, lane: x * packed(tirx.Min(vector, last), *step, lane)

    def steps(self, problem: Problem, lane: Expr) -> tuple[Sequence[Dim], Callable[..., tuple[Sequence[Expr], Expr]]]:
        width = problem.operands[1].shape[1]
        return _steps(problem), lambda *i: ([*i[:-2], i[-1]], lane // width * width + (lane + i[-2]) % width)

    def schedule(self, sch: Schedule) -> None:
        super().schedule(sch)
        # A rotation is a shuffle only if its amount is a constant.
        *_, turn, _, _, _, _ = sch.get_loops(sch.get_sblock("totals_update"))
        sch.unroll(turn)


def _steps(problem: Problem) -> list[Dim]:
    """The taps of a row come after the rotation, so that they share its shuffles."""
    _, width, *rows, columns = problem.operands[1].shape
    return [*rows, width, columns]
