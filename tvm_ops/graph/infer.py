"""Shapes, types and constants, found node by node in one pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes, requirements
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.graph import (
    calls,
    edit,
    functions,
    limits,
    load,
    long_sizes,
    readable,
    replacements,
    support,
    symbolic,
    values,
    wide,
)
from tvm_ops.graph.calls import Call
from tvm_ops.graph.control.scope import STRUCTURAL, Scope
from tvm_ops.graph.symbols import Symbols
from tvm_ops.graph.values import Array, Builder
from tvm_ops.ops.registry import Kind, Pattern

# Computes one output of a call whose tensors are all constant.
Evaluator: TypeAlias = Callable[[Call, ir.Value], Array]

# Folding never grows a constant past this many bytes: such a tensor is cheaper to compute than to store.
LARGEST_GROWN_CONSTANT = 16 << 20
_MOST_GROWTH = 8  # But a larger one may grow as much as bytes do that become float64.
_LARGEST_REMEMBERED_CONSTANT = 1 << 20
_DEEPEST_LAZY_CHAIN = 8
_CONSTANT_TYPES = {
    "value": ir.AttributeType.TENSOR,
    **{f"value_{kind}": ir.AttributeType[kind.upper()] for kind in ("float", "floats", "int", "ints")},
}


class _FoldingBudget:
    """A result may be some times as large as its inputs, and no chain of nodes can compound that."""

    def __init__(self) -> None:
        self._sources: set[ir.Value] = set()  # The constants that were not folded themselves.
        self._source_bytes = 0

    def bytes_for(self, inputs: Sequence[ir.Value]) -> int:
        for value in inputs:
            if "depth" not in value.meta and value not in self._sources:
                self._sources.add(value)
                self._source_bytes += values.info(value).nbytes
        grown = _MOST_GROWTH * min(self._source_bytes, sum(values.info(value).nbytes for value in inputs))
        return int(max(LARGEST_GROWN_CONSTANT, grown))


class Inference:
    """Attaches what is known to each value. Passes add nodes through it, so that this stays true."""

    def __init__(self, evaluate: Evaluator) -> None:
        self._evaluate = evaluate
        self.symbols = Symbols()
        self._budget = _FoldingBudget()
        self._goes_in_order = True  # Passes add nodes anywhere, and so may not use what a later node has read.
        self.continuations = 0  # How often an If has taken in the nodes after it.

    def graph(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            assert value.const_value is not None
            load.bind_tensor(value, value.const_value)
        names = [value.name for value in graph.outputs]
        for node in list(graph):
            self.node(node)
        self._goes_in_order = False
        for name, value in zip(names, graph.outputs):
            if "aggregate" in value.meta:
                raise Error(f"the output {name!r} is not a tensor; sequences and optionals are not supported there")
            if "info" not in value.meta:
                raise Error(f"nothing computes the output {name!r}")

    def node(self, node: ir.Node) -> None:
        if node.graph is None:  # An If before it has taken it in.
            return
        with calls.blaming(values.label(node)):
            for value in values.operands(node):
                if "info" not in value.meta and "aggregate" not in value.meta:
                    raise Error(f"nothing computes its input {value.name!r}")
                self.symbols.resolve_value(value)
            if not node.outputs:
                raise Error("it has no output")
            if (node.domain, node.op_type) == ("", "Constant"):
                _bind_constant_node(node)
                return
            if reasons := support.refusals(node):
                raise support.Unsupported(f"it needs {reasons[0]}, which is not supported")
            support.require_valid_types(node)
            readable.require_attributes(node)
            replacements.prefer(node)
            graph, operator = node.graph, support.operator_of(node)
            if operator is not None and operator.function in STRUCTURAL:
                self._expand(node, calls.bind(node), Scope(self, node))
                return
            if any("aggregate" in value.meta for value in values.operands(node)):
                if node.op_type != "Identity":
                    raise Error("it has a sequence or an optional where it needs a tensor")
                edit.supersede(node, node.inputs)
                return
            if operator is None:
                self._inline_body(node)
                return
            if (result := wide.in_steps(node, self.builder(node))) is not None:
                edit.supersede(node, [result])
                return
            if self._goes_in_order:
                long_sizes.shorten(node, self.builder(node))
            self._read_sizes(node)
            with requirements.collecting() as collected:
                if operator.pattern == Pattern.COMPOSITE:
                    self._expand(node, calls.bind(node), self.builder(node))
                else:
                    self._apply(node, calls.bind(node), collected)
        self.symbols.assume(graph, values.label(node), collected)

    def builder(self, before: ir.Node) -> Builder:
        def build(op_type: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
            results = self.add(before, op_type, inputs, outputs or 1, **attributes)
            return results if outputs else results[0]

        return build

    def _expand(self, node: ir.Node, call: Call, op: Builder | Scope) -> None:
        results = call.operator.function(op, *call.arguments, **call.attributes)
        if node.graph is None:  # An If replaces itself.
            return
        if results is None:
            self._inline_body(node)
        else:
            edit.supersede(node, [results] if isinstance(results, ir.Value) else results)

    def _inline_body(self, node: ir.Node) -> None:
        inner, results = functions.instantiate(node)
        node.prepend(inner)
        for each in inner:
            self.node(each)
        edit.supersede(node, [None if value is None else edit.current(value) for value in results])

    def add(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[Any],
        outputs: int = 1,
        opset: int | None = None,
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        """Insert a node, of the newest opset unless told. An input may also be an array or a list of sizes."""
        node = edit.insert(before, op_type, [_as_value(before, each) for each in inputs], outputs, attributes)
        node.version = opset or node.version
        results = list(node.outputs)
        self.node(node)
        return [edit.current(value) for value in results]

    def _apply(self, node: ir.Node, call: Call, collected: list[Requirement]) -> None:
        traced = call.trace()
        collected += traced.requirements
        for position, value in enumerate(node.outputs[len(traced.outputs) :], len(traced.outputs)):
            if values.is_used(value):
                raise Error(f"its output {position + 1} is not supported")
        node.resize_outputs(min(len(node.outputs), len(traced.outputs)))
        for value, result in zip(node.outputs, traced.outputs):
            limits.require_rank(result.info.rank, "its result")
            values.set_info(value, result.info)
        call = calls.bind(node)
        if call.operator.pattern == Pattern.RANDOM:
            return
        is_fixed = all(map(values.is_constant, values.operands(node)))
        if (elements := symbolic.follow(call, is_fixed)) is not None:
            for value, known in zip(node.outputs, elements):
                edit.bind_numbers(node, value, known)
        elif is_fixed:
            self._fold(call)

    def _fold(self, call: Call) -> None:
        """Make the outputs constants that are computed on demand, so that weights are not all in memory twice."""
        budget = self._budget.bytes_for(call.tensors)
        depth = 1 + max((value.meta.get("depth", 0) for value in call.tensors), default=0)
        for value in call.outputs:
            info = values.info(value)
            if dims.is_static(*info.shape) and info.nbytes <= budget:
                elements: Callable[[], Array] = functools.partial(self._evaluate, call, value)
                if info.nbytes <= _LARGEST_REMEMBERED_CONSTANT:
                    elements = functools.cache(elements)
                values.set_constant(value, info, elements)
                value.meta["depth"] = depth % _DEEPEST_LAZY_CHAIN
                if depth == _DEEPEST_LAZY_CHAIN:
                    values.set_array(value, elements())

    def _read_sizes(self, node: ir.Node) -> None:
        """Where sizes come from data, have the entry point read them into new symbols."""
        operator = support.operator_of(node)
        assert operator is not None
        for position, value in enumerate(node.inputs):
            formal = operator.input_at(position)
            if value is None or formal is None or formal.kind not in (Kind.DIMS, Kind.REALS):
                continue
            if isinstance(count := values.info(value).size, int):
                limits.require_few_sizes(count, formal.name)
            if not values.is_constant(value) and values.numbers(value) is None:
                owners = [self.symbols.input_with(symbol) for symbol in values.info(value).symbols]
                if owners and None not in owners:
                    advice = f"the length of {value.name!r} decides a rank; fix the shape of {owners[0]!r} with --shape"
                    raise calls.NeedsShape(advice, [*dict.fromkeys(map(str, owners))])
                dtype = values.info(value).dtype
                if dtypes.is_float(dtype) and dtypes.arithmetic(dtype) != dtype:  # C has no such type.
                    (value,) = self.add(node, "Cast", [value], to=dtypes.onnx_code(dtypes.arithmetic(dtype)))
                node.replace_input_with(position, edit.read(node, value))


def _as_value(before: ir.Node, source: ir.Value | Array | Sequence[Dim] | None) -> ir.Value | None:
    if source is None or isinstance(source, ir.Value):
        return source
    value = ir.Value(name="constant")
    if isinstance(source, list | tuple):
        values.set_info(value, TensorInfo((len(source),), "int64"))
        edit.bind_numbers(before, value, [dims.as_expr(dims.simplify(size)) for size in source])
    else:
        values.set_array(value, np.asarray(source))
    return edit.current(value)


def _bind_constant_node(node: ir.Node) -> None:
    if len(node.attributes) != 1 or not _CONSTANT_TYPES.keys() >= node.attributes.keys():
        raise Error(f"a constant given as {', '.join(node.attributes) or 'nothing'} is not supported")
    ((name, attribute),) = node.attributes.items()
    if attribute.type != _CONSTANT_TYPES[name] or attribute.value is None or len(node.outputs) > 1:
        raise Error(f"it must have one output, and a {name} of the type {_CONSTANT_TYPES[name].name.lower()}")
    if name == "value":
        load.bind_tensor(node.outputs[0], attribute.as_tensor())
    else:
        values.set_array(node.outputs[0], np.array(attribute.value, "float32" if "float" in name else "int64"))
