"""What all CPU schedules say about loops."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tvm import s_tir, tirx

from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.schedules.sizes import named

Schedule: TypeAlias = s_tir.Schedule
Loop: TypeAlias = Any

OUTPUT = "output"
PROLOGUE = "prologue"


def balanced(count: Dim, most: int) -> tuple[Dim, Dim]:
    """The fewest blocks of at most `most` that cover `count`, and the least size at which they do."""
    if most == 1:
        return count, 1
    blocks = named(dims.ceil_div(count, most))
    return blocks, named(dims.ceil_div(count, dims.maximum(blocks, 1)))


def uneven(tasks: int) -> float:
    """The factor on the time of so many tasks, as one of two cores idles during the last of an odd count."""
    return 1 + tasks % 2 / max(tasks, 1)


def below(index: Dim, count: Dim, covered: Dim) -> list[Any]:
    """The condition for an index that runs up to `covered` to be one of `count`, unless it always is."""
    return [] if dims.same(count, covered) else [index < named(count)]


def all_below(indices: Sequence[Dim], counts: Sequence[Dim], covered: Sequence[Dim]) -> list[Any]:
    return [test for each in zip(indices, counts, covered) for test in below(*each)]


def clamped(index: Dim, count: Dim, covered: Dim) -> Dim:
    """An index that is safe to read at. What is computed from one that had to move is never stored."""
    return index if dims.same(count, covered) else tirx.Min(dims.as_expr(index), dims.as_expr(named(count) - 1))


def loops_of(sch: Schedule, name: str, at: Loop | None = None) -> list[Loop]:
    """A stage's loops, one for each of its axes and then for each reduced one, after moving it under `at`."""
    block = sch.get_sblock(name)
    if at is not None:
        sch.compute_at(block, at, preserve_unit_loops=True)
    return list(sch.get_loops(block))[-len(sch.get(block).iter_vars) :]


def extent_of(sch: Schedule, loop: Loop) -> Dim:
    return dims.simplify(sch.get(loop).extent)


def run_in_parallel(sch: Schedule, loops: Sequence[Loop]) -> None:
    """Each iteration of these outermost loops is a task. A thread takes a run of consecutive tasks."""
    for loop in loops:
        sch.parallel(loop)


def mark_prologue(sch: Schedule, loop: Loop) -> None:
    """Stages at this parallel loop serve the tasks inside it. Each thread that runs some computes them for itself."""
    sch.annotate(loop, PROLOGUE, 1)


def keep_in_registers(sch: Schedule, loops: Sequence[Loop]) -> None:
    """Vectorize the last loop and unroll the others. With constant indices, LLVM gives each vector a register."""
    for loop in loops[:-1]:
        sch.unroll(loop)
    sch.vectorize(loops[-1])


def accumulate(sch: Schedule, name: str, at: Loop, tile_rank: int, unroll: int = 1) -> None:
    """Compute a reduction under `at`, with the tile of its last axes in registers and the reduced loops outside."""
    block = sch.get_sblock(name)
    loops = loops_of(sch, name, at)
    spatial = sum(axis.iter_type == axis.DataPar for axis in sch.get(block).iter_vars)
    tile, reduced = loops[spatial - tile_rank : spatial], loops[spatial:]
    depth = extent_of(sch, reduced[-1])
    if isinstance(depth, int) and depth and unroll > 1:
        factor = max(each for each in range(1, unroll + 1) if depth % each == 0)
        reduced[-1:] = sch.split(reduced[-1], [None, factor])
        sch.unroll(reduced[-1])
    sch.reorder(*reduced, *tile)
    if tile:
        keep_in_registers(sch, tile)
    sch.decompose_reduction(block, reduced[0])
