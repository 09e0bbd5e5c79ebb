import pytest

from tests.differential import generate, judge


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph(seed):
    fault = judge.first_fault(generate.cases(seed), generate.target(seed))
    assert fault is None, str(fault)
