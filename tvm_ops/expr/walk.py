"""Small traversals of TVM expressions and tensors."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, te, tirx

from tvm_ops.errors import Error

# An exception that passes through one of TVM's traversals keeps its class only if that is registered.
tvm_ffi.register_error(Error)
tvm_ffi.register_error(KeyboardInterrupt)

Expr: TypeAlias = ir.Expr
Var: TypeAlias = ir.Var
Tensor: TypeAlias = te.Tensor

KEPT = "kept"  # The name of a stage that is worth storing.


def dtype_of(value: Expr | Tensor) -> str:
    return str(value.dtype if isinstance(value, te.Tensor) else value.ty)


def is_expr(value: Any) -> bool:
    return isinstance(value, ir.Expr)


def is_call(value: Any, name: str) -> bool:
    return isinstance(value, ir.Call) and value.op.name == name


def is_reduction(tensor: Tensor) -> bool:
    return isinstance(tensor.op, te.ComputeOp) and isinstance(tensor.op.body[0], tirx.Reduce)


def substitute(root: Any, values: Mapping[Var, Expr]) -> Any:
    return tvm_ffi.structural_map(root, (ir.Var, lambda var: values.get(var, var))) if values else root


def find_all(root: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Every node of that type under `root`, children first. Tensors that are read are not entered."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def variables(root: Any) -> list[Var]:
    return list(dict.fromkeys(find_all(root, ir.Var)))


def stages(outputs: Iterable[Tensor], known: Container[int] = ()) -> list[Tensor]:
    """The outputs and the tensors that they are computed from, back to those whose identity is `known`, in order."""
    ordered: dict[int, Tensor] = {}

    def visit(tensor: Tensor) -> None:
        if identity(tensor) not in ordered and identity(tensor) not in known:
            for producer in tensor.op.input_tensors:
                visit(producer)
            ordered[identity(tensor)] = tensor

    for output in outputs:
        visit(output)
    return list(ordered.values())


def identity(tensor: Tensor) -> int:
    """A dictionary key for a tensor. The tensor itself won't do: `==` raises on those of rank 0."""
    return hash(tensor.op) + int(tensor.value_index)
