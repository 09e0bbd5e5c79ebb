"""Transposes that move the innermost axis, in square blocks that are turned in registers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.inline import element
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.build import compute, guarded, replaced
from tvm_ops.schedules import axes
from tvm_ops.schedules.axes import Merged
from tvm_ops.schedules.cpu.loops import OUTPUT, Schedule, below, keep_in_registers, loops_of, run_in_parallel
from tvm_ops.schedules.problem import Problem, TiledImplementation

_SMALLEST_SIDE = 4
_MOST_STREAMS = 200  # Rows that are written by turns.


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
        turned = (axis, len(extents) - 1)
        counts = [dims.ceil_div(n, side) if each in turned else n for each, n in enumerate(extents)]
        # A short side is finished before the next rows begin, so that they are read or written while in the cache.
        order = [each for each in range(len(extents)) if each not in turned]
        is_short = dims.estimate(extents[axis]) < min(dims.estimate(extents[-1]), _MOST_STREAMS)
        order += turned[::-1] if is_short else turned
        tasks = [counts[each] for each in order]

        def place(task: tuple[Expr, ...], *within: Expr) -> tuple[list[Expr], list[Expr]]:
            indices, exists = [task[order.index(each)] for each in range(len(extents))], []
            for each, offset in zip(turned, within):
                if isinstance(extents[each], int) and extents[each] >= side:
                    # The last block moves back to end with the axis, and so needs no tests.
                    indices[each] = tirx.min(indices[each] * side, dims.as_expr(extents[each] - side)) + offset
                else:
                    indices[each] = indices[each] * side + offset
                    exists += below(indices[each], extents[each], counts[each] * side)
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
