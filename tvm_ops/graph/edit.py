"""The edits that inference makes to a graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from tvm import ir as tvm_ir
from tvm import tirx

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr, Var
from tvm_ops.graph import support, values
from tvm_ops.ops.registry import DIALECT


def read(before: ir.Node, value: ir.Value) -> ir.Value:
    """A small tensor's elements as symbols, which get their values when the model runs."""
    earlier: ir.Value | None = value.meta.get("read")
    if earlier is not None and earlier.graph is before.graph:
        return earlier
    info = values.info(value)
    if not dims.is_static(*info.shape):
        raise Error(f"the length of {value.name!r} decides a rank, and is known only at run time")
    (result,) = insert(before, f"{DIALECT}.Read", [value], 1, {}).outputs
    symbols = [dims.value_symbol(f"{value.name}[{position}]") for position in range(info.size)]
    result.meta["symbols"] = symbols
    values.set_info(result, info)
    bind_numbers(before, result, [_element(symbol, info.dtype) for symbol in symbols])
    value.meta["read"] = current(result)
    return current(result)


def _element(symbol: Var, dtype: str) -> Expr:
    if dtype == "bool":
        return tirx.NE(symbol, dims.as_expr(0))
    # A symbol is an int64, so a float's holds the bits of its float64.
    number = tirx.reinterpret("float64", symbol) if dtypes.is_float(dtype) else symbol
    return number.astype(dtypes.arithmetic(dtype))


def current(value: ir.Value) -> ir.Value:
    """The value that inference has put in another's place, or that value itself."""
    while "replacement" in value.meta:
        value = value.meta["replacement"]
    return value


def supersede(node: ir.Node, results: Sequence[ir.Value | None]) -> None:
    for position, (old, new) in enumerate(itertools.zip_longest(node.outputs, results[: len(node.outputs)])):
        if new is not None:
            replace(old, new)
        elif values.is_used(old):
            raise Error(f"its output {position + 1} is not supported")
    discard([node])


def insert(
    before: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], outputs: int, attributes: dict[str, Any]
) -> ir.Node:
    domain, _, name = op_type.rpartition(".")
    typed = {key: _attribute(key, value) for key, value in attributes.items() if value is not None}
    node = ir.node(name, inputs, typed, domain=domain, num_outputs=outputs, version=support.NEWEST_OPSET)
    node.meta["label"] = values.label(before)
    before.prepend(node)
    return node


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ir.tensor(value)
    return ir.AttrInt64s(name, []) if isinstance(value, list | tuple) and not value else value


def bind_numbers(node: ir.Node, value: ir.Value, elements: list[Expr]) -> None:
    """Cut a value loose from its node, whose inputs may then be dead."""
    info: TensorInfo = values.info(value)
    if all(isinstance(element, tvm_ir.Constant) for element in elements):
        values.set_array(value, np.array([element.value for element in elements], info.dtype).reshape(info.shape))
        return
    attributes = {"shape": list(info.shape), "dtype": info.dtype}
    (replacement,) = insert(node, f"{DIALECT}.Numbers", [], 1, attributes).outputs
    values.set_info(replacement, info)
    values.set_numbers(replacement, elements)
    replace(value, replacement)


def replace(old: ir.Value, new: ir.Value) -> None:
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    old.meta["replacement"] = new


def discard(nodes: Sequence[ir.Node]) -> None:
    """Remove nodes, so that neither they nor their subgraphs count as users of anything."""
    for node in nodes:
        for user in (node, *(inner for body in values.bodies(node) for inner in body.all_nodes())):
            user.resize_inputs(0)
        assert node.graph is not None
        node.graph.remove(node)
