"""Keeping tensors in 8 bits: Dequantize moves towards the outputs and Quantize towards the inputs, until they meet."""

import onnx_ir as ir

from tvm_ops.graph import integer, support, values
from tvm_ops.graph.building import number_like, reshape
from tvm_ops.graph.passes import integer_products
from tvm_ops.graph.passes.integer_products import DEQUANTIZE, QUANTIZE, REQUANTIZE
from tvm_ops.graph.rewrite import (
    Rule,
    argument,
    either_order,
    made_by,
    made_only_for_us,
    name_of,
    same_shape,
)
from tvm_ops.graph.values import Builder
from tvm_ops.ops import registry
from tvm_ops.ops.registry import DIALECT, Pattern

# Scales in this range keep every byte's value a distinct float32, and their ratios finite.
_ORDINARY_SCALES = (1e-15, 1e15)


def _is_ordinary(node: ir.Node | None) -> bool:
    """Whether a Quantize or Dequantize is between float32 and bytes, by one constant scale that keeps their order."""
    if node is None or (node.op_type == "Quantize" and argument(node, "precision") != "float32"):
        return False
    x, scale, *zero = values.operands(node)
    if {values.info(each).dtype for each in (x, node.outputs[0])} not in ({"float32", "uint8"}, {"float32", "int8"}):
        return False
    if not all(values.is_constant(each) and values.info(each).rank == 0 for each in (scale, *zero)):
        return False
    return _ORDINARY_SCALES[0] < float(values.constant(scale)) < _ORDINARY_SCALES[1]


def _zero_point(node: ir.Node) -> int:
    return int(values.scalar(values.operand(node, 2)) or 0)


def _only_selects(node: ir.Node) -> bool:
    """Whether each element of the results is one of the first input's, and the node can be written anew."""
    operator = support.operator_of(node)
    if operator is None or operator is not registry.find(node.domain, node.op_type, support.NEWEST_OPSET):
        return False
    is_pooling = name_of(node) == f"{DIALECT}.MaxPool" and len(node.outputs) == 1
    is_view = operator.pattern == Pattern.VIEW and node.attributes.keys() <= operator.attributes.keys()
    return operator.pattern == Pattern.RESHAPE or is_view or is_pooling


