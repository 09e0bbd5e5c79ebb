"""LSTM, GRU and RNN. The input's share of all steps is one MatMul, and only the state's share goes step by step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import narrowed_like, reshape, widened
from tvm_ops.graph.values import Builder
from tvm_ops.ops.build import one_of
from tvm_ops.ops.cells import CELLS
from tvm_ops.ops.registry import DIALECT, Pattern, operator


@operator("RNN", Pattern.COMPOSITE)
def rnn(
    op: Builder,
    x: ir.Value,
    w: ir.Value,
    r: ir.Value,
    b: ir.Value | None = None,
    sequence_lens: ir.Value | None = None,
    initial_h: ir.Value | None = None,
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[ir.Value]:
    step = {"activations": activations, "activation_alpha": activation_alpha, "activation_beta": activation_beta}
    layer = _Layer(op, "RNN", x, direction, layout)
    return layer.run(w, r, b, None, sequence_lens, [initial_h], hidden_size, clip=clip, **step)


@operator("GRU", Pattern.COMPOSITE)
def gru(
    op: Builder,
    x: ir.Value,
    w: ir.Value,
    r: ir.Value,
    b: ir.Value | None = None,
    sequence_lens: ir.Value | None = None,
    initial_h: ir.Value | None = None,
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[ir.Value]:
    step = {"activations": activations, "activation_alpha": activation_alpha, "activation_beta": activation_beta}
    layer = _Layer(op, "GRU", x, direction, layout, linear_before_reset)
    return layer.run(w, r, b, None, sequence_lens, [initial_h], hidden_size, clip=clip, **step)


@operator("LSTM", Pattern.COMPOSITE)
def lstm(
    op: Builder,
    x: ir.Value,
    w: ir.Value,
    r: ir.Value,
    b: ir.Value | None = None,
    sequence_lens: ir.Value | None = None,
    initial_h: ir.Value | None = None,
    initial_c: ir.Value | None = None,
    p: ir.Value | None = None,
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[ir.Value]:
    step = {"activations": activations, "activation_alpha": activation_alpha, "activation_beta": activation_beta}
    layer = _Layer(op, "LSTM", x, direction, layout, input_forget)
    return layer.run(w, r, b, p, sequence_lens, [initial_h, initial_c], hidden_size, clip=clip, **step)


class _Layer:
    def __init__(self, op: Builder, cell: str, x: ir.Value, direction: str, layout: int, variant: int = 0) -> None:
        one_of("direction", direction, ("forward", "reverse", "bidirectional"))
        one_of("layout", layout, (0, 1))
        self._op, self._cell, self._x, self._direction, self._variant = op, cell, x, direction, variant
        self._is_batch_first, self._directions = bool(layout), 1 + (direction == "bidirectional")

    def run(
        self,
        w: ir.Value,
        r: ir.Value,
        b: ir.Value | None,
        peepholes: ir.Value | None,
        lengths: ir.Value | None,
        initial: list[ir.Value | None],
        hidden_size: int | None,
        **step: Any,
    ) -> list[ir.Value]:
        op, gates = self._op, CELLS[self._cell].gates
        if any(values.info(each).rank != 3 for each in (self._x, r, *filter(None, initial))):
            raise Error("X, R and the initial states must have rank 3")
        if step["clip"] is not None and not step["clip"] > 0:
            raise Error(f"clip is {step['clip']}, and must be positive")
        size = values.info(r).shape[-1] if hidden_size is None else hidden_size
        depth = values.info(self._x).shape[-1]
        w, r = self._weights(w, "W", gates * size, depth), self._weights(r, "R", gates * size, size)
        matrix = reshape(op, w, [self._directions * gates * size, depth])
        projected = op("MatMul", self._swapped(widened(op, self._x)), op("Transpose", matrix))
        extra = None if peepholes is None else self._weights(peepholes, "P", 3 * size)
        if b is not None:
            bias, scaled = self._biases(self._weights(b, "B", 2 * gates * size), size)
            projected, extra = op("Add", projected, op("Reshape", bias, [-1])), scaled or extra
        states = [state and self._swapped(widened(op, state)) for state in initial]
        step |= {"cell": self._cell, "direction": self._direction, "variant": self._variant}
        step = {name: value for name, value in step.items() if value != []}
        y, *finals = op(f"{DIALECT}.Recurrence", projected, r, extra, lengths, *states, outputs=1 + len(states), **step)
        results = [op("Transpose", y, perm=[2, 0, 1, 3]) if self._is_batch_first else y, *map(self._swapped, finals)]
        return [narrowed_like(op, result, self._x) for result in results]

    def _biases(self, b: ir.Value, size: Dim) -> tuple[ir.Value, ir.Value | None]:
        """The sum of the two biases, and the part that must stay out of it because a reset gate scales it."""
        op = self._op
        first, second = op("Split", b, outputs=2, axis=1, num_outputs=2)
        if self._cell != "GRU" or not self._variant:
            return op("Add", first, second), None
        plain, scaled = op("Split", second, [2 * size, size], outputs=2, axis=1)
        zeros = op("ConstantOfShape", [self._directions, size], value=np.zeros(1, values.info(b).dtype))
        return op("Add", first, op("Concat", plain, zeros, axis=1)), scaled

    def _weights(self, value: ir.Value, name: str, *sizes: Dim) -> ir.Value:
        shape, wanted = values.info(value).shape, [self._directions, *map(dims.simplify, sizes)]
        if len(shape) != len(wanted):
            raise Error(f"{name} has rank {len(shape)}, and must have rank {len(wanted)}")
        for actual, size in zip(shape, wanted):
            require_equal(actual, size, f"{name} must have the shape {wanted}, and these sizes differ")
        return widened(self._op, value)

    def _swapped(self, value: ir.Value) -> ir.Value:
        return self._op("Transpose", value, perm=[1, 0, 2]) if self._is_batch_first else value
