"""What the compiler knows about a value of the graph, and about a node."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, overload

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from tvm_ops.expr import dims
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Expr

Array: TypeAlias = npt.NDArray[Any]
# Tensors up to this size may hold sizes, and have their elements followed one by one.
MOST_NUMBERS = 64
_MOST_USES = 256
_FEWEST_DENSE = 1024


class Builder(Protocol):
    """`op("Mul", x, y)` adds a node before the one that is being replaced, as `Inference.add` does."""

    @overload
    def __call__(self, op_type: str, *inputs: Any, outputs: int, **attributes: Any) -> Sequence[ir.Value]: ...

    @overload
    def __call__(self, op_type: str, *inputs: Any, outputs: None = None, **attributes: Any) -> ir.Value: ...


def info(value: ir.Value | None) -> TensorInfo:
    assert value is not None
    found: TensorInfo = value.meta["info"]
    return found


def set_info(value: ir.Value, known: TensorInfo) -> None:
    value.meta["info"] = known


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and "constant" in value.meta


def constant(value: ir.Value | None) -> Array:
    """A constant's elements. Those of a folded one are computed now, so ask only for what is needed."""
    assert value is not None
    array: Array = value.meta["constant"]()
    return array


def set_constant(value: ir.Value, known: TensorInfo, elements: Callable[[], Array]) -> None:
    value.meta.update(info=known, constant=elements)


def set_array(value: ir.Value, array: Array) -> None:
    set_constant(value, TensorInfo(array.shape, str(array.dtype)), lambda: array)


def is_dense(value: ir.Value) -> bool:
    """Whether it is a float32 constant like trained weights: of both signs, and with few elements near 0.

    Sums over such weights cancel, so their error goes by the norms of the factors, however they are computed. That is
    not so for a matrix that selects, masks or averages.
    """
    if not is_constant(value) or info(value).dtype != "float32" or info(value).size < _FEWEST_DENSE:
        return False
    if "is_dense" not in value.meta:
        array = constant(value)
        sample = array.flat[np.random.default_rng(0).integers(array.size, size=_FEWEST_DENSE)].astype(np.float64)
        ranked = np.sort(sample)
        low, high = ranked[len(ranked) // 4], ranked[-len(ranked) // 4]
        value.meta["is_dense"] = bool(min(-low, high) > np.abs(sample).mean() / 16)
    return bool(value.meta["is_dense"])


def scalar(value: ir.Value | None) -> float | None:
    """The value of a constant with one element."""
    return float(constant(value).item()) if is_constant(value) and dims.is_constant(info(value).size, 1) else None


def numbers(value: ir.Value) -> list[Expr] | None:
    """The elements of a small tensor as expressions of the model's symbols, if they are known that way."""
    found: list[Expr] | None = value.meta.get("numbers")
    return found


def set_numbers(value: ir.Value, elements: list[Expr]) -> None:
    value.meta["numbers"] = elements


def attributes(node: ir.Node) -> dict[str, Any]:
    """A node's attributes as Python values and NumPy arrays."""
    return {name: _plain(attribute.value) for name, attribute in node.attributes.items()}


def _plain(value: Any) -> Any:
    return np.asarray(value.numpy()) if isinstance(value, ir.TensorProtocol) else value


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def operand(node: ir.Node | None, position: int) -> ir.Value | None:
    return node.inputs[position] if node is not None and position < len(node.inputs) else None


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def is_widely_used(value: ir.Value) -> bool:
    """Whether to leave a value alone. If each of its users looked at all the others, that would be quadratic."""
    return len(value.uses()) > _MOST_USES


def label(node: ir.Node) -> str:
    """How messages name a node: as the user's file does, even after it has been rewritten."""
    if "label" not in node.meta:
        name = node.name or (node.outputs[0].name if node.outputs else "")
        node.meta["label"] = f"node {name!r} ({node.op_type})"
    return str(node.meta["label"])
