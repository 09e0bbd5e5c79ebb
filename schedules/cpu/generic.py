"""Any operator at all, a stage at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm import te

from tvm_ops.expr.inline import Reader, Sources
from tvm_ops.expr.walk import KEPT, Tensor, dtype_of, identity, is_reduction, stages
from tvm_ops.ops.build import shape_of
from tvm_ops.schedules.cpu import elementwise, reduction, statements
from tvm_ops.schedules.problem import Implementation, Operand, Problem, Result


class Nests(NamedTuple):
    """How a kind of target adds the nest of each kind of stage."""

    elementwise: Callable[[Problem, Result], None]
    rows: Callable[[Problem, Result], None]
    statements: Callable[[Problem, te.ExternOp, Sources, Sequence[Operand]], None]


@dataclass(frozen=True)
class Generic(Implementation):
    """Each reduction, sequential stage and kept stage goes to a buffer. The others are inlined into their readers."""

    name = "generic"

    @classmethod
    def validate(cls, problem: Problem) -> str | None:
        return None

    def emit(self, problem: Problem) -> None:
        add_stages(problem, Nests(elementwise.add_result, reduction.add_rows, statements.add_statements))


def add_stages(problem: Problem, nests: Nests) -> None:
    sources: dict[int, Reader] = dict(problem.result.sources)
    for stage in stages([result.tensor for result in problem.results], sources):
        if identity(stage) in sources:
            continue
        if isinstance(stage.op, te.ExternOp):
            sources |= _add_sequential(problem, stage.op, sources, nests)
        elif is_reduction(stage) or stage.op.name == KEPT:
            sources[identity(stage)] = _to_buffer(problem, stage, sources, nests)
    for result in problem.results:
        if sources.get(identity(result.tensor)) is not result.destination:
            nests.elementwise(problem, Result(result.tensor, sources, result.destination))


def _to_buffer(problem: Problem, stage: Tensor, sources: dict[int, Reader], nests: Nests) -> Operand:
    buffer = problem.temporary(shape_of(stage), dtype_of(stage))
    result = Result(reduction.encoded(stage), dict(sources), buffer)
    is_reduced = is_reduction(stage) and identity(stage) not in sources
    (nests.rows if is_reduced else nests.elementwise)(problem, result)
    return buffer


def _add_sequential(problem: Problem, op: te.ExternOp, sources: dict[int, Reader], nests: Nests) -> dict[int, Operand]:
    """An output that is a result as it stands is written at its destination."""
    destinations = {identity(result.tensor): result.destination for result in problem.results}
    outputs = {
        identity(tensor): destinations.get(identity(tensor)) or problem.temporary(shape_of(tensor), dtype_of(tensor))
        for tensor in map(op.output, range(op.num_outputs))
    }
    nests.statements(problem, op, sources, list(outputs.values()))
    return outputs
