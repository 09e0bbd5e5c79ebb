"""Making a `tvm_ops.Loop`, which all operators that repeat are written with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Var, variables
from tvm_ops.graph import edit, values
from tvm_ops.graph.control import forms
from tvm_ops.graph.control.aggregates import AnySequence, Cut, Listed, Packed, RanksDiffer, Shaped, unwrap, wrap
from tvm_ops.graph.control.scope import Body, Scope, set_token
from tvm_ops.ops.registry import DIALECT


@dataclass(frozen=True)
class Iteration:
    carried: Sequence[ir.Value] = ()
    rows: Sequence[ir.Value] = ()  # Each is joined along its first axis with those of the other iterations.
    goes_on: Any = True


Step = Callable[[Scope, Var, list[ir.Value]], Iteration]


def repeat(
    op: Scope, trips: Dim | None, initial: Sequence[ir.Value], step: Step, starts: Any = True
) -> tuple[list[ir.Value], list[ir.Value]]:
    """The final carried values, and the joined rows. `step` builds an iteration from its number and the carried values.

    The body is first built for the initial shapes, and then again with each size open that an iteration changes.
    """
    initial = [settled(op, value) for value in initial]
    assumed = [forms.form_of(op, value, set()) for value in initial]
    while True:
        loop = _Loop(op)
        with loop.body.discarded_on_error():
            parameters = iter([loop.parameter(part) for form in assumed for part in forms.parts(form)])
            iteration = step(loop.body, loop.counter, [forms.put_together(loop.body, parameters, f) for f in assumed])
            carried = [settled(loop.body, value) for value in iteration.carried]
            found = [_widened(a, forms.form_of(loop.body, b, loop.own_symbols)) for a, b in zip(assumed, carried)]
            if found == assumed:
                for first, following, form in zip(initial, carried, assumed):
                    for pair in zip(forms.take_apart(op, first, form), forms.take_apart(loop.body, following, form)):
                        loop.carry(*pair)
                shapes = [loop.gather(rows) for rows in iteration.rows]
                results = iter(loop.close(trips, starts, iteration.goes_on))
                break
        loop.body.discard()
        assumed = found
    finals = [forms.put_together(op, results, form) for form in assumed]
    return finals, [op.reshape(flat, loop.final_shape(shape)) for flat, shape in zip(results, shapes)]


def _widened(before: forms.Form, after: forms.Form) -> forms.Form:
    try:
        return forms.join(before, after)
    except RanksDiffer as error:
        raise Error(f"what it carries must keep its rank from one iteration to the next: {error}") from error


def settled(op: Scope, value: ir.Value) -> ir.Value:
    """The same value, with a `Cut` turned into a sequence that can change."""
    cut = unwrap(value)
    return mapped(op, [cut], lambda _, parts: parts, 1)[0] if isinstance(cut, Cut) else value


def mapped(
    op: Scope,
    sequences: Sequence[AnySequence],
    function: Callable[[Scope, list[ir.Value]], list[ir.Value]],
    outputs: int,
) -> list[ir.Value]:
    """Sequences of the function's results for the elements at each position."""
    length = sequences[0].length(op)
    if isinstance(length, int) and (length <= values.MOST_NUMBERS or isinstance(sequences[0], Listed)):
        results = [function(op, [each.at(op, index) for each in sequences]) for index in range(length)]
        return [wrap(Listed(tuple(each[output] for each in results))) for output in range(outputs)]

    def step(body: Scope, index: Var, so_far: list[ir.Value]) -> Iteration:
        results = function(body, [each.at(body, index) for each in sequences])
        return Iteration([spliced(body, old, None, None, [new]) for old, new in zip(so_far, results)])

    return repeat(op, length, [wrap(Listed(()))] * outputs, step)[0]


def spliced(op: Scope, value: ir.Value, first: Dim | None, end: Dim | None, new: Sequence[ir.Value]) -> ir.Value:
    """A sequence with `new` in place of the elements from `first` to before `end`. None is the sequence's end."""
    sequence = unwrap(value := settled(op, value))
    if isinstance(sequence, Listed) and all(each is None or isinstance(each, int) for each in (first, end)):
        after = () if end is None else sequence.elements[end:]
        return wrap(Listed((*sequence.elements[:first], *new, *after)))
    added = Listed(tuple(new))
    both = [forms.form_of(op, each, set()) for each in (value, wrap(added))]
    element = forms.common_element(*both)
    assert isinstance(sequence, Listed | Packed)
    whole = sequence.packed(op, element)
    pieces = [whole if first is None else whole.between(op, 0, first), added.packed(op, element)]
    pieces += [] if end is None else [whole.between(op, end, whole.length(op))]
    data, table = ([getattr(piece, name) for piece in pieces] for name in ("data", "table"))
    return wrap(Packed(op("Concat", *data, axis=0), op("Concat", *table, axis=0), element))


