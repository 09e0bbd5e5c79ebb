"""Recognising GELU, SiLU and hard-swish. Each is `coefficient * x * gate(x)`."""

from math import pi, sqrt

import onnx_ir as ir

from tvm_ops.expr import dtypes
from tvm_ops.graph import values
from tvm_ops.graph.passes.products import Product, addend_to, is_about, product_at, product_of
from tvm_ops.graph.rewrite import Rule, argument, either_order, made_only_for_us, name_of
from tvm_ops.graph.values import Builder

_CUBIC = 0.044715


def gated_activations(node: ir.Node, op: Builder) -> ir.Value | None:
    if name_of(node) not in ("Mul", "Div") or values.info(node.outputs[0]).dtype not in dtypes.AS_FLOAT32:
        return None
    product = product_at(node)
    if len(product.factors) != 2:
        return None
    for x, gate in (product.factors, product.factors[::-1]):
        if product.coefficient == 0.5 and (form := _gelu_form(x, addend_to(gate, 1))):
            return op("Gelu", x, approximate=form)
        if product.coefficient == 1 and (alpha := _sigmoid_slope(x, gate)) is not None:
            return op("Swish", x, alpha=alpha)
        if _is_hard_gate(x, gate, product.coefficient):
            return op("HardSwish", x)
    return None


def _input_of(value: ir.Value | None, name: str) -> Product | None:
    node = made_only_for_us(value, name)
    return None if node is None else product_of(values.operands(node)[0])


def _gelu_form(x: ir.Value, curve: ir.Value | None) -> str | None:
    if (inner := _input_of(curve, "Erf")) and inner.is_multiple_of(x, sqrt(0.5)):
        return "none"
    if (inner := _input_of(curve, "Tanh")) and is_about(inner.coefficient, sqrt(2 / pi), x) and _is_cubic(x, inner):
        return "tanh"
    return None


def _is_cubic(x: ir.Value, product: Product) -> bool:
    """Whether the factors are `x + c x³` or `x (1 + c x²)`."""
    if len(product.factors) == 1:
        terms = either_order(made_only_for_us(product.factors[0], "Add"))
        return any(linear is x and product_of(cubic).is_multiple_of(x, _CUBIC, 3) for linear, cubic in terms)
    if len(product.factors) == 2 and x in product.factors:
        square = addend_to(product.beside(x).factors[0], 1)
        return square is not None and product_of(square).is_multiple_of(x, _CUBIC, 2)
    return False


def _sigmoid_slope(x: ir.Value, gate: ir.Value) -> float | None:
    inner = _input_of(gate, "Sigmoid")
    return float(inner.coefficient) if inner and inner.factors == (x,) else None


def _is_hard_gate(x: ir.Value, gate: ir.Value, coefficient: float) -> bool:
    """Whether `coefficient * gate` is `HardSigmoid(x)` or `Clip(x + 3, 0, 6) / 6`."""
    if node := made_only_for_us(gate, "HardSigmoid"):
        is_standard = is_about(argument(node, "alpha"), 1 / 6, x) and argument(node, "beta") == 0.5
        return coefficient == 1 and node.inputs[0] is x and is_standard
    if node := made_only_for_us(gate, "Clip"):
        bounds = [values.scalar(argument(node, name)) for name in ("min", "max")]
        return is_about(coefficient, 1 / 6, x) and bounds == [0, 6] and addend_to(node.inputs[0], 3) is x
    return False


RULES: list[Rule] = [gated_activations]
