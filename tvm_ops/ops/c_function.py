"""An operator that a user has written in C. A Python function gives its outputs' shapes and types."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvm_ops.errors import Error
from tvm_ops.expr import dtypes
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import Tensor, stages
from tvm_ops.ops.build import compute, element_type, literal, shape_of

_STAND_IN = "c_output"


@dataclass(frozen=True)
class CSource:
    main: str
    files: tuple[tuple[str, bytes], ...]  # `main` and its headers, as they were when it was registered.
    steps: tuple[str | None, ...]  # The names of init, prepare, run and free.


@dataclass(frozen=True)
class CFunction:
    source: CSource
    infer: Callable[..., Any]

    def outputs(self, inputs: Sequence[TensorInfo | None], attributes: Mapping[str, Any]) -> list[TensorInfo]:
        returned = self.infer(*inputs, **attributes)
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if not all(isinstance(each, TensorInfo) and each.dtype in dtypes.SUPPORTED for each in results):
            raise Error(f"{self.infer.__name__} must return a TensorInfo of a supported type for each output")
        return [TensorInfo(each.shape, each.dtype) for each in results]

    def with_defaults(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        parameters = inspect.signature(self.infer).parameters.values()
        return {p.name: attributes.get(p.name, p.default) for p in parameters if p.kind == p.KEYWORD_ONLY}


_FUNCTIONS: list[CFunction] = []


def as_operator(function: CFunction) -> Callable[..., list[Tensor]]:
    """A function with the signature of `function.infer`, whose tensors stand in for what the C computes."""
    number = len(_FUNCTIONS)
    _FUNCTIONS.append(function)

    @functools.wraps(function.infer)
    def stand_ins(*inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        infos = [None if each is None else TensorInfo(shape_of(each), element_type(each)) for each in inputs]
        return [
            compute(
                info.shape,
                lambda *_: literal(0, dtypes.arithmetic(info.dtype)),
                _STAND_IN,
                dtype=info.dtype,
                function=number,
                position=position,
            )
            for position, info in enumerate(function.outputs(infos, attributes))
        ]

    return stand_ins


def origin(result: Tensor) -> tuple[CFunction, int] | None:
    """The function whose output a tensor stands in for, and which output."""
    op = stages([result])[0].op
    return (_FUNCTIONS[int(op.attrs["function"])], int(op.attrs["position"])) if op.name == _STAND_IN else None
