"""Reductions, softmax and the norms.

A long row is cut into parts, whose results are then reduced in turn. That gives threads tasks even where the result
is one number, and keeps a float sum from growing so large that it rounds its terms away. The cuts depend on sizes
alone, so the thread count never changes a result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import Reader, Sources, body_at, element, inline
from tvm_ops.expr.intrinsics import cast
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import KEPT, Expr, Tensor, dtype_of, identity, is_reduction
from tvm_ops.ops.build import compute, shape_of
from tvm_ops.ops.reducers import SUM, over, reducer_of
from tvm_ops.schedules.cpu import elementwise
from tvm_ops.schedules.cpu.row_nest import RowNest
from tvm_ops.schedules.cpu.rows import RowImplementation, Rows
from tvm_ops.schedules.problem import Operand, Problem, Result
from tvm_ops.schedules.sizes import named

# The steps that an accumulator takes in one part.
_PART = 256
# Across an open number of rows each step is a stream through memory, and a prefetcher follows only so many.
_STRIDED_PART = 32
# Several passes stay in one nest up to so many steps, if that leaves the threads enough tasks.
_LONGEST_FUSED = 4096
_ENOUGH_TASKS = 16


@dataclass(frozen=True)
class Reduction(RowImplementation):
    name = "rows"

    def emit(self, problem: Problem) -> None:
        for result in problem.results:
            add_rows(problem, result)


def add_rows(problem: Problem, result: Result) -> None:
    nest = RowNest(Rows(result), problem.target)
    steps, is_lone = dims.product(nest.steps), len(nest.rows.passes) == 1 and not nest.rows.result_spans_row
    if not is_lone:
        if _is_too_long_to_fuse(nest):
            return _add_pass_by_pass(problem, result)
    elif _buffer_type(nest.rows.passes[0]):
        part = _PART if nest.is_along or isinstance(nest.columns, int) else _STRIDED_PART
        if not isinstance(steps, int):
            nest = RowNest(Rows(_after_parts(problem, result, nest, part)), problem.target)
        elif steps > 2 * part:
            return add_rows(problem, _after_parts(problem, result, nest, part))
    return nest.add_result(problem, Reduction())


def encoded(stage: Tensor) -> Tensor:
    """A stage in the storage type of its own type."""
    return compute(shape_of(stage), lambda *i: dtypes.encode(stage(*i), dtype_of(stage)))


def with_stages(result: Result, stages: Sources) -> Result:
    """A result in which some stages are replaced. Their readers may give the elements of new ones."""
    sources = {**result.sources, **stages}
    tensor = compute(shape_of(result.tensor), lambda *i: element(result.tensor, i, sources))
    return Result(tensor, result.sources, result.destination)


def _is_too_long_to_fuse(nest: RowNest) -> bool:
    if isinstance(steps := dims.product(nest.steps), int):
        return steps > (_LONGEST_FUSED if dims.estimate(dims.product(nest.tasks)) >= _ENOUGH_TASKS else 4 * _PART)
    # One open axis that the vectors run along is a sequence. More than that is likely to be an image.
    return not nest.is_along or len({symbol.name for symbol in dims.symbols_in(nest.rows.along.extents)}) > 1


def _add_pass_by_pass(problem: Problem, result: Result) -> None:
    """Rows this long leave the cache between passes anyway."""
    sources: dict[int, Reader] = dict(result.sources)
    for stage in result.stages:
        if is_reduction(stage):
            buffer = problem.temporary(shape_of(stage), dtype_of(stage))
            add_rows(problem, Result(encoded(stage), dict(sources), buffer))
            sources[identity(stage)] = buffer
        elif stage.op.name == KEPT:
            sources[identity(stage)] = _recomputed(stage, dict(sources))
    elementwise.add_result(problem, Result(result.tensor, sources, result.destination))


def _recomputed(stage: Tensor, sources: dict[int, Reader]) -> Reader:
    return lambda *indices: inline(body_at(stage, indices), sources)


def _buffer_type(terms: Sequence[Tensor]) -> str | None:
    """One type that holds the parts' results of each term, if there is one."""
    names = {dtype_of(term) for term in terms}
    return max(sorted(names), key=dtypes.itemsize) if len(names) == 1 or all("int" in n for n in names) else None


def _cut(extents: Sequence[Dim], most: int, unit: int) -> tuple[int, int]:
    """The axis to cut for parts of up to `most` elements, and a part's length on it. The last counts in `unit`s."""
    axis = len(extents) - 1
    while axis and isinstance(extents[axis], int) and extents[axis] <= most:
        most //= max(dims.ceil_div(extents[axis], unit) * unit, 1)
        axis, unit, most = axis - 1, 1, max(most, 1)
    lengths = range(most, most // 2, -unit) if isinstance(extents[axis], int) else ()
    return axis, next((length for length in lengths if extents[axis] % length == 0), most)


def _after_parts(problem: Problem, result: Result, nest: RowNest, steps: int) -> Result:
    """Add a nest that reduces the whole parts and one for what they leave over. Return what is left to do."""
    (stages,), extents, unit = nest.rows.passes, nest.rows.along.extents, nest.width if nest.is_along else 1
    shape, combiner, dtype = shape_of(stages[0]), stages[0].op.body[0].combiner, _buffer_type(stages)
    assert dtype is not None
    axis, length = _cut(extents, steps * unit, unit)
    whole, rest = named(extents[axis] // length), named(extents[axis] % length)
    parts = [dims.simplify(whole + (not dims.is_constant(rest, 0))), *extents[:axis]]
    buffer = problem.temporary([len(stages), dims.replace(parts[0], problem.symbols), *parts[1:], *shape], dtype)

    def add_parts(first: Dim, count: Dim, size: Dim) -> None:
        def total(part: Expr, *i: Expr) -> Any:
            def terms(k: Expr, *inner: Expr) -> list[Expr]:
                return nest.rows.first_terms(i[axis:], [*i[:axis], (first + part) * length + k, *inner])

            return over(reducer_of(combiner), [size, *extents[axis + 1 :]], terms)

        totals = _listed(compute([count, *parts[1:], *shape], total))[0]
        dense = Operand(TensorInfo(shape_of(totals), dtype_of(totals)))
        RowNest(Rows(Result(encoded(totals), {}, dense)), problem.target).add_totals(
            problem, buffer, first, Reduction()
        )

    for first, count, size in ((0, whole, length), (whole, 1, rest)):
        if not dims.is_constant(dims.product([count, size]), 0):
            add_parts(first, count, size)

    # An open number of parts is not cut again, so their sum has a wider type instead.
    is_widened = isinstance(combiner.result[0], tirx.Add) and dtype == "float32" and not dims.is_static(*parts)

    def total(*row: Expr) -> Any:
        if is_widened and len(stages) == 1:
            return over(SUM, parts, lambda *k: cast(buffer(0, *k, *row), "float64"))
        numbered = list(enumerate(map(dtype_of, stages)))
        return over(reducer_of(combiner), parts, lambda *k: [cast(buffer(n, *k, *row), own) for n, own in numbered])

    def narrowed(stage: Tensor, wide: Tensor) -> Reader:
        return lambda *row: cast(wide(*row), dtype_of(stage))

    totals = {identity(stage): narrowed(stage, wide) for stage, wide in zip(stages, _listed(compute(shape, total)))}
    return with_stages(result, totals)


def _listed(made: Any) -> list[Tensor]:
    return list(made) if isinstance(made, tuple) else [made]
