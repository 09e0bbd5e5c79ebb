"""The name that tuning logs know a fused group by.

It holds only what the group computes and how its tensors lie in memory, so that it outlasts changes to the compiler:

    MatMul(float32[8,64], const float32[64,32]) | Add(%0, const float32[32]) | Relu(%1) -> float32[8,32]
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.expr.walk import Expr, Var, is_expr, substitute, variables
from tvm_ops.graph.calls import Call
from tvm_ops.graph.fuse import Group
from tvm_ops.schedules.problem import Operand

_LONGEST_LISTED_ARRAY = 8
_PLAIN_WINDOW = {"strides": "1", "dilations": "1", "pads": "0"}


def name_of(group: Group, operands: Mapping[ir.Value, Operand]) -> str:
    names = _Names()
    names.tensors = {value: names.tensor(operands[value]) for value in group.inputs}
    for number, call in enumerate(group.calls):
        names.tensors |= {value: f"%{number}" + f".{n}" * (n > 0) for n, value in enumerate(call.outputs)}
    results = ", ".join(names.tensor(operands[value]) for value in group.outputs)
    return f"{' | '.join(map(names.call, group.calls))} -> {results}"


class _Names:
    """Open sizes are numbered as they appear, since each model has its own names for them."""

    def __init__(self) -> None:
        self.tensors: dict[ir.Value, str] = {}
        self._symbols: dict[Var, Var] = {}

    def tensor(self, operand: Operand) -> str:
        info, kind = operand.info, "dense " * operand.is_dense + "const " * operand.is_constant
        text = f"{kind}{info.dtype}{self.text(info.shape)}"
        return text if info.is_contiguous else f"{text} steps {self.text(info.steps)}"

    def call(self, call: Call) -> str:
        """What has its default is left out, so that an operator can gain inputs and attributes."""
        arguments = [*map(self.text, call.arguments)]
        while arguments[-1:] == ["None"]:
            arguments.pop()
        given = {name: value for name, value in call.attributes.items() if not self._is_implied(call, name, value)}
        arguments += [f"{name}={self.text(given[name])}" for name in sorted(given)]
        return f"{call.operator.full_name}({', '.join(arguments)})"

    def text(self, item: object) -> str:
        match item:
            case ir.Value():
                return self.tensors[item]
            case list() | tuple():
                return f"[{','.join(map(self.text, item))}]"
            case np.ndarray() if item.size > _LONGEST_LISTED_ARRAY:
                return f"const {item.dtype}{self.text(item.shape)}"
            case np.ndarray() | np.generic():
                return self.text(item.tolist())
            case float():
                return f"{item:.6g}"
            case _ if is_expr(item):
                return self._expression(item)
        return str(item)

    def _is_implied(self, call: Call, name: str, value: object) -> bool:
        if (formal := call.operator.attributes.get(name)) is None:
            return False
        if formal.default is None and isinstance(value, list | tuple):
            # Some exporters spell out a plain window, and the shape that the weights have anyway.
            return name == "kernel_shape" or all(self.text(item) == _PLAIN_WINDOW.get(name) for item in value)
        return self.text(value) == self.text(formal.default)

    def _expression(self, expression: Expr) -> str:
        if isinstance(constant := getattr(expression, "value", None), int | float):
            return self.text(constant)
        for symbol in variables(expression):
            self._symbols.setdefault(symbol, dims.size_symbol(f"n{len(self._symbols)}"))
        return dims.text(substitute(expression, self._symbols)).replace(" ", "")
