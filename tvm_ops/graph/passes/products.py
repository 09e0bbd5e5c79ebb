"""Reading a tree of Mul and Div nodes as one product, however the exporter bracketed it."""

from dataclasses import dataclass

import ml_dtypes
import onnx_ir as ir

from tvm_ops.graph import values
from tvm_ops.graph.rewrite import either_order, made_only_for_us, name_of, scalar_beside


def is_about(number: float, wanted: float, beside: ir.Value) -> bool:
    """Equal but for the rounding of a constant such as 1/√2: to the type of `beside`, or to an exporter's 7 digits."""
    return abs(number - wanted) <= max(1e-6, float(ml_dtypes.finfo(values.info(beside).dtype).eps)) * abs(wanted)


@dataclass(frozen=True)
class Product:
    coefficient: float
    factors: tuple[ir.Value, ...]

    def is_multiple_of(self, x: ir.Value, coefficient: float, power: int = 1) -> bool:
        return self.factors == (x,) * power and is_about(self.coefficient, coefficient, x)

    def beside(self, factor: ir.Value) -> "Product":
        """The product without one of its factors."""
        position = self.factors.index(factor)
        return Product(self.coefficient, self.factors[:position] + self.factors[position + 1 :])


def product_at(node: ir.Node, depth: int = 4) -> Product:
    """The product that a node computes. It takes in the nodes that nothing else uses."""
    if name_of(node) == "Mul":
        for x, other in either_order(node):
            if (number := scalar_beside(x, other)) is not None:
                return _times(Product(number, ()), product_of(x, depth - 1))
        return _times(*(product_of(x, depth - 1) for x in values.operands(node)))
    if name_of(node) == "Div":
        x, divisor = values.operands(node)
        if (number := scalar_beside(x, divisor)) and "float" in values.info(x).dtype:
            return _times(Product(1 / number, ()), product_of(x, depth - 1))
    return Product(1, (node.outputs[0],))


def product_of(value: ir.Value, depth: int = 4) -> Product:
    node = made_only_for_us(value, "Mul", "Div")
    return product_at(node, depth) if node is not None and depth else Product(1, (value,))


def _times(a: Product, b: Product) -> Product:
    return Product(a.coefficient * b.coefficient, a.factors + b.factors)


def addend_to(value: ir.Value | None, number: float) -> ir.Value | None:
    """The `x` of a value that is `x + number`."""
    pairs = either_order(made_only_for_us(value, "Add"))
    return next((x for x, other in pairs if scalar_beside(x, other) == number), None)
