import pytest

from tvm_ops import strategy


@pytest.fixture
def force(monkeypatch):
    """`force(kind, rng)` has `kind` run whatever it accepts, with knobs drawn from its cheaper half."""
    unforced = strategy.choose

    def apply(kind, rng):
        used = []

        def choose(problem):
            if kind not in strategy.implementations(problem.operator, problem.target) or kind.validate(problem):
                return unforced(problem)
            candidates = sorted(kind.candidates(problem), key=lambda candidate: candidate.cost(problem))
            used.append(candidates[rng.integers((len(candidates) + 1) // 2)])
            return strategy.Choice(used[-1], "forced")

        monkeypatch.setattr(strategy, "choose", choose)
        return used

    return apply
