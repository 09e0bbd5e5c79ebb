"""The operators on sequences and optionals."""

from typing import Any

import onnx_ir as ir
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Var
from tvm_ops.graph.control.aggregates import AnySequence, Cut, Listed, Maybe, Packed, unwrap, wrap
from tvm_ops.graph.control.repeat import Iteration, mapped, repeat, settled, spliced
from tvm_ops.graph.control.scope import Scope, structural
from tvm_ops.ops.build import axis_index


def _sequence(value: ir.Value) -> AnySequence:
    if not isinstance(sequence := unwrap(value), Listed | Packed | Cut):
        raise Error("its input is not a sequence")
    return sequence


def _index(op: Scope, sequence: ir.Value, position: ir.Value | None, beyond: int = 0) -> Dim:
    """A position counted from the start. It may lie `beyond` the last element, which is the default."""
    length = _sequence(sequence).length(op)
    given = -1 if position is None else op.integer(position, "the position")
    is_inside = tirx.all(tirx.convert(given >= -length), tirx.convert(given < length + beyond))
    op.require(is_inside, f"the position {given} is out of range for a sequence of length {length}")
    return dims.choose(given < 0, dims.simplify(given + length), given)


def _require_one_type(op: Scope, tensors: tuple[ir.Value, ...]) -> None:
    if len(types := {op.info(each).dtype for each in tensors}) > 1:
        raise Error(f"the elements of a sequence must have one type, and have {' and '.join(sorted(types))}")


@structural("SequenceEmpty")
def sequence_empty(op: Scope, *, dtype: int = 1) -> ir.Value:
    """A sequence with no elements. It takes its type from the first one that is added."""
    return wrap(Listed(()))


@structural("SequenceConstruct")
def sequence_construct(op: Scope, *inputs: ir.Value) -> ir.Value:
    """A sequence of the inputs."""
    _require_one_type(op, inputs)
    return wrap(Listed(inputs))


@structural("SplitToSequence")
def split_to_sequence(
    op: Scope, input: ir.Value, split: ir.Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> ir.Value:
    """A sequence of the parts of a tensor along an axis."""
    axis = axis_index(axis, op.info(input).rank)
    if split is None:
        return wrap(Cut(input, axis, 1, bool(keepdims)))
    if op.info(split).rank != 1:
        size = op.integer(split, "split")
        op.require(size > 0, f"split is {size}, and must be positive")
        # The standard ignores keepdims beside a split, but this is how PyTorch writes unbind and onnxruntime reads it.
        return wrap(Cut(input, axis, dims.maximum(size, 1), bool(keepdims) or not dims.is_constant(size, 1)))
    total = op.integer(op("ReduceSum", split), "split")
    op.require(dims.as_expr(total) == op.shape(input)[axis], "the sum of the parts and the size of the axis differ")
    return wrap(Cut(input, axis, split, True))


@structural("SequenceLength")
def sequence_length(op: Scope, input_sequence: ir.Value) -> ir.Value:
    """The number of elements."""
    return op.tensor([_sequence(input_sequence).length(op)])


@structural("SequenceAt")
def sequence_at(op: Scope, input_sequence: ir.Value, position: ir.Value) -> ir.Value:
    """The element at a position."""
    return _sequence(input_sequence).at(op, _index(op, input_sequence, position))


@structural("SequenceInsert")
def sequence_insert(
    op: Scope, input_sequence: ir.Value, tensor: ir.Value, position: ir.Value | None = None
) -> ir.Value:
    """A sequence with one more element, by default at the end."""
    sequence = _sequence(input_sequence)
    _require_one_type(op, (tensor, *(sequence.elements[:1] if isinstance(sequence, Listed) else ())))
    index = None if position is None else _index(op, input_sequence, position, beyond=1)
    return spliced(op, input_sequence, index, index, [tensor])


@structural("SequenceErase")
def sequence_erase(op: Scope, input_sequence: ir.Value, position: ir.Value | None = None) -> ir.Value:
    """A sequence without one element, by default the last."""
    index = _index(op, input_sequence, position)
    return spliced(op, input_sequence, index, dims.simplify(index + 1), [])


@structural("ConcatFromSequence")
def concat_from_sequence(op: Scope, input_sequence: ir.Value, *, axis: int, new_axis: int = 0) -> ir.Value:
    """The elements, joined along one of their axes or along a new one."""
    sequence = _sequence(input_sequence)
    length = sequence.length(op)
    op.require(length > 0, "the sequence is empty")
    if isinstance(sequence, Listed):
        parts = [op("Unsqueeze", each, [axis]) if new_axis else each for each in sequence.elements]
        return op("Concat", *parts, axis=axis)
    if isinstance(sequence, Packed) and not sequence.element.open_axes:
        shape = sequence.element.shape([])
        axis = axis_index(axis, len(shape) + bool(new_axis))
        stacked = op.move_axis(op.reshape(sequence.data, [length, *shape]), 0, axis)
        return stacked if new_axis else op.reshape(stacked, [*shape[:axis], length * shape[axis], *shape[axis + 1 :]])

    def step(inner: Scope, index: Var, _: list[ir.Value]) -> Iteration:
        part = sequence.at(inner, index)
        if new_axis:
            return Iteration(rows=[inner("Unsqueeze", part, [0])])
        return Iteration(rows=[inner.move_axis(part, axis_index(axis, inner.info(part).rank), 0)])

    (joined,) = repeat(op, length, [], step)[1]
    return op.move_axis(joined, 0, axis_index(axis, op.info(joined).rank))


@structural("SequenceMap")
def sequence_map(op: Scope, input_sequence: ir.Value, *additional_inputs: ir.Value, body: ir.Graph) -> list[ir.Value]:
    """Apply a subgraph to the elements at each position. A tensor among the inputs is passed whole."""
    inputs = [input_sequence, *additional_inputs]
    sequences = [_sequence(input_sequence), *(_sequence(each) for each in additional_inputs if unwrap(each))]
    for other in sequences:
        op.require(dims.as_expr(other.length(op)) == sequences[0].length(op), "the sequences differ in length")

    def apply(inner: Scope, elements: list[ir.Value]) -> list[ir.Value]:
        left = iter(elements)
        return inner.inline(body, [next(left) if unwrap(each) else each for each in inputs])

    return mapped(op, sequences, apply, len(body.outputs))


@structural("Optional")
def optional(op: Scope, input: ir.Value | None = None, *, type: Any = None) -> ir.Value:
    """An optional that holds the input, or nothing."""
    return wrap(Maybe(tirx.const(input is not None), None if input is None else settled(op, input)))


@structural("OptionalHasElement")
def optional_has_element(op: Scope, input: ir.Value | None = None) -> ir.Value:
    """Whether an optional holds something."""
    maybe = None if input is None else unwrap(input)
    return op.tensor([maybe.is_present if isinstance(maybe, Maybe) else input is not None], dtype="bool")


@structural("OptionalGetElement")
def optional_get_element(op: Scope, input: ir.Value) -> ir.Value:
    """What an optional holds."""
    if not isinstance(maybe := unwrap(input), Maybe):
        return input
    op.require(maybe.content is not None and maybe.is_present, "the optional is empty")
    assert maybe.content is not None
    return maybe.content
