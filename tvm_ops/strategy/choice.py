"""Choosing among an operator's implementations."""

from dataclasses import dataclass

from tvm_ops.schedules.problem import Implementation, Problem
from tvm_ops.strategy.table import implementations


@dataclass(frozen=True)
class Choice:
    implementation: Implementation
    reason: str


def choose(problem: Problem) -> Choice:
    """The implementation and knobs of the least modelled cost."""
    kinds = implementations(problem.operator, problem.target)
    costs: dict[Implementation, float] = {}
    declined = []
    for kind in kinds:
        # Those without a cost model come last in the table, and only the first of them that applies can win.
        if costs and kind.cost is Implementation.cost:
            break
        if reason := kind.validate(problem):
            declined.append(f"{kind.name} declined: {reason}")
        else:
            costs |= {candidate: candidate.cost(problem) for candidate in kind.candidates(problem)}
    best = min(costs, key=costs.__getitem__)
    why = f"the least modelled cost of {len(costs)} candidates" if len(costs) > 1 else "the first that applies"
    return Choice(best, "; ".join([why, *declined]))