def _applied_to(op: Builder, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    """The results of a node that `_only_selects`, for another first input."""
    if support.pattern_of(node) == Pattern.RESHAPE:
        return [reshape(op, x, values.info(node.outputs[0]).shape)]
    return list(op(name_of(node), x, *node.inputs[1:], outputs=len(node.outputs), **values.attributes(node)))


def unsigned(node: ir.Node, op: Builder) -> ir.Value | None:
    """Activations are uint8, which is what products take, so that a tensor with several users exists once."""
    if name_of(node) in (QUANTIZE, REQUANTIZE) and values.info(node.outputs[0]).dtype == "int8":
        *others, zero = values.operands(node)
        result = op(name_of(node), *others, integer.flipped(op, zero), outputs=None, **values.attributes(node))
        return integer.flipped(op, result)
    if name_of(node) == DEQUANTIZE and made_by(x := values.operands(node)[0], f"{DIALECT}.FlipSign"):
        zero = integer.flipped(op, values.operand(node, 2) or integer.zero_of(x))
        return op(DEQUANTIZE, integer.flipped(op, x), node.inputs[1], zero, outputs=None, **values.attributes(node))
    return None


def move_flips(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    if (flip := made_by(values.operand(node, 0), f"{DIALECT}.FlipSign")) is None:
        return None
    x = values.operands(flip)[0]
    if name_of(node) == name_of(flip):
        return [x]
    return [integer.flipped(op, each) for each in _applied_to(op, node, x)] if _only_selects(node) else None


def dequantize_later(node: ir.Node, op: Builder) -> list[ir.Value] | None:
    source = made_by(values.operand(node, 0), DEQUANTIZE)
    if source is None or not _is_ordinary(source):
        return None
    x, scale, *zero = values.operands(source)
    if _only_selects(node):
        return [op(DEQUANTIZE, each, scale, *zero) for each in _applied_to(op, node, x)]
    if name_of(node) != f"{DIALECT}.AveragePool":
        return None
    mean = op(f"{DIALECT}.ByteAveragePool", x, outputs=None, zero_point=_zero_point(source), **values.attributes(node))
    return [op("Mul", mean, scale)]


def quantize_earlier(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) != QUANTIZE or not _is_ordinary(node):
        return None
    x, scale, zero = values.operands(node)

    def quantized(value: ir.Value | values.Array) -> ir.Value:
        earlier = moved(value) if isinstance(value, ir.Value) else None
        return earlier or op(QUANTIZE, value, scale, zero)

    def moved(value: ir.Value) -> ir.Value | None:
        if (source := made_by(value, DEQUANTIZE)) and _is_ordinary(source):
            return source.inputs[0] if _are_inverse(source, node) else None
        if _is_linear(value):
            return op(REQUANTIZE, _in_units(op, value, scale), zero)
        producer = value.producer()
        if producer is None or len(producer.outputs) > 1 or not made_only_for_us(value, name_of(producer)):
            return None
        if name_of(producer) == "Concat":
            return op("Concat", *map(quantized, values.operands(producer)), axis=argument(producer, "axis"))
        if name_of(producer) in ("Relu", "Clip"):
            is_relu = name_of(producer) == "Relu"
            bounds = [number_like(0, value)] if is_relu else [argument(producer, name) for name in ("min", "max")]
            bounds = [None if bound is None else quantized(bound) for bound in bounds]
            return op("Clip", quantized(values.operands(producer)[0]), *bounds)
        if _only_selects(producer) and name_of(producer) in ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"):
            return _applied_to(op, producer, quantized(values.operands(producer)[0]))[0]
        return None

    return moved(x)


def _is_linear(value: ir.Value) -> bool:
    """Whether this is a sum of constants and dequantized integers, whose scales can take in a divisor."""
    if add := made_only_for_us(value, "Add"):
        return all(values.is_constant(term) or _is_linear(term) for term in values.operands(add))
    source = made_by(value, DEQUANTIZE)
    return _is_ordinary(source) or (source is not None and "room" in value.meta)


def _in_units(op: Builder, value: ir.Value, scale: ir.Value) -> ir.Value:
    if add := made_by(value, "Add"):
        return op("Add", *(_in_units(op, term, scale) for term in values.operands(add)))
    if source := made_by(value, DEQUANTIZE):
        return op(DEQUANTIZE, source.inputs[0], op("Div", source.inputs[1], scale), values.operand(source, 2))
    return op("Div", value, scale)


def _are_inverse(dequantize: ir.Node, quantize: ir.Node) -> bool:
    def mapping(node: ir.Node, quantized: ir.Value | None) -> object:
        return values.info(quantized).dtype, values.scalar(node.inputs[1]), _zero_point(node)

    return mapping(dequantize, dequantize.inputs[0]) == mapping(quantize, quantize.outputs[0])


def dequantize_for_each_user(node: ir.Node, op: Builder) -> None:
    """A copy of its own fuses into its user, where a shared one would be stored as floats."""
    fuses = support.pattern_of(node) in (Pattern.ELEMENTWISE, Pattern.REDUCTION)
    for position, value in enumerate(node.inputs if fuses else ()):
        source = made_by(value, DEQUANTIZE)
        if source is not None and _is_ordinary(source) and not made_only_for_us(value, DEQUANTIZE):
            node.replace_input_with(position, op(DEQUANTIZE, *source.inputs))


def add_without_bytes(node: ir.Node, op: Builder) -> ir.Value | None:
    """The last computed term of a residual sum stays in registers, so it need only be rounded as bytes would be."""
    if name_of(node) != "Add" or node.graph is None:
        return None
    terms = {}
    for term, other in either_order(node):
        source = made_only_for_us(term, DEQUANTIZE)
        maker = source and made_only_for_us(source.inputs[0], REQUANTIZE)
        if source is None or maker is None or term is other or not same_shape(term, node.outputs[0]):
            continue
        if _is_ordinary(source) and values.scalar(maker.inputs[1]) == _zero_point(source):
            terms[maker] = source, other
    if not terms or (last := next((each for each in reversed(node.graph) if each in terms), None)) is None:
        return None
    source, other = terms[last]
    return op("Add", op("Mul", op(f"{DIALECT}.RoundUnits", *last.inputs), source.inputs[1]), other)


def drop_zero_point(node: ir.Node, op: Builder) -> ir.Value | None:
    """Kernels read a constant as they do any tensor, and would subtract this 0."""
    if name_of(node) != DEQUANTIZE or values.operand(node, 2) is None or not _is_ordinary(node) or _zero_point(node):
        return None
    return op(DEQUANTIZE, *node.inputs[:2])


def flip_parts(node: ir.Node, op: Builder) -> ir.Value | None:
    """The producers of a Concat's parts can flip what they write, where the whole would need a kernel."""
    concat = made_only_for_us(node.inputs[0], "Concat") if name_of(node) == f"{DIALECT}.FlipSign" else None
    if concat is None:
        return None
    return op("Concat", *(integer.flipped(op, x) for x in values.operands(concat)), axis=argument(concat, "axis"))


SIGN_RULES: list[Rule] = [unsigned, move_flips]
RULES: list[Rule] = [dequantize_later, *integer_products.RULES, quantize_earlier]
LAST_RULES: list[Rule] = [drop_zero_point, dequantize_for_each_user, flip_parts, add_without_bytes]
