"""A fused group, as the loop nests of the implementation that the strategy table chooses."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import tvm_ffi

from tvm_ops import strategy
from tvm_ops.expr.inline import Reader
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import identity, is_expr
from tvm_ops.graph import calls, values
from tvm_ops.graph.fuse import Group
from tvm_ops.ops.registry import Pattern
from tvm_ops.ops.trace import Stored
from tvm_ops.schedules import sizes
from tvm_ops.schedules.problem import Nest, Operand, Problem, Result
from tvm_ops.targets import Cpu


@dataclass(frozen=True)
class Routine:
    nests: list[Nest]
    parameters: list[Operand]  # The group's inputs, and then its outputs.
    choice: strategy.Choice


def define(group: Group, layouts: Sequence[TensorInfo], target: Cpu) -> Routine:
    """`layouts` says how the group's inputs, and then its outputs, lie in memory."""
    with calls.blaming(group.label):
        problem = pose(group, layouts, target)
        choice = strategy.choose(problem)
        with sizes.naming(problem.symbols):
            choice.implementation.emit(problem)
    return Routine(problem.nests, problem.buffers, choice)


def pose(group: Group, layouts: Sequence[TensorInfo], target: Cpu) -> Problem:
    """Compose the operators' own tensor expressions."""
    ends = [*group.inputs, *group.outputs]
    dense = _dense_weights(group)
    operands = {
        value: Operand(info, values.is_constant(value), value in dense) for value, info in zip(group.inputs, layouts)
    }
    destinations = [Operand(info) for info in layouts[len(operands) : len(ends)]]
    tensors = {value: Stored.placeholder(operand.info) for value, operand in operands.items()}
    sources: dict[int, Reader] = {identity(tensors[value].tensor): each.stored for value, each in operands.items()}
    for call in group.calls:
        tensors.update(zip(call.outputs, call.trace(tensors.__getitem__).outputs))
    anchor = group.anchor or group.calls[0]
    symbols = [*(info.symbols for info in layouts), *(call.symbols for call in group.calls)]
    return Problem(
        target=target,
        operator=anchor.operator.full_name,
        inputs=[operands.get(each) if isinstance(each, ir.Value) else each for each in anchor.arguments],
        attributes=anchor.attributes,
        results=[Result(tensors[value].tensor, sources, each) for value, each in zip(group.outputs, destinations)],
        buffers=[*operands.values(), *destinations],
        symbols={symbol: symbol for symbol in itertools.chain(*symbols)},
    )


def _dense_weights(group: Group) -> list[ir.Value]:
    """Only an anchor's weights are looked at, as a constant that is folded has to be computed for that."""
    anchor = group.anchor
    is_product = anchor is not None and anchor.operator.pattern == Pattern.ANCHOR
    return [*filter(values.is_dense, anchor.tensors[1:])] if anchor and is_product else []


def signature(group: Group, layouts: Sequence[TensorInfo]) -> object:
    """Equal for groups that have the same routine, as the layers of a network have."""
    numbers = {value: index for index, value in enumerate(group.inputs)}
    numbers |= {value: len(numbers) + index for index, value in enumerate(v for c in group.calls for v in c.outputs)}

    def key(item: object) -> object:
        match item:
            case ir.Value():
                return "value", numbers[item], values.is_constant(item)
            case list() | tuple():
                return tuple(map(key, item))
            case np.ndarray():
                return str(item.dtype), item.shape, item.tobytes()
            case _ if is_expr(item):
                return tvm_ffi.StructuralKey(item)
        return repr(item)

    return key(
        [
            [(id(call.operator), call.arguments, sorted(call.attributes.items())) for call in group.calls],
            [(info.dtype, info.shape, info.steps) for info in layouts],
            group.outputs,
            _dense_weights(group),
        ]
    )
