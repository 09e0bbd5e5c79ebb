"""A fused group, as the loop nests of the implementation that a tuning record or the strategy table chooses."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx_ir as ir
import tvm_ffi

from tvm_ops import strategy
from tvm_ops.codegen import workload
from tvm_ops.expr.inline import Reader
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.expr.walk import identity, is_expr
from tvm_ops.graph import calls, values
from tvm_ops.graph.fuse import Group
from tvm_ops.ops.registry import Pattern
from tvm_ops.ops.trace import Stored
from tvm_ops.schedules import sizes
from tvm_ops.schedules.problem import Nest, Operand, Problem, Result
from tvm_ops.strategy.knobs import changed, recall, setting_of
from tvm_ops.targets import Cpu
from tvm_ops.tuning_logs.decisions import Decisions
from tvm_ops.tuning_logs.log import notice
from tvm_ops.tuning_logs.record import Setting


@dataclass(frozen=True)
class Routine:
    nests: list[Nest]
    parameters: list[Operand]  # The group's inputs, and then its outputs.
    workload: str  # The group's name in tuning logs.
    setting: Setting
    reason: str


Definer: TypeAlias = Callable[[Group, Sequence[TensorInfo]], Routine]


class Routines:
    """A `Definer` that defines each distinct routine once."""

    def __init__(self, target: Cpu, decisions: Decisions | None = None) -> None:
        self._target, self._decisions = target, decisions or {}
        self._defined: dict[object, Routine] = {}

    @property
    def follows_decisions(self) -> bool:
        """Whether there is one for any group so far."""
        return any(routine.workload in self._decisions for routine in self._defined.values())

    def __call__(self, group: Group, layouts: Sequence[TensorInfo]) -> Routine:
        """`layouts` says how the group's inputs, and then its outputs, lie in memory."""
        if (key := signature(group, layouts)) not in self._defined:
            with calls.blaming(group.label):
                self._defined[key] = self._define(group, operands_of(group, layouts))
        return self._defined[key]

    def _define(self, group: Group, operands: Mapping[ir.Value, Operand]) -> Routine:
        name = workload.name_of(group, operands)
        problems, choice = self._choose(group, operands, name)
        for problem, each in zip(problems, [choice, *map(strategy.choose, problems[1:])]):
            with sizes.naming(problem.symbols):
                each.implementation.emit(problem)
        nests = [nest for problem in problems for nest in problem.nests]
        setting = setting_of(choice.implementation, is_fused=len(problems) == 1)
        return Routine(nests, [*operands.values()], name, setting, choice.reason)

    def _choose(
        self, group: Group, operands: Mapping[ir.Value, Operand], name: str
    ) -> tuple[Sequence[Problem], strategy.Choice]:
        """The group as one problem or as two, and the choice for the first."""
        whole = pose(group, operands, self._target)
        for decision in self._decisions.get(name, ()):
            problems = [whole] if decision.setting.is_fused else pose_apart(group, operands, self._target)
            if problems and (found := recall(problems[0], decision.setting)):
                return problems, strategy.Choice(changed(*found), decision.reason)
            notice("skipping the tuning record for %s: %s is not offered for it", group.label, decision.setting)
        return [whole], strategy.choose(whole)


def operands_of(group: Group, layouts: Sequence[TensorInfo]) -> dict[ir.Value, Operand]:
    """The group's inputs, and then its outputs."""
    inputs, dense = group.inputs, _dense_weights(group)
    read = {value: Operand(info, values.is_constant(value), value in dense) for value, info in zip(inputs, layouts)}
    return read | {value: Operand(info) for value, info in zip(group.outputs, layouts[len(inputs) :])}


def pose_apart(group: Group, operands: Mapping[ir.Value, Operand], target: Cpu) -> list[Problem]:
    """The anchor and the calls after it, with a temporary between them. It is empty if there is no such cut."""
    if not (parts := group.apart()):
        return []
    between = {value: Operand(values.info(value)) for value in parts[0].outputs}
    return [pose(part, {**operands, **between}, target) for part in parts]


def pose(group: Group, known: Mapping[ir.Value, Operand], target: Cpu) -> Problem:
    """Compose the operators' own tensor expressions."""
    operands = {value: known[value] for value in group.inputs}
    destinations = [known[value] for value in group.outputs]
    buffers = [*operands.values(), *destinations]
    tensors = {value: Stored.placeholder(operand.info) for value, operand in operands.items()}
    sources: dict[int, Reader] = {identity(tensors[value].tensor): each.stored for value, each in operands.items()}
    for call in group.calls:
        tensors.update(zip(call.outputs, call.trace(tensors.__getitem__).outputs))
    anchor = group.anchor or group.calls[0]
    symbols = [*(each.info.symbols for each in buffers), *(call.symbols for call in group.calls)]
    return Problem(
        target=target,
        operator=anchor.operator.full_name,
        inputs=[operands.get(each) if isinstance(each, ir.Value) else each for each in anchor.arguments],
        attributes=anchor.attributes,
        results=[Result(tensors[value].tensor, sources, each) for value, each in zip(group.outputs, destinations)],
        buffers=buffers,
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
