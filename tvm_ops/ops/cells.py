"""One step of an LSTM, a GRU or a plain recurrent network, and the activations that they may name."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr.inline import Reader
from tvm_ops.expr.intrinsics import let, math
from tvm_ops.expr.walk import Expr
from tvm_ops.ops.activation import clamp, softplus
from tvm_ops.ops.build import like, select
from tvm_ops.ops.sequential import Array, bind

Activation: TypeAlias = Callable[[Expr], Expr]

# Each one's function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "relu": (lambda x: clamp(x, 0, None), ()),
    "tanh": (lambda x: math("tanh", x), ()),
    "sigmoid": (lambda x: math("sigmoid", x), ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: select(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: select(x < alpha, 0, x), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * math("tanh", beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: clamp(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: select(x < 0, alpha * math("expm1", x), x), (1.0,)),
    "softsign": (lambda x: x / (like(1, x) + math("fabs", x)), ()),
    "softplus": (softplus, ()),
}


@dataclass(frozen=True)
class NamedActivation:
    name: str
    parameters: tuple[float, ...]

    def __call__(self, x: Expr) -> Expr:
        function, _ = _ACTIVATIONS[self.name]
        return let(x, lambda v: function(v, *(like(each, v) for each in self.parameters)))


def named_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[NamedActivation]:
    """Only the activations that have an alpha, or a beta, take the next one from its list."""
    given = iter(alphas), iter(betas)
    if unknown := [name for name in names if name.lower() not in _ACTIVATIONS]:
        raise Error(f"the activation {unknown[0]!r} is none of {', '.join(_ACTIVATIONS)}")
    return [NamedActivation(name, tuple(map(next, given, _ACTIVATIONS[name][1]))) for name in map(str.lower, names)]


def by_direction(direction: Expr, forward: NamedActivation, backward: NamedActivation) -> Activation:
    if forward == backward:
        return forward
    return lambda x: let(x, lambda v: tirx.if_then_else(direction < 1, forward(v), backward(v)))


@dataclass(frozen=True)
class Step:
    """What a cell works with. Rows are those of a block of the batch."""

    hidden: Array
    memory: Array  # An LSTM's cell state. A GRU may use it within a step.
    activations: Sequence[Activation]
    clip: float | None
    # Multiplies a state by some gates' recurrent weights. The result is read by (row, gate, unit).
    multiply: Callable[[Array, range], Reader]
    # Runs through each (row, unit) of the sequences that have not ended.
    units: Callable[[], AbstractContextManager[tuple[Expr, Expr]]]
    projected: Reader  # The input's share of each (row, gate, unit), with the biases.
    extra: Reader | None  # By (gate, unit): an LSTM's peepholes, or the bias that a GRU's reset gate scales.

    def gate(self, activation: int, *terms: Any) -> Expr:
        total = sum(terms[1:], terms[0])
        return bind(self.activations[activation](total if self.clip is None else clamp(total, -self.clip, self.clip)))


def rnn(step: Step, _: bool) -> None:
    recurrent = step.multiply(step.hidden, range(1))
    with step.units() as (row, unit):
        step.hidden[row, unit] = step.gate(0, step.projected(row, 0, unit), recurrent(row, 0, unit))


def gru(step: Step, linear_before_reset: bool) -> None:
    update, reset, new = range(3)
    recurrent = step.multiply(step.hidden, range(3 if linear_before_reset else 2))

    def gate(index: int, row: Expr, unit: Expr) -> Expr:
        return step.gate(0, step.projected(row, index, unit), recurrent(row, index, unit))

    if not linear_before_reset:
        with step.units() as (row, unit):
            step.memory[row, unit] = gate(reset, row, unit) * step.hidden[row, unit]
        after_reset = step.multiply(step.memory, range(new, new + 1))
    with step.units() as (row, unit):
        if linear_before_reset:
            past = recurrent(row, new, unit)
            past = gate(reset, row, unit) * (past if step.extra is None else past + step.extra(0, unit))
        else:
            past = after_reset(row, new, unit)
        kept, candidate = gate(update, row, unit), step.gate(1, step.projected(row, new, unit), past)
        step.hidden[row, unit] = (like(1, kept) - kept) * candidate + kept * step.hidden[row, unit]


def lstm(step: Step, input_forget: bool) -> None:
    input_, output, forget, new = range(4)
    recurrent = step.multiply(step.hidden, range(4))
    with step.units() as (row, unit):

        def gate(index: int) -> Expr:
            terms = [step.projected(row, index, unit), recurrent(row, index, unit)]
            if step.extra is not None and index != new:
                terms.append(step.extra(index, unit) * step.memory[row, unit])
            return step.gate(int(index == new), *terms)

        written = gate(input_)
        kept = like(1, written) - written if input_forget else gate(forget)
        step.memory[row, unit] = kept * step.memory[row, unit] + written * gate(new)
        step.hidden[row, unit] = gate(output) * step.activations[2](step.memory[row, unit])


@dataclass(frozen=True)
class Cell:
    step: Callable[[Step, bool], None]
    gates: int
    default_activations: tuple[str, ...]
    states: int = 1


CELLS = {
    "RNN": Cell(rnn, 1, ("Tanh",)),
    "GRU": Cell(gru, 3, ("Sigmoid", "Tanh")),
    "LSTM": Cell(lstm, 4, ("Sigmoid", "Tanh", "Tanh"), states=2),
}
