"""Attention in one pass over the keys, with a running softmax, so that the scores never leave shared memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import element
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, identity
from tvm_ops.ops.broadcast import broadcast_indices
from tvm_ops.ops.build import guarded, like, select
from tvm_ops.ops.sequential import Array, bind, loop
from tvm_ops.schedules.cpu.attention import attention_sizes
from tvm_ops.schedules.cuda.kernel import GpuImplementation, barrier, device_call, gpu_of, shuffle_xor, unrolled
from tvm_ops.schedules.cuda.products.block import (
    Block,
    Layout,
    Matrix,
    Tile,
    blocks,
    commit,
    is_by_column,
    last_two_axes,
    registers,
    wait,
)
from tvm_ops.schedules.cuda.products.multiply import ARITHMETIC, FRAGMENT, Sums, precision_of, sums_layout
from tvm_ops.schedules.problem import Problem, always, decline_unless_float32
from tvm_ops.schedules.sizes import named
from tvm_ops.targets import Cpu

_LANES = 4  # The threads that share a query. With the padding of a tile's lines, no two of a warp meet in a bank.
_LONGEST_HEAD = 128
_STEP_CYCLES = 600  # A round figure for the barriers and the waiting in one step.


@dataclass(frozen=True)
class GpuAttention(GpuImplementation):
    """A block takes `queries` of one head, and `keys` at a time. The next copy runs beside each product."""

    name = "cuda_attention"

    precision: str
    queries: int
    keys: int

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        if not all(isinstance(size, int) and size <= _LONGEST_HEAD for size in attention_sizes(problem)[2:]):
            return f"a head's size is open or over {_LONGEST_HEAD}"
        return decline_unless_float32(problem)

    @classmethod
    def reads_any_layout(cls, position: int, info: TensorInfo, target: Cpu) -> bool:
        return position == 1

    @classmethod
    def candidates(cls, problem: Problem) -> Iterator[Self]:
        for queries, keys in itertools.product((32, 64), repeat=2):
            each = cls(precision_of(problem, 3), queries, keys)
            if sum(layout.nbytes for layout in each._layouts(problem)) <= gpu_of(problem).shared_bytes:
                yield each

    def cost(self, problem: Problem) -> float:
        queries, keys, depth, width = map(dims.estimate, attention_sizes(problem))
        count = dims.estimate(dims.product(problem.result.destination.shape[:-2])) * math.ceil(queries / self.queries)
        step = self.queries * self.keys * (depth + width) / ARITHMETIC[self.precision].rate + _STEP_CYCLES
        return math.ceil(count / gpu_of(problem).multiprocessors) * math.ceil(keys / self.keys) * step

    def _layouts(self, problem: Problem) -> list[Layout]:
        """Of the queries, the keys, the values, the weights, and the sums of either product."""
        dtype, (*_, depth, width) = ARITHMETIC[self.precision].dtype, attention_sizes(problem)
        # Two warps share a row of fragments.
        depth, width = dims.ceil_div(depth, FRAGMENT) * FRAGMENT, dims.ceil_div(width, 2 * FRAGMENT) * 2 * FRAGMENT
        keys = (self.keys, depth) if is_by_column(problem.inputs[1]) else (depth, self.keys)
        shapes = [(self.queries, depth), keys, (self.keys, width), (self.queries, self.keys)]
        return [
            *(Layout(lines, length, dtype) for lines, length in shapes),
            sums_layout(self.queries, max(self.keys, width)),
        ]

    def emit(self, problem: Problem) -> None:
        queries, *_, width = attention_sizes(problem)
        output, finisher = problem.result.destination, problem.finisher()
        grid = [*output.shape[:-2], dims.ceil_div(queries, self.queries)]
        with blocks(problem, self, grid, self.queries * _LANES, output) as block:
            *head, index = block.indices
            tiles = [*map(Tile.allocate, self._layouts(problem))]
            self._attend(problem, block, tiles)
            barrier()
            corner = [index * self.queries, 0]
            block.write(tiles[-1], corner, [queries, width], lambda y, x, value: finisher([*head, y, x], value))

    def _attend(self, problem: Problem, block: Block, tiles: Sequence[Tile]) -> None:
        """Leave the block's results in the last tile."""
        q, k, v, weights, sums = tiles
        keys, width, by_column = attention_sizes(problem)[1], v.layout.length, is_by_column(problem.inputs[1])
        row, lane = dims.unravel(block.thread, [self.queries, _LANES])

        def fetch_keys(first: Dim) -> None:
            block.fetch(k, _matrix(problem, block, 1, by_column), *((first, 0) if by_column else (0, first)))
            commit()

        def multiply(a: Tile, b: Tile, columns: int, by_column: bool) -> None:
            product = Sums.zeros(block, self.precision, self.queries, columns, by_column)
            product.add_product(a, b)
            product.store(sums)
            barrier()

        softmax, mixed = _RunningSoftmax(bool(problem.attributes.get("zero_nan"))), registers(width // _LANES)
        block.fetch(q, _matrix(problem, block, 0), block.indices[-1] * self.queries, 0)
        fetch_keys(0)
        with loop(named(dims.ceil_div(keys, self.keys))) as step:
            wait(0)
            barrier()
            block.fetch(v, _matrix(problem, block, 2), step * self.keys, 0)
            commit()
            multiply(q, k, self.keys, by_column)
            fetch_keys((step + 1) * self.keys)
            count = self.keys // _LANES
            scores = registers(count)
            with unrolled(count) as i:
                key = i * _LANES + lane
                scores[i] = self._score(problem, block, row, step * self.keys + key, sums[row, key])
            shrinking = softmax.weigh(scores, count)
            with unrolled(count) as i:
                weights[row, i * _LANES + lane] = scores[i]
            wait(1)
            barrier()
            multiply(weights, v, width, False)
            with unrolled(width // _LANES) as i:
                mixed[i] = mixed[i] * shrinking + sums[row, i * _LANES + lane]
        wait(0)
        inverse = softmax.inverse(keys)
        with unrolled(width // _LANES) as i:
            sums[row, i * _LANES + lane] = mixed[i] * inverse

    def _score(self, problem: Problem, block: Block, row: Expr, key: Expr, product: Expr) -> Expr:
        """Scaled and masked by the operator's own expression."""
        (queries, keys, _, _), (*head, index) = attention_sizes(problem), block.indices
        stage, query = problem.stage("scores"), index * self.queries + row
        heads = broadcast_indices([*map(dims.simplify, stage.shape[:-2])], head, problem.result.destination.shape[:-2])
        sources = {**problem.result.sources, identity(problem.stage("products")): always(product)}
        return guarded([query < queries, key < keys], element(stage, [*heads, query, key], sources), -math.inf)


class _RunningSoftmax:
    """A query's largest score so far, and one lane's part of the sum of its weights."""

    def __init__(self, zero_nan: bool) -> None:
        self._zero_nan, self._peak, self._total = zero_nan, registers(1, -math.inf), registers(1)

    def weigh(self, scores: Array, count: int) -> Expr:
        """Turn scores into weights. Returns the factor that puts what the earlier weights made on the same scale."""
        earlier = bind(self._peak[0])
        with unrolled(count) as i:
            self._peak[0] = _larger(self._peak[0], scores[i])
        _combine_lanes(self._peak, _larger)
        # While all keys are masked, their weights are 0 and not the NaN of inf - inf.
        base = bind(select(self._peak[0] == like(-math.inf, earlier), 0, self._peak[0]))
        shrinking = bind(intrinsics.math("exp", earlier - base))
        self._total[0] *= shrinking
        with unrolled(count) as i:
            weight = bind(intrinsics.math("exp", scores[i] - base))
            self._total[0] += weight
            scores[i] = self._cleaned(weight)
        return self._cleaned(shrinking)

    def inverse(self, keys: Dim) -> Expr:
        _combine_lanes(self._total, lambda a, b: a + b)
        total = self._total[0]
        return bind(select(total > 0 if self._zero_nan else dims.as_expr(keys) > 0, like(1, total) / total, 0))

    def _cleaned(self, weight: Expr) -> Expr:
        return select(intrinsics.is_nan(weight), 0, weight) if self._zero_nan else weight


def _larger(a: Expr, b: Expr) -> Expr:
    """Passes over NaN, which reaches the sum through its own weight."""
    return device_call("float32", "fmaxf", a, b)


def _combine_lanes(cell: Array, combine: Callable[[Expr, Expr], Expr]) -> None:
    for bit in range(_LANES.bit_length() - 1):
        cell[0] = combine(cell[0], shuffle_xor(cell[0], 1 << bit))


def _matrix(problem: Problem, block: Block, position: int, by_column: bool = False) -> Matrix:
    operand, heads = problem.inputs[position], problem.result.destination.shape[:-2]
    return last_two_axes(operand, broadcast_indices(operand.shape[:-2], block.indices[:-1], heads), by_column)
