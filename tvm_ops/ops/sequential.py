"""Stages that are statements, for work that no expression of an element describes: sorting, scattering, scanning."""

from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Tensor, Var, dtype_of


def sequential(
    inputs: Sequence[Tensor], outputs: Sequence[tuple[Sequence[Dim], str]], body: Callable[..., None]
) -> list[Tensor]:
    """Tensors of the given shapes and types, which `body(*input buffers, *output buffers)` fills.

    `body` emits statements with `tvm.script.ir_builder.tirx`. Its outermost loops may be parallel. An output that
    nothing reads serves as working memory.
    """

    def buffer(shape: Sequence[Dim], dtype: str) -> Var:
        # TVM's own buffers would have an offset that no caller passes.
        return tirx.decl_buffer([dims.as_expr(dims.simplify(size)) for size in shape], dtype, layout=None)

    def statements(read: Sequence[Var], written: Sequence[Var]) -> tirx.Stmt:
        with IRBuilder() as builder, T.serial(1):
            body(*read, *written)
        return intrinsics.shield(builder.get().body)

    written = [buffer(*output) for output in outputs]
    read = [buffer(tensor.shape, dtype_of(tensor)) for tensor in inputs]
    results = te.extern(
        [list(each.shape) for each in written], list(inputs), statements, in_buffers=read, out_buffers=written
    )
    return list(results) if isinstance(results, list) else [results]
