"""The kernel for anything whose elements are computed one by one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvm_ops.expr import dims, dtypes, intrinsics
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.walk import Expr, Var, dtype_of, is_call, substitute, variables
from tvm_ops.ops.sequential import working
from tvm_ops.schedules import axes
from tvm_ops.schedules.cpu import elementwise as on_cpu
from tvm_ops.schedules.cuda.kernel import GpuImplementation, GpuNest, address, device_call, each_thread, run, unrolled
from tvm_ops.schedules.problem import Operand, Problem, Result

_WIDEST_ACCESS = 16


@dataclass(frozen=True)
class GpuElementwise(GpuImplementation):
    name = "cuda_elementwise"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return on_cpu.Elementwise.validate(problem)

    def emit(self, problem: Problem) -> None:
        for result in problem.results:
            add_result(problem, result)


def add_result(problem: Problem, result: Result) -> None:
    _add_nest(problem, result.destination, lambda *indices: result.store(indices, {}))


def materialize(problem: Problem, shape: Sequence[Dim], element: Callable[..., Expr], dtype: str = "") -> Operand:
    """Compute a tensor into a buffer of its own. If it comes from weights alone, the host does that when compiling."""
    buffer = on_cpu.materialize(problem, shape, element, dtype)
    twin = problem.nests.pop()

    def store(*indices: Dim) -> Expr:
        return buffer.store(indices, dtypes.encode(element(*map(dims.as_expr, indices)), buffer.info.dtype))

    _add_nest(problem, buffer, store)
    nest = problem.nests[-1]
    assert isinstance(nest, GpuNest)
    nest.twin = twin
    return buffer


def _add_nest(problem: Problem, destination: Operand, store: Callable[..., Expr]) -> None:
    merged = axes.merge(destination.shape, store)
    *rows, columns = merged.extents
    lanes = lanes_for(columns, destination)
    with each_thread(problem, GpuElementwise(), [*rows, columns // lanes], [destination]) as (*row, vector):
        lane = tirx.Var("lane", "int64")
        marker = store(*merged.indices([*row, vector * lanes + lane]))
        store_vector(marker, lane, lanes, {*row, vector, *problem.symbols})


def lanes_for(columns: Dim, destination: Operand) -> int:
    """As many elements as one access moves, or fewer if that leaves a tail."""
    lanes = min(_WIDEST_ACCESS // destination.info.itemsize, 8)
    while lanes > 1 and not dims.is_constant(dims.simplify(columns % lanes), 0):
        lanes //= 2
    return lanes


def store_vector(marker: Expr, lane: Var, lanes: int, known: set[Var]) -> None:
    """Carry out an unconditional store for each value of `lane`. Its indices are in terms of that and of `known`."""
    place, value, _ = marker.args
    if lanes == 1 or not _is_consecutive(place, lane, known):
        with unrolled(lanes) as index:
            run(substitute(marker, {lane: index}))
        return
    value, results = load_vectors(value, lane, lanes, known), working([lanes], dtype_of(place))
    with unrolled(lanes) as index:
        results[index] = substitute(value, {lane: index})
    run(device_call("void", f"store_vector<{lanes}>", _first(place, lane), address(results[0])))


def load_vectors(value: Expr, lane: Var, lanes: int, known: set[Var]) -> Expr:
    """Fetch at once the consecutive elements that `value` reads as `lane` counts. Return it in terms of those."""

    def fetch(call: Expr, mutator: Any) -> Expr:
        if call.op.name in (intrinsics.IF_THEN_ELSE, intrinsics.CHECKED):
            return call  # What a condition guards may be out of bounds.
        if not is_call(call, intrinsics.TENSOR_LOAD) or not _is_consecutive(call, lane, known):
            return mutator.default_mutate(call)
        registers = working([lanes], dtype_of(call))
        run(device_call("void", f"load_vector<{lanes}>", address(registers[0]), _first(call, lane)))
        return registers[lane]

    return tvm_ffi.structural_mutate(value, (ir.Call, fetch)) if lanes > 1 else value


def _is_consecutive(load: Expr, lane: Var, known: set[Var]) -> bool:
    (step,), others = dims.linear_terms(load.args[-1], [lane])
    return not others and dims.is_constant(step, 1) and {lane, *known}.issuperset(variables(load.args[-1]))


def _first(load: Expr, lane: Var) -> Expr:
    return address(substitute(load, {lane: dims.as_expr(0)}))