class _Loop:
    """A loop under construction."""

    def __init__(self, outer: Scope) -> None:
        self._outer, self.body = outer, Body(outer)
        self.counter = dims.size_symbol(f"the iteration of {outer.label}")
        self._symbols = [self.counter]
        self._first: dict[Var, Dim] = {self.counter: 0}
        self._next: dict[Var, Dim] = {self.counter: self.counter + 1}
        self._last: dict[Var, Dim] = {}
        self._initial: list[ir.Value] = []
        self._following: list[ir.Value] = []

    @property
    def own_symbols(self) -> set[Var]:
        return {*self._symbols, *self.body.own_symbols}

    def _symbol(self) -> Var:
        self._symbols.append(dims.size_symbol(f"size {len(self._symbols)} of {self._outer.label}"))
        return self._symbols[-1]

    def parameter(self, part: Shaped) -> ir.Value:
        return self.body.parameter(TensorInfo(tuple(part.shape([self._symbol() for _ in part.open_axes])), part.dtype))

    def carry(self, initial: ir.Value, following: ir.Value) -> None:
        """Give the next parameter its values."""
        parameter = self.body.graph.inputs[len(self._initial)]
        for size, first, then in zip(*map(self.body.shape, (parameter, initial, following))):
            if not isinstance(size, int) and any(size.same_as(symbol) for symbol in self._symbols):
                self._first[size], self._next[size] = first, then
        self._initial.append(initial)
        self._following.append(following)

    def gather(self, rows: ir.Value) -> list[Dim]:
        """Carry a flat tensor that each iteration appends to. Return the shape of what it holds."""
        info, body, count = self.body.info(rows), self.body, self._symbol()
        so_far = self.parameter(Shaped(info.dtype, (None,)))
        self.carry(self._outer.zeros([0], info.dtype), body("Concat", so_far, body.flatten(rows), axis=0))
        self._first[count], self._next[count] = 0, count + info.shape[0]
        shape: list[Dim] = [count]
        for size in info.shape[1:]:
            if self.own_symbols.isdisjoint(dims.symbols_in([size])):
                shape.append(size)
                continue
            shape.append(earlier := self._symbol())
            self._first[earlier], self._next[earlier] = 0, size
            is_same = tirx.any(self.counter == 0, earlier == size)
            body.require(tirx.convert(is_same), "the tensors that it joins differ in shape")
        return shape

    def close(self, trips: Dim | None, starts: Any, goes_on: Any) -> list[ir.Value]:
        """Add the node, and return the parameters' final values."""
        conditions = [] if trips is None else [self.counter < dims.as_expr(trips)]
        if trips is not None and dims.decide(goes_on):
            self._solve(dims.choose(starts, dims.maximum(trips, 0), 0))
            conditions.append(tirx.convert(starts))
        elif dims.decide(goes_on) and dims.decide(starts):
            raise Error("it never ends: it has no trip count, and its condition is always true")
        else:
            flag = self._symbol()
            self._first[flag], self._next[flag] = dims.choose(starts, 1, 0), dims.choose(goes_on, 1, 0)
            conditions.append(flag > 0)
        body = self.body.close(self._following, [self._next[symbol] for symbol in self._symbols])
        node = edit.insert(self._outer.anchor, f"{DIALECT}.Loop", self._initial, 1 + len(body.inputs), {"body": body})
        set_token(node, [tirx.all(*conditions), *(self._first[symbol] for symbol in self._symbols)])
        node.outputs[0].meta["bound"] = self._symbols
        for result, parameter in zip(node.outputs[1:], body.inputs):
            info = values.info(parameter)
            values.set_info(result, info.replace(shape=[dims.replace(size, self._last) for size in info.shape]))
        return list(node.outputs[1:])

    def _solve(self, count: Dim) -> None:
        """Find the last values of sizes that grow evenly, so that the results' shapes are known before the loop."""
        own = self.own_symbols
        for symbol in self._symbols:
            growth = dims.simplify(dims.as_expr(self._next[symbol]) - symbol)
            if own.isdisjoint(variables(dims.as_expr(growth))):
                self._last[symbol] = dims.maximum(dims.simplify(self._first[symbol] + growth * count), 0)

    def final_shape(self, shape: Sequence[Dim]) -> list[Dim]:
        # Only an iteration checks that its sizes are not negative, and there may be none.
        return [dims.maximum(dims.replace(size, self._last), 0) for size in shape]
