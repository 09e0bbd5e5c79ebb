"""Transposes that move the innermost axis, in square blocks that are turned in registers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvm_ops.expr import dims
from tvm_ops.expr.inline import element
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute, guarded, replaced
from tvm_ops.schedules import axes
from tvm_ops.schedules.axes import Merged
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, below, keep_in_registers, loops_of, run_in_parallel
from tvm_ops.schedules.problem import Problem, TiledImplementation

_SMALLEST_SIDE = 4


@dataclass(frozen=True)
class Transpose(TiledImplementation):
    name = "transpose"

    side: int

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        merged, axis = turned_axes(problem)
        if axis is None:
            return "the innermost axis stays, so rows are copied whole"
        if min(dims.estimate(merged.extents[each]) for each in (axis, -1)) < _SMALLEST_SIDE:
            return "an axis is too short for a block"
        return None

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        merged, axis = turned_axes(problem)
        assert axis is not None
        shortest = min(dims.estimate(merged.extents[each]) for each in (axis, -1))
        # The block must fit in half of the registers, as each round of shuffles writes a new one.
        most = min(
            shortest, problem.target.registers // 2, problem.target.vector_bytes // problem.operands[0].info.itemsize
        )
        yield cls(1 << most.bit_length() - 1)

    def compute(self, problem: Problem) -> Tensor:
        (merged, axis), result, side = turned_axes(problem), problem.result, self.side
        assert axis is not None
        extents = merged.extents
        tasks = [dims.ceil_div(n, side) if each in (axis, len(extents) - 1) else n for each, n in enumerate(extents)]

        def place(task: tuple[Expr, ...], down: Expr, across: Expr) -> tuple[list[Expr], list[Expr]]:
            indices = replaced([*task[:-1], task[-1] * side + across], axis, task[axis] * side + down)
            exists = [test for each in (axis, -1) for test in below(indices[each], extents[each], tasks[each] * side)]
            return merged.indices(indices), exists

        def load(*i: Expr) -> Expr:
            indices, exists = place(i[:-2], i[-1], i[-2])
            return guarded(exists, element(result.tensor, indices, result.sources), 0)

        block = compute([*tasks, side, side], load, "round0")
        for number in range(1, side.bit_length()):
            block = _interleave(block, side, f"round{number}")

        def finish(*i: Expr) -> Expr:
            indices, exists = place(i[:-2], *i[-2:])
            return result.destination.store(indices, block(*i), exists)

        return compute(block.shape, finish, OUTPUT)

    def schedule(self, sch: Schedule) -> None:
        *tasks, row, lane = loops_of(sch, OUTPUT)
        run_in_parallel(sch, tasks)
        keep_in_registers(sch, [row, lane])
        for number in reversed(range(self.side.bit_length())):
            keep_in_registers(sch, loops_of(sch, f"round{number}", at=tasks[-1])[-2:])


def _interleave(block: Tensor, side: int, name: str) -> Tensor:
    """Zip the upper rows with the lower ones, at one shuffle for each new row. log2(side) such rounds transpose."""
    half = side // 2
    return compute(
        block.shape, lambda *i: block(*i[:-2], i[-2] // 2 + i[-1] % 2 * half, i[-2] % 2 * half + i[-1] // 2), name
    )


def turned_axes(problem: Problem) -> tuple[Merged, int | None]:
    """The output's axes, and the one along which the input is dense, unless that is the last."""
    result = problem.result
    merged = axes.merge(result.destination.shape, lambda *i: result.store(i, {}))
    origin = [0] * len(merged.extents)

    def is_dense(axis: int) -> bool:
        return axes.reads_consecutively(
            lambda i: element(result.tensor, merged.indices(replaced(origin, axis, i)), result.sources)
        )

    dense = [axis for axis in range(len(origin)) if is_dense(axis)]
    return merged, dense[-1] if dense and dense[-1] != len(origin) - 1 else None
