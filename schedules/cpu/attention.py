"""Attention, a block of queries at a time, whose scores never leave the cache."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tvm import tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import Sources, element
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Tensor, identity
from tvm_ops.ops.broadcast import broadcast_indices
from tvm_ops.ops.build import compute, guarded, like, select
from tvm_ops.ops.reducers import MAX_OF_NUMBERS, SUM, over
from tvm_ops.schedules.cpu.elementwise import materialize
from tvm_ops.schedules.cpu.loops import (
    OUTPUT,
    Schedule,
    accumulate,
    below,
    clamped,
    keep_in_registers,
    loops_of,
    run_in_parallel,
)
from tvm_ops.schedules.cpu.tile import Tile, multiply, register_tiles, schedule_multiply
from tvm_ops.schedules.problem import Operand, Problem, TiledImplementation, always, decline_unless_float32
from tvm_ops.targets import Cpu

_SOFTMAX_CYCLES_PER_VECTOR = 10
# A wider block's queries and scores push the keys and values out of L1. The narrowest reads them from L2 too often.
_CROWDING, _NARROWEST_COST = 0.03, 1.15
# Eight keys at a time are enough independent sums to hide the latency of a multiply-add.
_ONE_QUERY = Tile(rows=8, vectors=1, lanes=1)


@dataclass(frozen=True)
class Attention(TiledImplementation):
    """A vector holds the scores of several queries for one key.

    So the softmax needs no reduction across lanes and no tail along the keys, and keys and values are read where
    they lie. Only the block's queries are transposed.
    """

    name = "attention"

    scoring: Tile  # Keys by queries. Its columns are the block.
    mixing: Tile  # Queries by columns of the values.

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return decline_unless_float32(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position < 2

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        queries, keys, _, width = attention_sizes(problem)
        for scoring in register_tiles(problem.target, keys, queries):
            fitting = (
                tile
                for tile in register_tiles(problem.target, scoring.columns, width)
                if scoring.columns % tile.rows == 0
            )
            sizes = scoring.columns, dims.estimate(width), dims.estimate(keys)
            yield cls(scoring, min(fitting, key=lambda tile: tile.cycles(*sizes)))

    def cost(self, problem: Problem) -> float:
        queries, keys, depth, width = map(dims.estimate, attention_sizes(problem))
        block = self.scoring.columns
        softmax = keys * self.scoring.vectors * _SOFTMAX_CYCLES_PER_VECTOR
        cycles = self.scoring.cycles(keys, block, depth) + softmax + self.mixing.cycles(block, width, keys)
        vectors = self.scoring.vectors
        return math.ceil(queries / block) * cycles * (_NARROWEST_COST if vectors == 1 else 1 + _CROWDING * vectors)

    def emit(self, problem: Problem) -> None:
        """Where open queries meet a cache of keys, add a nest for one query, which would fill one lane of a block."""
        queries, keys, _, _ = attention_sizes(problem)
        if dims.same(queries, keys) or dims.decide(queries == 1) is not None:
            super().emit(problem)
            return
        rows, single = self._value_rows(problem), type(self)(_ONE_QUERY, replace(self.mixing, rows=1))
        problem.add(self._nest(problem, rows, queries != 1), self.schedule, self)
        problem.add(single._nest(problem, rows, queries == 1), single.schedule, single)

    def compute(self, problem: Problem) -> Tensor:
        return self._nest(problem, self._value_rows(problem), True)

    def _value_rows(self, problem: Problem) -> Operand:
        panels = dims.ceil_div(attention_sizes(problem)[3], self.mixing.columns)
        return _in_whole_vectors(problem, problem.inputs[2], panels * self.mixing.columns)

    def _nest(self, problem: Problem, value_rows: Operand, runs: Any) -> Tensor:
        """It has no tasks unless the condition `runs` holds."""
        queries, keys, _, width = attention_sizes(problem)
        heads, block, mixing = problem.result.destination.shape[:-2], self.scoring.columns, self.mixing
        tasks = [dims.product(heads), dims.choose(runs, dims.ceil_div(queries, block), 0)]
        panels, finisher = dims.ceil_div(width, mixing.columns), problem.finisher()
        weights, inverse = self._softmax(problem, tasks)
        values = _reader(value_rows, heads)

        def pair(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            head, index, panel, step = place
            return weights(head, index, *k, step * mixing.rows + row), values(head, *k, panel * mixing.columns + column)

        sums = multiply("mixed", [*tasks, panels, block // mixing.rows], mixing, [keys], pair)

        def finish(*indices: Expr) -> Expr:
            head, index, panel, step, row, vector, lane = indices
            within, column = step * mixing.rows + row, panel * mixing.columns + vector * mixing.lanes + lane
            query = index * block + within
            exists = below(query, queries, tasks[1] * block) + below(column, width, panels * mixing.columns)
            value = intrinsics.shield(sums(*indices) * inverse(head, index, within))
            return finisher([*dims.unravel(head, heads), query, column], value, exists)

        return compute(sums.shape, finish, OUTPUT)

    def _scores(self, problem: Problem, tasks: Sequence[Dim]) -> Callable[..., Expr]:
        """By (head, block, key, query in the block), scaled and masked by the operator's own expression."""
        queries, keys, depth, _ = attention_sizes(problem)
        heads, tile = problem.result.destination.shape[:-2], self.scoring
        query_rows, key_columns = (_reader(operand, heads) for operand in problem.inputs[:2])
        steps, stage, products = dims.ceil_div(keys, tile.rows), problem.stage("scores"), problem.stage("products")

        def query_at(index: Expr, within: Expr) -> Dim:
            return clamped(index * tile.columns + within, queries, tasks[1] * tile.columns)

        def key_at(step: Expr, row: Expr) -> Dim:
            return clamped(step * tile.rows + row, keys, steps * tile.rows)

        block = compute([*tasks, depth, tile.columns], lambda h, b, d, q: query_rows(h, query_at(b, q), d), "queries")

        def pair(place: Sequence[Expr], row: Expr, column: Expr, k: Sequence[Expr]) -> tuple[Expr, Expr]:
            head, index, step = place
            return key_columns(head, *k, key_at(step, row)), block(head, index, *k, column)

        sums = multiply("sums", [*tasks, steps], tile, [depth], pair)
        masks = _turned_masks(problem, dims.ceil_div(queries, tile.columns), tile.columns)

        def score(*indices: Expr) -> Expr:
            head, index, step, row, vector, lane = indices
            in_heads = broadcast_indices([*map(dims.simplify, stage.shape[:-2])], dims.unravel(head, heads), heads)
            place = [*in_heads, query_at(index, vector * tile.lanes + lane), key_at(step, row)]
            turned = {key: functools.partial(read, index, vector * tile.lanes + lane) for key, read in masks.items()}
            given: Sources = {**problem.result.sources, **turned, identity(products): always(sums(*indices))}
            return element(stage, place, given)

        scores = compute(sums.shape, score, "scores")
        return lambda h, b, key, q: scores(h, b, key // tile.rows, key % tile.rows, q // tile.lanes, q % tile.lanes)

    def _softmax(self, problem: Problem, tasks: Sequence[Dim]) -> tuple[Tensor, Tensor]:
        """The weights before they are divided by their sum, and the inverse of that sum."""
        keys, block, scores = attention_sizes(problem)[1], self.scoring.columns, self._scores(problem, tasks)
        peaks = compute(
            [*tasks, block], lambda h, b, q: over(MAX_OF_NUMBERS, [keys], lambda k: scores(h, b, k, q)), "peaks"
        )

        def weight(head: Expr, index: Expr, key: Expr, query: Expr) -> Expr:
            value = intrinsics.math(
                intrinsics.FLUSHED_EXP, intrinsics.shield(scores(head, index, key, query) - peaks(head, index, query))
            )
            if not problem.attributes.get("zero_nan"):
                return value
            # One NaN makes all of a query's weights NaN, and so 0. Mark that by a sum that is not positive.
            return intrinsics.let(value, lambda v: select(intrinsics.is_nan(v), like(0 - keys, v), v))

        weights = compute([*tasks, keys, block], weight, "weights")
        totals = compute([*tasks, block], lambda h, b, q: over(SUM, [keys], lambda k: weights(h, b, k, q)), "totals")

        def inverse(*i: Expr) -> Expr:
            return intrinsics.shield(select(totals(*i) <= 0, 0, like(1, totals) / totals(*i)))

        return weights, compute(totals.shape, inverse, "inverses")

    def schedule(self, sch: Schedule) -> None:
        head, block, _, step, *tile = loops_of(sch, OUTPUT)
        run_in_parallel(sch, [head, block])
        keep_in_registers(sch, tile)
        schedule_multiply(sch, "mixed", at=step)
        # A block of queries is a few vectors, which LLVM splits.
        sch.vectorize(loops_of(sch, "inverses", at=block)[-1])
        accumulate(sch, "totals", at=block, tile_rank=1)
        sch.vectorize(loops_of(sch, "weights", at=block)[-1])
        accumulate(sch, "peaks", at=block, tile_rank=1)
        *_, step, row, vector, lane = loops_of(sch, "scores", at=block)
        keep_in_registers(sch, [row, vector, lane])
        schedule_multiply(sch, "sums", at=step)
        sch.vectorize(loops_of(sch, "queries", at=block)[-1])


def attention_sizes(problem: Problem) -> tuple[Dim, Dim, Dim, Dim]:
    """The queries, the keys, the length of a query and the length of a value."""
    queries, width = problem.result.destination.shape[-2:]
    return queries, problem.inputs[2].shape[-2], problem.inputs[0].shape[-1], width


def _reader(matrices: Operand, heads: Sequence[Dim]) -> Callable[..., Expr]:
    return lambda head, *i: matrices(*broadcast_indices(matrices.shape[:-2], dims.unravel(head, heads), heads), *i)


def _turned_masks(problem: Problem, blocks: Dim, width: int) -> dict[int, Callable[..., Expr]]:
    """A mask with a row for each query would be read a lane at a time, so a constant one is transposed beforehand.

    By source, this gives a stored element from the block, the query within it, and the mask's own indices.
    """

    def is_worth_turning(mask: Operand | None) -> bool:
        return mask is not None and mask.is_constant and mask.info.rank > 1 and mask.shape[-2] > 1

    def turned(mask: Operand) -> Callable[..., Expr]:
        *outer, rows, keys = mask.shape

        def entry(*i: Expr) -> Expr:
            *matrix, block, key, within = i
            return mask(*matrix, tirx.min(block * width + within, dims.as_expr(rows - 1)), key)

        buffer = materialize(problem, [*outer, blocks, keys, width], entry, mask.info.dtype)
        return lambda block, within, *i: buffer.stored(*i[:-2], block, i[-1], within)

    masks = [*filter(is_worth_turning, dict.fromkeys(problem.inputs[3:]))] if isinstance(blocks, int) else []
    return {key: turned(mask) for key, read in problem.result.sources.items() for mask in masks if read == mask.stored}


def _in_whole_vectors(problem: Problem, values: Operand, width: Dim) -> Operand:
    """The values, copied if their rows are strided or end inside a tile."""
    *rows, own = values.shape
    if dims.same(own, width) and dims.is_constant(values.info.steps[-1], 1):
        return values
    return materialize(problem, [*rows, width], lambda *i: guarded([i[-1] < own], values(*i), 0))
