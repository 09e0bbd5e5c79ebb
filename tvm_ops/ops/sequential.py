"""Stages that are statements, for work that no expression of an element describes: sorting, scattering, scanning.

    def fill(y: Array) -> None:
        with tasks([rows]) as (row,):
            total = Variable(like(0, x))
            with loop(columns) as column:
                total.value += x(row, column)
                y[row, column] = total.value

    (y,) = sequential(fill, ([rows, columns], dtype_of(x)))

Statements read any tensor as expressions do. Its definition is inlined there, unless it is `kept` or a reduction.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tvm import ir, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Tensor, Var, dtype_of, find_all, identity, is_call, variables
from tvm_ops.ops.build import all_of, literal

_BOUND = re.compile(r"bound_(\d)")  # The name of an integer, with the length of the chain of names that it ends.
_DEEPEST_NAMES = 4


class Array:
    """Memory that statements read and write by subscript."""

    def __init__(self, buffer: Var) -> None:
        self._buffer = buffer

    def __getitem__(self, indices: Dim | Sequence[Dim]) -> Expr:
        """The element as it is when the statement that holds this expression runs. See `bind`."""
        return self._buffer[self._subscript(indices)]

    def __setitem__(self, indices: Dim | Sequence[Dim], value: Any) -> None:
        T.buffer_store(self._buffer, literal(value, str(self._buffer.dtype)), list(self._subscript(indices)))

    def _subscript(self, indices: Dim | Sequence[Dim]) -> tuple[Expr, ...]:
        return tuple(map(dims.as_expr, indices if isinstance(indices, list | tuple) else [indices]))


def sequential(fill: Callable[..., None], *outputs: tuple[Sequence[Dim], str]) -> list[Tensor]:
    """Tensors of the given shapes and types, which `fill` writes. It gets an `Array` for each."""
    buffers = [_buffer(shape, dtype) for shape, dtype in outputs]
    with IRBuilder() as builder, T.serial(1):
        fill(*map(Array, buffers))
    body = intrinsics.shield(builder.get().body)
    loaded = [call.args[0] for call in find_all(body, ir.Call) if is_call(call, intrinsics.TENSOR_LOAD)]
    inputs = list({identity(tensor): tensor for tensor in loaded}.values())
    read = [tirx.decl_buffer(tensor.shape, dtype_of(tensor), layout=None) for tensor in inputs]
    results = te.extern(
        [list(each.shape) for each in buffers], inputs, lambda *_: body, in_buffers=read, out_buffers=buffers
    )
    return list(results) if isinstance(results, list) else [results]


def _buffer(shape: Sequence[Dim], dtype: str) -> Var:
    return tirx.decl_buffer([dims.as_expr(dims.simplify(size)) for size in shape], dtype, layout=None)


def working(shape: Sequence[Dim], dtype: str) -> Array:
    """Uninitialized memory for the enclosing block, which no other task sees. Its shape may not depend on data."""
    # TVM refuses to allocate nothing.
    extents = [dims.as_expr(1 if dims.is_constant(size, 0) else size) for size in map(dims.simplify, shape)]
    return Array(T.alloc_buffer(extents, dtype, layout=None))


class Variable:
    """A scalar that can be assigned. A Python integer starts an int64."""

    def __init__(self, initial: Dim) -> None:
        self._cell = working([1], dtype_of(dims.as_expr(initial)))
        self.value = initial

    @property
    def value(self) -> Expr:
        return self._cell[0]

    @value.setter
    def value(self, new: Any) -> None:
        self._cell[0] = new


def bind(value: Dim) -> Expr:
    """Compute a value here and once, so that later stores don't change it."""
    value = dims.as_expr(value)
    depth = 1 + max((int(name[1]) for var in variables(value) if (name := _BOUND.fullmatch(var.name))), default=0)
    # TVM expands each name in its analysis, which multiplies the work at every reuse. It does not see through memory.
    is_index = dtype_of(value) in ("int32", "int64")
    if is_index and depth > _DEEPEST_NAMES:
        return Variable(value).value
    return T.Bind(value, var=tirx.Var(f"bound_{depth}", dtype_of(value)) if is_index else None)


@contextmanager
def tasks(shape: Sequence[Dim]) -> Iterator[list[Expr]]:
    """Iterations that are independent. Threads share them if these loops hold all of the stage's statements."""
    with ExitStack() as stack:
        yield [stack.enter_context(T.parallel(dims.as_expr(0), dims.as_expr(size))) for size in shape]


@contextmanager
def loops(shape: Sequence[Dim]) -> Iterator[list[Expr]]:
    """Each index of a shape, in row-major order."""
    with ExitStack() as stack:
        yield [stack.enter_context(loop(size)) for size in shape]


@contextmanager
def loop(end: Dim, start: Dim = 0) -> Iterator[Expr]:
    """Count from `start` to before `end`."""
    with T.serial(dims.as_expr(0), dims.as_expr(end - start)) as step:
        yield start + step


@contextmanager
def repeat_while(*conditions: Any) -> Iterator[None]:
    with T.While(all_of(conditions)):
        yield


@contextmanager
def when(*conditions: Any) -> Iterator[None]:
    with T.If(all_of(conditions)), T.Then():
        yield


@contextmanager
def provided(condition: Any, complaint: str) -> Iterator[None]:
    """Like `when`, but where the condition is false the call of the model fails."""
    with when(intrinsics.checked(condition, tirx.const(True), complaint)):
        yield
