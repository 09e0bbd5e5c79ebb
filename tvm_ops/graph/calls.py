"""A node, bound to its operator's parameters. This is what the code generator sees of the graph."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.walk import Var, is_expr, variables
from tvm_ops.graph import support, values
from tvm_ops.ops.build import literal
from tvm_ops.ops.registry import DIALECT, Kind, Operator
from tvm_ops.ops.trace import Stored, Trace, trace


class NeedsConstant(Error):
    """An input that decides a rank or an axis is known only at run time."""

    def __init__(self, message: str, value: ir.Value) -> None:
        super().__init__(message)
        self.inputs = [each.name for each in _origins(value)]  # The model's inputs that it is computed from.


class NeedsShape(Error):
    """A rank depends on open dimensions."""

    def __init__(self, message: str, inputs: list[str]) -> None:
        super().__init__(message)
        self.inputs = inputs  # The model's inputs whose shapes decide it.


def _origins(value: ir.Value) -> list[ir.Value]:
    seen, pending = {}, [value]
    while pending:
        if (value := pending.pop()) not in seen and not values.is_constant(value):
            seen[value] = producer = value.producer()
            if producer is not None:
                pending += values.operands(producer)
            # Numbers stand for sizes, and for what a Read took from a tensor.
            pending += [read for symbol in variables(values.numbers(value) or []) if (read := _read_by(value, symbol))]
    return [
        each for each in seen if each.is_graph_input() and each.graph is not None and each.graph.meta.get("is_main")
    ]


def _read_by(value: ir.Value, symbol: Var) -> ir.Value | None:
    reads = (node for node in value.graph or () if symbol in set(node.outputs[0].meta.get("symbols", ())))
    return next((node.inputs[0] for node in reads), None)


@dataclass(frozen=True)
class Call:
    operator: Operator
    arguments: tuple[Any, ...]  # A tensor is an `ir.Value`. The other kinds are their values.
    attributes: dict[str, Any]
    outputs: tuple[ir.Value, ...]
    label: str

    @property
    def tensors(self) -> list[ir.Value]:
        return [argument for argument in self.arguments if isinstance(argument, ir.Value)]

    @property
    def symbols(self) -> list[Var]:
        """Those in the arguments that are sizes, and in the attributes."""
        lists = [each for each in (*self.arguments, *self.attributes.values()) if isinstance(each, list)]
        return variables([item for each in lists for item in each if is_expr(item)])

    def trace(self, stored: Callable[[ir.Value], Stored] | None = None) -> Trace:
        """Apply the operator to the given tensors, or to placeholders."""
        stored = stored or (lambda value: Stored.placeholder(values.info(value)))
        arguments = [stored(each) if isinstance(each, ir.Value) else each for each in self.arguments]
        return trace(self.operator, arguments, self.attributes)

    @functools.cached_property
    def of_floats(self) -> Trace:
        """Its trace on float32, which nothing decodes or encodes. Each of a Split's many outputs asks for it."""
        return self.trace(lambda value: Stored.placeholder(values.info(value).replace(dtype="float32")))


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Put a node's name before an error's message."""
    try:
        yield
    except Error as error:
        if not str(error).startswith("node "):
            error.args = (f"{label}: {error}",)
        raise


def bind(node: ir.Node) -> Call:
    operator = support.operator_of(node)
    assert operator is not None
    attributes = values.attributes(node)
    arguments = []
    for position in range(_input_count(node, operator)):
        formal, value = operator.input_at(position), values.operand(node, position)
        assert formal is not None
        if formal.name in attributes:
            value = _from_attribute(attributes.pop(formal.name), formal.kind, node)
        if value is None and formal.required:
            raise Error(f"its input {formal.name} is missing")
        arguments.append(formal.default if value is None else _argument(value, formal.kind, formal.name))
    if "outputs" in operator.attributes:
        attributes["outputs"] = len(node.outputs)
    if (node.domain, node.op_type) == (DIALECT, "Numbers"):
        attributes["values"] = values.numbers(node.outputs[0])
    for name, parameter in operator.attributes.items():
        if parameter.default is parameter.empty and name not in attributes:
            raise Error(f"its attribute {name!r} is missing")
    return Call(operator, tuple(arguments), attributes, tuple(node.outputs), values.label(node))


def _input_count(node: ir.Node, operator: Operator) -> int:
    if not operator.variadic:
        return len(operator.inputs)
    schema = support.schema_of(node)
    may_be_empty = schema is not None and schema.inputs[-1].min_arity == 0
    return max(len(operator.inputs) - may_be_empty, len(node.inputs))


def _from_attribute(attribute: Any, kind: Kind, node: ir.Node) -> ir.Value:
    """An input that this node's opset has as an attribute."""
    dtype = "int64" if not np.size(attribute) else None
    if kind == Kind.TENSOR:
        dtype = values.info(node.inputs[0]).dtype
    value = ir.Value()
    with np.errstate(over="ignore"):
        values.set_array(value, np.array(attribute, dtype))
    return value


def _argument(value: ir.Value, kind: Kind, name: str) -> Any:
    if kind == Kind.TENSOR:
        return value
    if kind == Kind.CONSTANT:
        if not values.is_constant(value):
            raise NeedsConstant(f"its input {name} must be a constant, and is computed at run time", value)
        return values.constant(value)
    dtype = values.info(value).dtype
    if kind == Kind.DIMS and dtypes.is_float(dtype):
        raise Error(f"its input {name} must hold integers, not {dtype}")
    if values.is_constant(value):
        elements = values.constant(value).ravel()
        return elements.tolist() if kind == Kind.DIMS else [literal(v, dtypes.arithmetic(dtype)) for v in elements]
    known = values.numbers(value)
    assert known is not None, "inference reads sizes that are computed at run time"
    return [dims.simplify(dims.widen(element)) for element in known] if kind == Kind.DIMS else known
