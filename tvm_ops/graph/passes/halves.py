"""float16 and bfloat16 on the kernels of float32.

A register tile converts a vector of weights in one instruction, so weights stay narrow. It would convert its other
operand a scalar at a time, and again for each panel. So that one is widened beforehand, by its producer if possible.
"""

import onnx_ir as ir

from tvm_ops.expr import dims, dtypes
from tvm_ops.graph import support, values
from tvm_ops.graph.building import reshape
from tvm_ops.graph.passes.canonical import gemm_in_steps
from tvm_ops.graph.rewrite import Rule, argument, made_only_for_us, name_of, repeated
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern

_WIDE_MATMUL = f"{DIALECT}.WideMatMul"
# The input of each product that its tile reads as scalars.
_SCALAR_OPERAND = {
    "MatMul": 0,
    _WIDE_MATMUL: 0,
    f"{DIALECT}.Attention": 1,
    f"{DIALECT}.Conv": 0,
    f"{DIALECT}.ConvTranspose": 0,
    f"{DIALECT}.PackedMatMul": 0,
}


def _is_half(value: ir.Value | None) -> bool:
    return value is not None and values.info(value).dtype in dtypes.HALVES


def _widened(op: Builder, x: ir.Value, user: ir.Node) -> ir.Value:
    """The Cast goes before views, where it can fuse. Products that share an operand share it too."""
    if not _is_half(x):
        return x
    producer = x.producer()
    if producer is not None and (operator := support.operator_of(producer)) and made_only_for_us(x, name_of(producer)):
        if operator.pattern == Pattern.RESHAPE:
            return reshape(op, _widened(op, values.operands(producer)[0], user), values.info(x).shape)
        if operator.full_name == "Transpose":
            return op("Transpose", _widened(op, values.operands(producer)[0], user), perm=argument(producer, "perm"))
    twin: ir.Value | None = x.meta.get("widened")
    if twin is None or twin.graph is not user.graph:
        twin = x.meta["widened"] = op("Cast", x, to=ir.DataType.FLOAT)
    return twin


def _narrowed(op: Builder, result: ir.Value, node: ir.Node) -> ir.Value:
    return op("Cast", result, to=dtypes.onnx_code(values.info(node.outputs[0]).dtype))


def gemm(node: ir.Node, op: Builder) -> ir.Value | None:
    """All steps are in float32, so the result is rounded once."""
    if name_of(node) != "Gemm" or not _is_half(node.outputs[0]):
        return None
    return _narrowed(op, gemm_in_steps(node, op, _WIDE_MATMUL), node)


def normalization(node: ir.Node, op: Builder) -> ir.Value | None:
    """In float32 these can be taken apart into steps that fuse."""
    if name_of(node) not in ("BatchNormalization", "InstanceNormalization") or not _is_half(node.outputs[0]):
        return None
    if values.attributes(node).get("training_mode") or any(map(values.is_used, node.outputs[1:])):
        return None
    inputs = [op("Cast", x, to=ir.DataType.FLOAT) for x in node.inputs]
    return _narrowed(op, repeated(op, node, inputs), node)


def scalar_operand(node: ir.Node, op: Builder) -> ir.Value | None:
    position, inputs = _SCALAR_OPERAND.get(name := name_of(node)), list(node.inputs)
    if position is None or not _is_half(x := inputs[position]) or x is None or values.is_constant(x):
        return None
    if name == f"{DIALECT}.Conv" and dims.is_constant(values.info(inputs[1]).shape[1], 1):
        return None  # A depthwise convolution reads vectors of both.
    inputs[position] = _widened(op, x, node)
    result = op(_WIDE_MATMUL if name == "MatMul" else name, *inputs, outputs=None, **values.attributes(node))
    return result if values.info(result).dtype == values.info(node.outputs[0]).dtype else _narrowed(op, result, node)


FIRST_RULES: list[Rule] = [gemm, normalization]
LAST_RULES: list[Rule] = [scalar_operand]
