"""Turning let-bound names into local variables, which LLVM keeps in registers.

TVM's code generator writes each name's value out in full for its own analysis. That doubles the expression wherever
a name is used twice, so a chain of a few polynomials would never finish.
"""

from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, variables


def lower_lets(body: tirx.Stmt) -> tirx.Stmt:
    lowering = _Lowering()
    body = lowering.statement(body)
    return tirx.stmt_seq(*map(tirx.AllocBuffer, lowering.buffers), body)


class _Lowering:
    def __init__(self) -> None:
        self.buffers: list[Var] = []
        self._vector_loop: tirx.For | None = None

    def statement(self, root: tirx.Stmt) -> tirx.Stmt:
        return tvm_ffi.structural_mutate(root, [(tirx.For, self._loop), ((tirx.BufferStore, tirx.Bind), self._leaf)])

    def _loop(self, loop: tirx.For, mutator: Any) -> tirx.Stmt:
        outer = self._vector_loop
        self._vector_loop = loop if loop.kind == tirx.ForKind.VECTORIZED else outer
        lowered = mutator.default_mutate(loop)
        self._vector_loop = outer
        return lowered

    def _leaf(self, statement: tirx.Stmt, _: Any) -> tirx.Stmt:
        before: list[tirx.Stmt] = []
        last = self._without_lets(statement, before, {})
        return tirx.stmt_seq(*before, last)

    def _without_lets(self, root: Any, before: list[tirx.Stmt], names: dict[Var, Expr]) -> Any:
        """Rewrite `root` to read variables, and add the statements that set them to `before`."""

        def on_let(binding: Expr, mutator: Any) -> Expr:
            value = mutator.mutate(binding.value)
            assign, names[binding.var] = self._variable(value)
            before.append(assign(value))
            return mutator.mutate(binding.body)

        def on_call(call: Expr, mutator: Any) -> Expr:
            if call.op.name != intrinsics.IF_THEN_ELSE or not find_all(call.args[1:], tirx.Let):
                return mutator.default_mutate(call)
            # An arm may read out of bounds where it is not taken, so its statements stay behind the condition.
            condition, arms = mutator.mutate(call.args[0]), list[list[tirx.Stmt]]([[], []])
            values = [self._without_lets(value, arm, names) for value, arm in zip(call.args[1:], arms)]
            assign, result = self._variable(tirx.Select(condition, *values))
            branches = (tirx.stmt_seq(*arm, assign(value)) for arm, value in zip(arms, values))
            before.append(tirx.IfThenElse(condition, *branches))
            return result

        callbacks = [(tirx.Let, on_let), (ir.Call, on_call), (ir.Var, lambda name, _: names.get(name, name))]
        return tvm_ffi.structural_mutate(root, callbacks)

    def _variable(self, like: Expr) -> tuple[Any, Expr]:
        """A function that makes an assignment, and the value. There is an element for each lane if lanes differ."""
        loop, dtype = self._vector_loop, dtype_of(like)
        varies = loop is not None and loop.loop_var in set(variables(like))
        extent, index = (loop.extent, loop.loop_var) if loop is not None and varies else map(dims.as_expr, (1, 0))
        stored = "uint8" if dtype == "bool" else dtype
        self.buffers.append(buffer := tirx.decl_buffer([extent], stored, "variable", layout=None))
        return lambda value: tirx.BufferStore(buffer, value.astype(stored), [index]), buffer[index].astype(dtype)
