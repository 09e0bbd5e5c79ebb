"""The part of LSTM, GRU and RNN that must go step by step. `graph/composites/recurrent.py` supplies the rest."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.inline import Reader
from tvm_ops.expr.intrinsics import checked
from tvm_ops.expr.walk import Expr, Tensor, dtype_of
from tvm_ops.ops.build import all_of, at, compute, guarded, kept, require_shape, select, shape_of
from tvm_ops.ops.cells import CELLS, Step, by_direction, named_activations
from tvm_ops.ops.registry import DIALECT, operator
from tvm_ops.ops.sequential import Array, bind, loop, sequential, tasks, when, working


@dataclass(frozen=True)
class Loops:
    """The inner loops of a step, in their plainest form. A target's implementation brings its own."""

    weights: Tensor  # By (direction, gate and unit, unit of the state).
    rows: int = 1  # The sequences that go through time together.

    def units(self) -> AbstractContextManager[Expr]:
        return loop(shape_of(self.weights)[-1])

    def multiply(self, state: Array, gates: range, direction: Expr, rows: Expr, time: Expr) -> Reader:
        size = shape_of(self.weights)[-1]
        sums = working([self.rows, len(gates) * size], dtype_of(self.weights))
        with loop(rows) as row, loop(len(gates) * size) as column:
            sums[row, column] = 0
            with loop(size) as k:
                sums[row, column] += state[row, k] * at(self.weights, direction, gates.start * size + column, k)
        return lambda row, gate, unit: sums[row, (gate - gates.start) * size + unit]


@operator("Recurrence", domain=DIALECT)
def recurrence(
    projected: Tensor,
    weights: Tensor,
    extra: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    *,
    cell: str,
    direction: str,
    variant: int = 0,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    loops: Loops | None = None,
) -> list[Tensor]:
    """`projected` is by (time, sequence, direction and gate and unit). `variant` is the cell's own flag."""
    kind, inner, dtype = CELLS[cell], loops or Loops(weights), dtype_of(projected)
    (steps, batch, _), (directions, _, size) = shape_of(projected), shape_of(weights)
    given = {"sequence_lens": lengths, "initial_h": initial_h, "initial_c": initial_c}
    for name, tensor in given.items():
        if tensor is not None:
            require_shape(tensor, name, [batch] if tensor is lengths else [directions, batch, size])
    count, is_both = len(kind.default_activations), direction == "bidirectional"
    names = activations or kind.default_activations * 2
    if len(names) not in (count * (1 + is_both), count * 2):
        raise Error(f"there are {len(names)} activations, and each direction needs {count}")
    functions = named_activations(names, activation_alpha, activation_beta)
    length_of = _lengths(lengths, batch, steps)

    def fill(y: Array, *finals: Array) -> None:
        with tasks([directions, dims.ceil_div(batch, inner.rows)]) as (way, block):
            first = block * inner.rows
            rows = bind(tirx.Min(dims.as_expr(inner.rows), batch - first))
            is_reversed = way > 0 if is_both else direction == "reverse"
            states = [working([inner.rows, size], dtype) for _ in range(2)]
            for state, initial in zip(states, (initial_h, initial_c)):
                with loop(inner.rows) as row, inner.units() as unit:
                    state[row, unit] = (
                        0 if initial is None else guarded([row < rows], initial(way, first + row, unit), 0)
                    )

            with loop(steps) as time:

                def moment(row: Expr) -> Expr:
                    return select(is_reversed, length_of(first + row) - 1 - time, time)

                @contextmanager
                def units() -> Iterator[tuple[Expr, Expr]]:
                    with loop(rows) as row, when(time < length_of(first + row)), inner.units() as unit:
                        yield row, unit

                def share(row: Expr, gate: int, unit: Expr) -> Expr:
                    return projected(moment(row), first + row, (way * kind.gates + gate) * size + unit)

                step = Step(
                    hidden=states[0],
                    memory=states[1],
                    activations=[by_direction(way, functions[i], functions[i + count * is_both]) for i in range(count)],
                    clip=clip,
                    multiply=lambda state, gates: inner.multiply(state, gates, way, rows, time),
                    units=units,
                    projected=share,
                    extra=None if extra is None else lambda gate, unit: extra(way, gate * size + unit),
                )
                kind.step(step, bool(variant))
                with units() as (row, unit):
                    y[moment(row), way, first + row, unit] = step.hidden[row, unit]
                with loop(rows) as row, when(time >= length_of(first + row)), inner.units() as unit:
                    y[time, way, first + row, unit] = 0

            for final, state in zip(finals, states):
                with loop(rows) as row, inner.units() as unit:
                    final[way, first + row, unit] = select(length_of(first + row) > 0, state[row, unit], 0)

    finals = [([directions, batch, size], dtype)] * kind.states
    return sequential(fill, ([steps, directions, batch, size], dtype), *finals)


def _lengths(lengths: Tensor | None, batch: Dim, steps: Dim) -> Reader:
    def length(sequence: Expr) -> Expr:
        if lengths is None:
            return dims.as_expr(steps)
        value = lengths(sequence).astype("int64")
        return checked(all_of([value >= 0, value <= steps]), value, "a sequence's length is negative or beyond X's")

    return length if lengths is None else kept(compute([batch], length))
