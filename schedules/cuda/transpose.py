"""Transposes that move the innermost axis. A square is turned in shared memory, so both sides move whole lines."""

from dataclasses import dataclass

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.inline import element
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.build import replaced
from tvm_ops.ops.sequential import when
from tvm_ops.schedules.cpu.transpose import turned_axes
from tvm_ops.schedules.cuda.kernel import THREADS, GpuImplementation, barrier, kernel, run, shared, unravel, unrolled
from tvm_ops.schedules.problem import Problem
from tvm_ops.schedules.sizes import named
from tvm_ops.targets.gpu import WARP

_SHORTEST_SIDE = 8
_WARPS = THREADS // WARP


@dataclass(frozen=True)
class GpuTranspose(GpuImplementation):
    name = "cuda_transpose"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        merged, axis = turned_axes(problem)
        if axis is None:
            return "the innermost axis stays, so rows are copied whole"
        if min(dims.estimate(merged.extents[each]) for each in (axis, -1)) < _SHORTEST_SIDE:
            return "an axis is too short for a square"
        return None

    def emit(self, problem: Problem) -> None:
        (merged, axis), result = turned_axes(problem), problem.result
        assert axis is not None
        extents = merged.extents
        tasks = [dims.ceil_div(n, WARP) if each in (axis, len(extents) - 1) else n for each, n in enumerate(extents)]
        with kernel(problem, self, dims.product(tasks), THREADS) as (block, thread):
            task, (warp, lane) = unravel(block, tasks), unravel(thread, [_WARPS, WARP])

            def place(down: Expr, across: Expr) -> tuple[list[Expr], list[Expr]]:
                indices = replaced([*task[:-1], task[-1] * WARP + across], axis, task[axis] * WARP + down)
                return merged.indices(indices), [indices[each] < named(extents[each]) for each in (axis, -1)]

            # With one more column, the elements of a column lie in different banks.
            square = shared([WARP, WARP + 1], dtypes.storage(result.destination.info.dtype))
            with unrolled(WARP // _WARPS) as step:
                indices, exists = place(lane, row := step * _WARPS + warp)
                with when(*exists):
                    square[row, lane] = element(result.tensor, indices, result.sources)
            barrier()
            with unrolled(WARP // _WARPS) as step:
                indices, exists = place(row := step * _WARPS + warp, lane)
                run(result.destination.store(indices, square[lane, row], exists))
