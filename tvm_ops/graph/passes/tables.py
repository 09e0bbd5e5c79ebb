"""A function of one byte is a table of 256 results, which its own operators fill in while compiling."""

import functools

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.graph import support, values
from tvm_ops.graph.passes.integer_products import DEQUANTIZE, QUANTIZE, REQUANTIZE
from tvm_ops.graph.rewrite import Rule, name_of, repeated, same_shape
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern

_LOOK_UP = f"{DIALECT}.LookUp"
_ON_BYTES = (QUANTIZE, REQUANTIZE, DEQUANTIZE, _LOOK_UP, "Clip")
# A few of these take fewer instructions than a look-up does on a CPU that must load each lane by itself.
_CHEAP = {QUANTIZE, REQUANTIZE, DEQUANTIZE, "Add", "Sub", "Mul", "Neg", "Clip", "Relu", "LeakyRelu", "Min", "Max"}
_LONGEST_CHAIN = 32


def tabulate(node: ir.Node, op: Builder) -> ir.Value | None:
    result = node.outputs[0]
    if name_of(node) not in (QUANTIZE, REQUANTIZE) or values.info(result).dtype != "uint8" or not _is_step(node):
        return None
    steps, sources = _chain(node)
    if len(sources) != 1 or _CHEAP.issuperset(map(name_of, steps)):
        return None
    (source,) = sources
    if values.info(source).dtype != "uint8" or not same_shape(source, result):
        return None
    inner = {step.outputs[0]: step for step in steps}

    @functools.cache
    def table(value: ir.Value | None) -> ir.Value | values.Array | None:
        if value not in inner:
            return np.arange(256, dtype=np.uint8) if value is source else value
        return repeated(op, inner[value], [*map(table, inner[value].inputs)])

    return op(_LOOK_UP, source, op("Reshape", table(result), [256]))


def _chain(last: ir.Node) -> tuple[list[ir.Node], set[ir.Value]]:
    """The steps that end in a node, and the tensors that they start from."""
    steps: dict[ir.Node, None] = {}
    sources: set[ir.Value] = set()
    pending = [last]
    while pending and len(steps) < _LONGEST_CHAIN:
        steps[node := pending.pop()] = None
        for value in (each for each in values.operands(node) if not values.is_constant(each)):
            maker = value.producer()
            # Bytes that others read are in memory anyway, and starting before them would put one more tensor there.
            is_private = not value.is_graph_output() and len(value.consumers()) == 1
            is_inner = values.info(value).dtype != "uint8" or (is_private and maker and name_of(maker) == _LOOK_UP)
            if maker is None or maker.graph is not last.graph or not is_inner or not _is_step(maker):
                sources.add(value)
            elif maker not in steps:
                pending.append(maker)
    return list(steps), set() if pending else sources


def _is_step(node: ir.Node) -> bool:
    """Whether it treats all elements alike and fails for none of them."""
    if support.pattern_of(node) != Pattern.ELEMENTWISE:
        return False
    operands = values.operands(node)[: 1 if name_of(node) == _LOOK_UP else None]
    if any(values.is_constant(each) and not dims.is_constant(values.info(each).size, 1) for each in operands):
        return False
    is_float = not node.domain and {values.info(each).dtype for each in (*operands, *node.outputs)} == {"float32"}
    return is_float or name_of(node) in _ON_BYTES


RULES: list[Rule] = [tabulate]
