"""Calling an operator that is written in C, which takes dense tensors."""

from dataclasses import dataclass, field
from typing import Any

from tvm import tirx

from tvm_ops.expr.walk import identity
from tvm_ops.ops import c_function
from tvm_ops.ops.c_function import CSource
from tvm_ops.ops.trace import Stored
from tvm_ops.schedules.cpu import elementwise
from tvm_ops.schedules.problem import Implementation, Nest, Operand, Problem, Result


@dataclass(eq=False, kw_only=True)
class CNest(Nest):
    """A nest with no loops of ours. Its `written` operands are the outputs, in order."""

    source: CSource
    inputs: list[Operand | None]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CCall(Implementation):
    name = "c"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return None if c_function.origin(problem.result.tensor) else "the operator is not written in C for this opset"

    def emit(self, problem: Problem) -> None:
        origins = [origin for result in problem.results if (origin := c_function.origin(result.tensor))]
        function = origins[0][0]
        wanted = {position: result.destination for (_, position), result in zip(origins, problem.results)}
        inputs = [None if each is None else _dense_input(problem, each) for each in problem.inputs]
        infos = function.outputs([None if each is None else each.info for each in inputs], problem.attributes)
        outputs = [
            wanted[position]
            if position in wanted and wanted[position].info.is_contiguous
            else problem.temporary(info.shape, info.dtype)
            for position, info in enumerate(infos)
        ]
        nest = CNest(
            function=tirx.PrimFunc([], tirx.Evaluate(0)),
            operands=[*filter(None, inputs), *outputs],
            written=outputs,
            symbols=dict(problem.symbols),
            schedule=None,
            description=f"CCall(source={function.source.main!r})",
            source=function.source,
            inputs=inputs,
            attributes=function.with_defaults(problem.attributes),
        )
        problem.nests.append(nest)
        for position, destination in wanted.items():
            if outputs[position] is not destination:
                _copy(problem, outputs[position], destination)


def _dense_input(problem: Problem, operand: Operand) -> Operand:
    if operand.info.is_contiguous:
        return operand
    _copy(problem, operand, dense := problem.temporary(operand.shape, operand.info.dtype))
    return dense


def _copy(problem: Problem, source: Operand, destination: Operand) -> None:
    tensor = Stored.placeholder(source.info).tensor
    elementwise.add_result(problem, Result(tensor, {identity(tensor): source.stored}, destination))
