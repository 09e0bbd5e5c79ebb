"""The model of one operator. Padding and quantization become the nodes around it, which then compile to nothing.

A padded input is a Slice of its buffer, which is a view. A padded output is a Concat with its borders, so the
operator writes in place.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.expr.tensor_info import Quantization, TensorInfo
from tvm_ops.graph import support
from tvm_ops.ops import registry

_END = np.iinfo("int64").max


class SingleOperator:
    """An input is a `TensorInfo`, a constant, or None. An output is a `TensorInfo`, or None for what comes out."""

    def __init__(
        self, name: str, inputs: Sequence[Any], outputs: Sequence[TensorInfo | None], attributes: Mapping[str, Any]
    ) -> None:
        if not isinstance(name, str):
            raise Error(f"the operator is {name!r}, and must be a name such as 'ArgMax'")
        self._domain, _, self._operator = name.rpartition(".")
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._ports: list[onnx.ValueInfoProto] = []
        self._outputs, attributes = outputs, dict(attributes)
        arguments = self._with_named_inputs(inputs, attributes)
        self._real_type = next((_real_type(each) for each in inputs if isinstance(each, TensorInfo)), "float32")
        names = [self._argument(position, each) for position, each in enumerate(arguments)]
        self._results = [f"result_{index}" for index in range(len(outputs))]
        try:
            node = helper.make_node(self._operator, names, self._results, "kernel", domain=self._domain)
            node.attribute.extend(self._attribute(*pair) for pair in attributes.items())
        except (TypeError, ValueError) as error:
            raise Error(f"an attribute of {name} is no number, text, array or list of those: {error}") from error
        self._nodes.append(node)
        self._results = [self._quantized(*pair) for pair in zip(self._results, outputs)]
        self._unpadded = len(self._nodes)

    def model(self, padded: bool = True) -> onnx.ModelProto:
        del self._nodes[self._unpadded :]
        results = [self._padded(*pair) for pair in zip(self._results, self._outputs)] if padded else self._results
        names = [f"output_{index}" for index in range(len(results))]
        self._nodes += [helper.make_node("Identity", [result], [name]) for result, name in zip(results, names)]
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self._nodes, self._operator, self._ports, outputs, self._constants)
        opsets = {self._domain: 1, "": support.NEWEST_OPSET}
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()])

    def _formals(self) -> Sequence[str]:
        if onnx.defs.has(self._operator, self._domain):
            return [formal.name for formal in onnx.defs.get_schema(self._operator, self._domain).inputs]
        found = registry.find(self._domain, self._operator, 1)
        return [formal.name for formal in found.inputs] if found else []

    def _with_named_inputs(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
        """Take from the attributes those that are inputs in the newest opset, such as a reduction's `axes`."""
        named = [attributes.pop(name, None) for name in self._formals()[len(inputs) :]]
        while named and named[-1] is None:
            named.pop()
        return [*inputs, *named]

    def _attribute(self, name: str, value: Any) -> onnx.AttributeProto:
        if isinstance(value, np.ndarray):
            return helper.make_attribute(name, numpy_helper.from_array(value))
        if isinstance(value, list | tuple) and not value:
            return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
        if onnx.defs.has(self._operator, self._domain) and isinstance(value, int):
            formal = onnx.defs.get_schema(self._operator, self._domain).attributes.get(name)
            value = float(value) if formal and formal.type == onnx.defs.OpSchema.AttrType.FLOAT else value
        return helper.make_attribute(name, value)

    def _add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, [name := f"step_{len(self._nodes)}"], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), name := f"constant_{len(self._constants)}"))
        return name

    def _argument(self, position: int, argument: Any) -> str:
        if argument is None:
            return ""
        if isinstance(argument, TensorInfo):
            return self._input(argument)
        try:
            array = np.asarray(argument)
        except ValueError:
            array = np.array(None)
        if str(array.dtype) not in dtypes.SUPPORTED:
            raise Error(f"input {position + 1} is {argument!r}, and must be a TensorInfo, numbers or None")
        # Python's floats have no type of their own, so they take that of the tensors.
        if isinstance(argument, np.ndarray | np.generic) or array.dtype != "float64":
            return self._constant(array)
        return self._constant(array.astype(self._real_type if array.size else "int64"))

    def _input(self, info: TensorInfo) -> str:
        _require_usable(info, name := f"input_{len(self._ports)}")
        shape = [size if isinstance(size, int) else str(size) for size in info.padded_shape]
        self._ports.append(helper.make_tensor_value_info(name, dtypes.onnx_code(info.dtype), shape))
        if padded := [(before, -after or _END, axis) for axis, (before, after) in _sides(info)]:
            name = self._add("Slice", name, *np.array(padded, "int64").T)
        return self._convert("DequantizeLinear", name, info) if info.quantization else name

    def _convert(self, operator: str, name: str, info: TensorInfo) -> str:
        assert info.quantization is not None
        scale, zero_point = _parameters(info.quantization, info.dtype)
        return self._add(operator, name, scale, zero_point, axis=info.quantization.axis or 0)

    def _quantized(self, name: str, info: TensorInfo | None) -> str:
        if info is None:
            return name
        _require_usable(info, "the output")
        return self._convert("QuantizeLinear", name, info) if info.quantization else name

    def _padded(self, name: str, info: TensorInfo | None) -> str:
        if info is None:
            return name
        fill, channels = np.zeros((), info.dtype), None
        if info.quantization:
            fill = _parameters(info.quantization, info.dtype)[1]
            if info.quantization.axis is not None:
                channels = info.quantization.axis % info.rank
                fill = fill.reshape(-1, *[1] * (info.rank - 1 - channels))
        # The axis of the zero points goes last, since its own border has none.
        for axis, sides in sorted(_sides(info), key=lambda pair: pair[0] == channels):
            is_axis = np.arange(info.rank) == axis
            shapes = [self._add("Where", is_axis, np.int64(side), self._add("Shape", name)) for side in sides]
            borders = [self._add("Expand", np.zeros((), info.dtype) if axis == channels else fill, s) for s in shapes]
            name = self._add("Concat", borders[0], name, borders[1], axis=axis)
        return name


def _sides(info: TensorInfo) -> list[tuple[int, tuple[int, int]]]:
    return [(axis, sides) for axis, sides in enumerate(info.padding) if any(sides)]


def _real_type(info: TensorInfo) -> str:
    return info.dtype if dtypes.is_float(info.dtype) and not info.quantization else "float32"


def _parameters(quantization: Quantization, dtype: str) -> tuple[Any, Any]:
    scale, zero_point = np.broadcast_arrays(np.array(quantization.scale, "float32"), quantization.zero_point)
    if (zero_point.astype(dtype) != zero_point).any():
        raise Error(f"the zero point {quantization.zero_point} is out of the range of {dtype}")
    return scale, zero_point.astype(dtype)


def _require_usable(info: TensorInfo, name: str) -> None:
    if not isinstance(info, TensorInfo):
        raise Error(f"{name} is {info!r}, and must be a TensorInfo or None")
    if info.dtype not in dtypes.SUPPORTED:
        raise Error(f"{name} has the element type {info.dtype!r}, which is not supported")
    if any(isinstance(size, int) and size < 0 for size in info.shape):
        raise Error(f"{name} has a negative size: {info}; give an open size a name")
    if info.quantization and not -info.rank <= (axis := info.quantization.axis or 0) < max(info.rank, 1):
        raise Error(f"{name} is quantized along axis {axis}, and has rank {info.rank}")
    if info.layout is not None or info.start != 0:
        raise Error(f"{name} has a layout or a start of its own; describe its place in its buffer by padding")
