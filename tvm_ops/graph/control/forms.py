"""The form in which a value leaves a branch or an iteration: a list of tensors that suits every case."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir
import tvm_ffi
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.walk import Var
from tvm_ops.graph.control.aggregates import Listed, Maybe, Packed, Shaped, unwrap, wrap
from tvm_ops.graph.control.scope import Scope


@dataclass(frozen=True)
class ListOf:
    elements: tuple[Shaped, ...]


@dataclass(frozen=True)
class PackOf:
    element: Shaped


@dataclass(frozen=True)
class MaybeOf:
    content: "Form | None"


Form: TypeAlias = Shaped | ListOf | PackOf | MaybeOf


def form_of(op: Scope, value: ir.Value, hidden: set[Var]) -> Form:
    """Sizes that depend on the `hidden` symbols are left open."""
    match unwrap(value):
        case Listed(elements):
            return ListOf(tuple(Shaped.of(op, each).without(hidden) for each in elements))
        case Packed(element=element):
            return PackOf(element.without(hidden))
        case Maybe(content=content):
            return MaybeOf(None if content is None else form_of(op, content, hidden))
    return Shaped.of(op, value).without(hidden)


def join(a: Form, b: Form) -> Form:
    """The most definite form that holds the values of both."""
    if isinstance(a, MaybeOf) or isinstance(b, MaybeOf):
        contents = [each.content if isinstance(each, MaybeOf) else each for each in (a, b)]
        present = [each for each in contents if each is not None]
        return MaybeOf(functools.reduce(join, present) if present else None)
    if isinstance(a, Shaped) and isinstance(b, Shaped):
        return a.join(b)
    if isinstance(a, Shaped) or isinstance(b, Shaped):
        raise Error("a value is a tensor in one case and a sequence in another")
    if isinstance(a, ListOf) and isinstance(b, ListOf) and len(a.elements) == len(b.elements):
        return ListOf(tuple(map(Shaped.join, a.elements, b.elements)))
    return PackOf(common_element(a, b))


def common_element(*sequences: Form) -> Shaped:
    listed = [each for form in sequences if isinstance(form, ListOf) for each in form.elements]
    if not (elements := listed + [form.element for form in sequences if isinstance(form, PackOf)]):
        raise Error("the sequence is empty")
    return functools.reduce(Shaped.join, elements)


def parts(form: Form | None) -> list[Shaped]:
    match form:
        case Shaped():
            return [form]
        case ListOf(elements):
            return list(elements)
        case PackOf(element):
            columns = tvm_ffi.StructuralKey(dims.as_expr(len(element.open_axes)))
            return [Shaped(element.dtype, (None,)), Shaped("int64", (None, columns))]
        case MaybeOf(content):
            return [Shaped("bool", ()), *parts(content)]
    return []


def take_apart(op: Scope, value: ir.Value, form: Form) -> list[ir.Value]:
    """A tensor for each of the form's `parts`."""
    aggregate = unwrap(value)
    if isinstance(form, MaybeOf):
        maybe = aggregate if isinstance(aggregate, Maybe) else Maybe(tirx.const(True), value)
        flag = op.tensor([maybe.is_present], dtype="bool")
        if maybe.content is None or form.content is None:
            return [flag, *(_filler(op, part) for part in parts(form.content))]
        return [flag, *take_apart(op, maybe.content, form.content)]
    if isinstance(form, PackOf):
        assert isinstance(aggregate, Listed | Packed)
        packed = aggregate.packed(op, form.element)
        return [packed.data, packed.table]
    return list(aggregate.elements) if isinstance(aggregate, Listed) else [value]


def put_together(op: Scope, tensors: Iterator[ir.Value], form: Form) -> ir.Value:
    """The inverse of `take_apart`."""
    match form:
        case ListOf(elements):
            return wrap(Listed(tuple(next(tensors) for _ in elements)))
        case PackOf(element):
            return wrap(Packed(next(tensors), next(tensors), element))
        case MaybeOf(content):
            is_present = op.condition(next(tensors))
            return wrap(Maybe(is_present, None if content is None else put_together(op, tensors, content)))
    return next(tensors)


def _filler(op: Scope, part: Shaped) -> ir.Value:
    return op.zeros(part.shape([0] * len(part.open_axes)), part.dtype)
