"""Calling an operator on stored tensors: the one source of its results' shapes, types and values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te

from tvm_ops.expr import dims, dtypes, requirements
from tvm_ops.expr.requirements import Requirement
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Tensor, dtype_of
from tvm_ops.ops.build import compute, declared_type, shape_of, typed
from tvm_ops.ops.registry import Operator


@dataclass(frozen=True)
class Stored:
    """A tensor expression of the storage type of `dtype`."""

    tensor: Tensor
    dtype: str

    @staticmethod
    def placeholder(info: TensorInfo) -> "Stored":
        return Stored(te.placeholder([*map(dims.as_expr, info.shape)], dtypes.storage(info.dtype)), info.dtype)

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(shape_of(self.tensor), self.dtype)


@dataclass(frozen=True)
class Trace:
    outputs: list[Stored]
    requirements: list[Requirement]


def trace(operator: Operator, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Trace:
    """Apply an operator. An argument is `Stored`, or the value that its `Kind` asks for."""
    with requirements.collecting() as collected:
        returned = operator.function(*map(_decode, arguments), **{**_float_defaults(operator), **attributes})
        results = [returned] if isinstance(returned, te.Tensor | Stored) else list(returned)
        input_types = [argument.dtype for argument in arguments if isinstance(argument, Stored)]
        outputs = [result if isinstance(result, Stored) else _encode(result, input_types) for result in results]
        for size in (size for output in outputs for size in shape_of(output.tensor)):
            requirements.require(size >= 0, f"the result would have the negative size {size}")
    return Trace(outputs, collected)


def _float_defaults(operator: Operator) -> dict[str, float]:
    """ONNX's attributes are float32, also where they are left out. That shows in a float64 result."""
    defaults = {name: each.default for name, each in operator.attributes.items()} if operator.is_built_in else {}
    return {name: float(np.float32(value)) for name, value in defaults.items() if isinstance(value, float)}


def as_stored(argument: Tensor) -> Stored:
    """An operator's input before decoding, for one that works on bits. Such an operator returns `Stored` too."""
    if (dtype := declared_type(argument)) is None or dtypes.storage(dtype) == dtype == dtypes.arithmetic(dtype):
        return Stored(argument, dtype_of(argument))
    (decoded,) = argument.op.input_tensors
    return Stored(decoded.op.input_tensors[0], dtype)


def _decode(argument: Any) -> Any:
    if not isinstance(argument, Stored):
        return argument
    if dtypes.arithmetic(argument.dtype) == argument.dtype == dtypes.storage(argument.dtype):
        return argument.tensor
    stored = argument.tensor
    return typed(compute(shape_of(stored), lambda *i: dtypes.decode(stored(*i), argument.dtype)), argument.dtype)


def _encode(result: Tensor, input_types: list[str]) -> Stored:
    """Narrow a result to the type it declares, or else to that of the first input that was widened to its type."""
    wide = dtype_of(result)
    dtype = declared_type(result) or next((name for name in input_types if dtypes.arithmetic(name) == wide), wide)
    if dtypes.storage(dtype) == dtype == wide:
        return Stored(result, dtype)
    return Stored(compute(shape_of(result), lambda *i: dtypes.encode(result(*i), dtype)), dtype)
