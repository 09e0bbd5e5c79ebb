"""Composing tensor expressions into one scalar expression. This is how operators fuse.

`Schedule.compute_inline` copies a producer into each of its uses, which doubles the expression at every reuse.
Here each element is bound to a name once, so the result is linear in the number of stages.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, te, tirx

from tvm_ops.expr import intrinsics
from tvm_ops.expr.dims import Dim, as_expr
from tvm_ops.expr.walk import Expr, Tensor, Var, dtype_of, identity, substitute

Reader: TypeAlias = Callable[..., Expr]
Sources: TypeAlias = Mapping[int, Reader]  # How to read the tensors at which inlining stops, by `identity`.


def element(tensor: Tensor, indices: Sequence[Dim], sources: Sources) -> Expr:
    """One element of `tensor`, written in terms of `sources`."""
    return inline(tensor(*map(as_expr, indices)), sources)


def inline(expr: Expr, sources: Sources) -> Expr:
    return _Scope(sources, {}).close(expr)


def body_at(tensor: Tensor, indices: Sequence[Dim]) -> Expr:
    """The definition of one element of a computed tensor."""
    axes = {axis.var: as_expr(index) for axis, index in zip(tensor.op.axis, indices, strict=True)}
    return substitute(tensor.op.body[tensor.value_index], axes)


class _Scope:
    """The elements that are computed whenever one expression is."""

    def __init__(self, sources: Sources, outer_names: Mapping[Any, Expr]) -> None:
        self._sources = sources
        self._names = dict(outer_names)
        self._bindings: list[tuple[Var, Expr]] = []

    def close(self, expr: Expr) -> Expr:
        result = self._expand(expr)
        if self._bindings and result.same_as(self._bindings[-1][0]):
            result = self._bindings.pop()[1]
        for name, value in reversed(self._bindings):
            result = tirx.Let(name, value, result)
        return result

    def _expand(self, expr: Expr) -> Expr:
        callbacks = [(ir.Call, self._call), (tirx.Let, self._let)]
        return tvm_ffi.structural_mutate(intrinsics.shield(expr), callbacks)

    def _let(self, node: Expr, mutator: Any) -> Expr:
        # The name joins this scope, since elements that the body reads may be indexed by it.
        return mutator.mutate(substitute(node.body, {node.var: self._bind(mutator.mutate(node.value))}))

    def _call(self, node: Expr, mutator: Any) -> Expr:
        if node.op.name == intrinsics.TENSOR_LOAD:
            tensor, *indices = node.args
            return self._load(tensor, [mutator.mutate(index).astype("int64") for index in indices])
        if node.op.name in (intrinsics.IF_THEN_ELSE, intrinsics.CHECKED):
            # What a condition guards may be out of bounds elsewhere, so it gets a scope of its own.
            condition = mutator.mutate(node.args[0])
            guarded = [_Scope(self._sources, self._names).close(arm) for arm in node.args[1:]]
            return intrinsics.call(dtype_of(node), node.op.name, condition, *guarded)
        return mutator.default_mutate(node)

    def _load(self, tensor: Tensor, indices: list[Expr]) -> Expr:
        key = (identity(tensor), *map(tvm_ffi.StructuralKey, indices))
        if key not in self._names:
            read = self._sources.get(identity(tensor), tensor if isinstance(tensor.op, te.PlaceholderOp) else None)
            self._names[key] = self._bind(self._expand(body_at(tensor, indices)) if read is None else read(*indices))
        return self._names[key]

    def _bind(self, value: Expr) -> Expr:
        if isinstance(value, ir.Var):
            return value
        # TVM expands each name of an index type in its analysis, which doubles the work at every reuse.
        dtype = dtype_of(value)
        name = tirx.Var("element", f"u{dtype}" if dtype in ("int32", "int64") else dtype)
        self._bindings.append((name, intrinsics.opaque(value).astype(dtype_of(name))))
        return name if dtype_of(name) == dtype else tirx.reinterpret(dtype, name)
