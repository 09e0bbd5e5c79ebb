"""A place in a graph at which control flow adds nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import onnx_ir as ir
import tvm_ffi
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim, Shape
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Var
from tvm_ops.graph import edit, load, values
from tvm_ops.ops import registry
from tvm_ops.ops.build import literal
from tvm_ops.ops.registry import DIALECT, Pattern

if TYPE_CHECKING:
    from tvm_ops.graph.infer import Inference

YIELD = f"{DIALECT}.Yield"
STRUCTURAL: set[Callable[..., Any]] = set()

_Function = TypeVar("_Function", bound=Callable[..., Any])


def structural(name: str, since: int = 1) -> Callable[[_Function], _Function]:
    """Register a composite whose builder is a `Scope`, and whose operands need not be tensors."""

    def register(function: _Function) -> _Function:
        STRUCTURAL.add(function)
        return registry.operator(name, Pattern.COMPOSITE, since=since)(function)

    return register


class Scope:
    """A `Builder` that adds nodes before `anchor`."""

    def __init__(self, inference: "Inference", anchor: ir.Node) -> None:
        assert anchor.graph is not None
        self.inference, self.anchor, self.graph, self.label = inference, anchor, anchor.graph, values.label(anchor)

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.inference.add(self.anchor, op_type, inputs, 1, **attributes)[0]

    def info(self, value: ir.Value) -> TensorInfo:
        if "info" not in value.meta:
            raise Error("it has a sequence or an optional where it needs a tensor")
        self.inference.symbols.resolve_value(value)
        return values.info(value)

    def shape(self, value: ir.Value) -> Shape:
        return self.info(value).shape

    def numbers(self, value: ir.Value) -> list[Expr]:
        """The elements of a small tensor of integers or Booleans, read at run time if need be."""
        dtype = self.info(value).dtype
        if values.is_constant(value):
            return [literal(element, dtype) for element in values.constant(value).ravel()]
        return values.numbers(value) or values.numbers(edit.read(self.anchor, value)) or []

    def condition(self, value: ir.Value) -> Expr:
        return self._scalar(value, "the condition", ("bool",))

    def integer(self, value: ir.Value, name: str) -> Dim:
        return dims.simplify(dims.widen(self._scalar(value, name, ("int64", "int32"))))

    def _scalar(self, value: ir.Value, name: str, types: Sequence[str]) -> Expr:
        info = self.info(value)
        if info.dtype not in types:
            raise Error(f"{name} is of {info.dtype}, and must be of {' or '.join(types)}")
        self.require(info.size == 1, f"{name} has the shape {list(info.shape)}, and must have one element")
        return self.numbers(value if dims.is_static(*info.shape) else self.reshape(value, []))[0]

    def tensor(self, elements: Sequence[Dim], shape: Sequence[int] = (), dtype: str = "int64") -> ir.Value:
        values.set_info(value := ir.Value(name="numbers"), TensorInfo(tuple(shape), dtype))
        edit.bind_numbers(self.anchor, value, [literal(element, dtype) for element in elements])
        return edit.current(value)

    def zeros(self, shape: Sequence[Dim], dtype: str) -> ir.Value:
        return self("Expand", np.zeros((), dtype), list(shape))

    def reshape(self, value: ir.Value, shape: Sequence[Dim]) -> ir.Value:
        return self("Reshape", value, list(shape), allowzero=1)

    def flatten(self, value: ir.Value) -> ir.Value:
        return self.reshape(value, [self.info(value).size])

    def narrow(self, value: ir.Value, start: Dim, size: Dim, axis: int = 0) -> ir.Value:
        return self(f"{DIALECT}.Narrow", value, [start], [size], axis=axis)

    def pick(self, value: ir.Value, index: Dim, axis: int = 0) -> ir.Value:
        return self("Squeeze", self.narrow(value, index, 1, axis), [axis])

    def move_axis(self, value: ir.Value, source: int, destination: int) -> ir.Value:
        order = [axis for axis in range(self.info(value).rank) if axis != source]
        order.insert(destination, source)
        return value if source == destination else self("Transpose", value, perm=order)

    def decide(self, condition: Any) -> bool | None:
        """Like `dims.decide`, knowing also the conditions under which this scope runs."""
        if (known := dims.decide(condition)) is not None:
            return known
        key = tvm_ffi.StructuralKey(tirx.convert(condition))
        return next((holds for fact, holds in self.graph.meta.get("facts", ()) if fact == key), None)

    def learn(self, condition: Expr, holds: bool) -> None:
        self.graph.meta["facts"] = [*self.graph.meta.get("facts", ()), (tvm_ffi.StructuralKey(condition), holds)]

    def require(self, condition: Any, complaint: str) -> None:
        if (holds := self.decide(condition)) is None:
            requirement = Requirement(tirx.convert(condition), f"{self.label}: {complaint}")
            self.graph.meta.setdefault("requirements", []).append(requirement)
        elif not holds:
            raise Error(complaint)

    def inline(self, template: ir.Graph, arguments: Sequence[ir.Value]) -> list[ir.Value]:
        """Apply a subgraph of the file."""
        if len(template.inputs) != len(arguments):
            raise Error(f"its body has {len(template.inputs)} inputs, and must have {len(arguments)}")
        copies = dict(zip(template.inputs, arguments))
        nodes = copy_template(template, copies)
        return self.infer(nodes, [copies.get(value, value) for value in template.outputs])

    def infer(self, nodes: Sequence[ir.Node], results: Sequence[ir.Value]) -> list[ir.Value]:
        """Add nodes, and return what becomes of `results`."""
        self.anchor.prepend(nodes)
        # An If among the nodes may take in those after it. This tells it where they end, and what is needed of them.
        end = edit.insert(self.anchor, YIELD, results, 1, {})
        for node in nodes:
            self.inference.node(node)
        found = values.operands(end)
        edit.discard([end])
        for value in found:
            if "info" not in value.meta and "aggregate" not in value.meta:
                raise Error(f"nothing computes the output {value.name!r} of its subgraph")
        return found


class Body(Scope):
    """A new body for a node that will be added to `outer`."""

    def __init__(self, outer: Scope) -> None:
        end = ir.node("Yield", [], domain=DIALECT)
        end.meta["label"] = outer.label
        graph = ir.Graph([], end.outputs, nodes=[end])
        graph.meta["facts"] = outer.graph.meta.get("facts", ())
        super().__init__(outer.inference, end)

    @property
    def own_symbols(self) -> set[Var]:
        """Those that have no value outside."""
        tokens = [node.outputs[0].meta for node in self.graph]
        return {symbol for meta in tokens for symbol in (*meta.get("symbols", ()), *meta.get("bound", ()))}

    def parameter(self, info: TensorInfo) -> ir.Value:
        values.set_info(value := ir.Value(name=f"carried{len(self.graph.inputs)}"), info)
        self.graph.inputs.append(value)
        return value

    def close(self, results: Sequence[ir.Value], sizes: Sequence[Dim]) -> ir.Graph:
        self.anchor.resize_inputs(len(results))
        for position, value in enumerate(results):
            self.anchor.replace_input_with(position, value)
        set_token(self.anchor, sizes)
        return self.graph

    def discard(self) -> None:
        edit.discard(list(self.graph)[:-1])

    @contextmanager
    def discarded_on_error(self) -> Iterator[None]:
        """An enclosing If may go on after the error, and must then find no trace of this body."""
        try:
            yield
        except Error:
            self.discard()
            raise

    def move_into(self, outer: Scope) -> None:
        nodes = list(self.graph)[:-1]
        self.graph.remove(nodes)
        outer.anchor.prepend(nodes)
        outer.graph.meta.setdefault("requirements", []).extend(self.graph.meta.get("requirements", ()))
        outer.graph.meta["facts"] = self.graph.meta["facts"]


def set_token(node: ir.Node, numbers: Sequence[Dim]) -> None:
    values.set_info(node.outputs[0], TensorInfo((len(numbers),), "int64"))
    values.set_numbers(node.outputs[0], [*map(dims.as_expr, numbers)])


def copy_template(template: ir.Graph, copies: dict[ir.Value, ir.Value]) -> list[ir.Node]:
    # All copies share the weights, which as constants belong to no scope.
    for value in template.initializers.values():
        if value.const_value is not None and not values.is_constant(value):
            load.bind_tensor(value, value.const_value)
    return copy_nodes(template, copies)


def copy_nodes(nodes: Iterable[ir.Node], copies: dict[ir.Value, ir.Value]) -> list[ir.Node]:
    """Copy nodes that inference has not seen. `copies` maps their operands, and gains their outputs."""
    copied = []
    for node in nodes:
        attributes = [
            ir.AttrGraph(name, _copy_graph(each.as_graph(), copies)) if each.type == ir.AttributeType.GRAPH else each
            for name, each in node.attributes.items()
        ]
        inputs = [None if value is None else copies.get(value, value) for value in node.inputs]
        copies.update({value: ir.Value(name=value.name) for value in node.outputs})
        outputs = [copies[value] for value in node.outputs]
        copied.append(ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, version=node.version))
        copied[-1].meta["label"] = values.label(node)
    return copied


def _copy_graph(template: ir.Graph, copies: dict[ir.Value, ir.Value]) -> ir.Graph:
    copies.update({value: ir.Value(name=value.name) for value in template.inputs})
    nodes = copy_template(template, copies)
    # A value belongs to one graph, so a result that is a weight or comes from outside needs a node.
    results = [ir.node("Identity", [copies.get(value, value)]) for value in template.outputs]
    return ir.Graph(
        [copies[value] for value in template.inputs], [node.outputs[0] for node in results], nodes=nodes + results
    )
