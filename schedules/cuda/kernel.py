"""Writing a GPU kernel: the statements of `ops.sequential`, as one thread of one block runs them.

with kernel(problem, self, blocks, threads) as (block, thread):
    tile = shared([threads], "float32")
    tile[thread] = x(block, thread)
    barrier()
    run(y.store([block, thread], tile[threads - 1 - thread]))
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from tvm_ops.expr import dims, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, dtype_of, find_all, identity, is_call, variables
from tvm_ops.ops.sequential import Array, bind, when
from tvm_ops.schedules import markers
from tvm_ops.schedules.problem import Implementation, Nest, Operand, Problem
from tvm_ops.schedules.sizes import named
from tvm_ops.targets import Gpu

ADDRESS = intrinsics.declare("address")
DEVICE_CALL = intrinsics.declare("device_call", tirx.CallEffectKind.Opaque)

THREADS = 256  # In a block, where nothing speaks for another number.


class GpuImplementation(Implementation):
    is_for_gpu = True


@dataclass(eq=False, kw_only=True)
class GpuNest(Nest):
    block: Var
    thread: Var
    blocks: Dim
    threads: int
    helpers: str  # CUDA C that defines the functions of its `device_call`s.
    twin: Nest | None = None

    def for_host(self) -> Nest | None:
        return self.twin


def gpu_of(problem: Problem) -> Gpu:
    assert isinstance(problem.target, Gpu)
    return problem.target


@contextmanager
def kernel(
    problem: Problem, description: object, blocks: Dim, threads: int, helpers: str = "", writes: Sequence[Operand] = ()
) -> Iterator[tuple[Var, Var]]:
    """Add a nest of the statements inside. `writes` are the operands that are written through their `address`."""
    block, thread, blocks = tirx.Var("block", "int64"), tirx.Var("thread", "int64"), named(blocks)
    with IRBuilder() as builder, T.serial(1):
        yield block, thread
    known = {identity(operand.flat): operand for operand in (*problem.buffers, *problem.temporaries)}
    body = builder.get().body
    stores = [call for call in find_all(body, ir.Call) if is_call(call, markers.STORE)]
    written = list(dict.fromkeys([*(known[identity(store.args[0].args[0])] for store in stores), *writes]))
    buffers = {operand: _buffer(operand) for operand in written}

    def from_buffer(call: Expr) -> Expr:
        if not is_call(call, intrinsics.TENSOR_LOAD):
            return call
        operand = known[identity(call.args[0])]
        return buffers.setdefault(operand, _buffer(operand))[call.args[1]]

    body = tvm_ffi.structural_map(body, (ir.Call, from_buffer))
    symbols = {
        each: problem.symbols[each] for each in variables([body, dims.as_expr(blocks)]) if each in problem.symbols
    }
    nest = GpuNest(
        function=tirx.PrimFunc(list(buffers.values()), body),
        operands=list(buffers),
        written=written,
        symbols=symbols,
        schedule=None,
        description=str(description),
        block=block,
        thread=thread,
        blocks=blocks,
        threads=threads,
        helpers=helpers,
    )
    problem.nests.append(nest)


def _buffer(operand: Operand) -> Var:
    return tirx.decl_buffer(operand.flat.shape, dtype_of(operand.flat), layout=None)


@contextmanager
def each_thread(
    problem: Problem, description: object, shape: Sequence[Dim], writes: Sequence[Operand] = ()
) -> Iterator[list[Expr]]:
    """A kernel with a thread for each index of a shape. Neighbouring threads differ in the last one."""
    count = named(dims.product(shape))
    with kernel(problem, description, dims.ceil_div(count, THREADS), THREADS, writes=writes) as (block, thread):
        position = bind(block * THREADS + thread)
        with when(position < count):
            yield unravel(position, shape)


def unravel(position: Expr, shape: Sequence[Dim]) -> list[Expr]:
    """The indices of a row-major position, each computed once."""
    indices = []
    for size in map(named, reversed(shape[1:])):
        size = 1 if dims.is_constant(size, 0) else size  # Nothing runs then, but TVM refuses the division.
        indices.append(bind(position % size))
        position = bind(position // size)
    return [position, *reversed(indices)][: len(shape)]


def shared(shape: Sequence[int], dtype: str, overlays: bool = False) -> Array:
    """Uninitialized memory that all threads of a block see. If it `overlays`, it takes the place of earlier arrays."""
    scope = "shared.overlay" if overlays else "shared"
    return Array(T.alloc_buffer([*map(dims.as_expr, shape)], dtype, scope=scope, layout=None))


@contextmanager
def unrolled(count: int) -> Iterator[Expr]:
    """A loop without a counter. An array whose subscripts are all constants stays in registers."""
    with T.unroll(dims.as_expr(0), dims.as_expr(count)) as index:
        yield index


def run(effect: Expr) -> None:
    """Carry out a store or a call."""
    T.evaluate(effect)


def device_call(dtype: str, name: str, *arguments: Any) -> Expr:
    """A call of a function of CUDA, of codegen/cuda/prelude.cuh or of the kernel's helpers."""
    values = (dims.as_expr(each) if isinstance(each, int) else each for each in arguments)
    return intrinsics.call("int32" if dtype == "void" else dtype, DEVICE_CALL, ir.StringImm(name), *values)


def address(element: Expr) -> Expr:
    """A pointer to an element of an array or of an operand, as the argument of a `device_call`."""
    return intrinsics.call("uint64", ADDRESS, element)


def barrier() -> None:
    """All threads of the block must reach it."""
    run(device_call("void", "__syncthreads"))


def shuffle_xor(value: Expr, lanes: Dim) -> Expr:
    """The value of the thread whose number differs in the bits `lanes`. All threads of the warp must reach it."""
    return bind(device_call(dtype_of(value), "shuffle_xor", value, lanes))
