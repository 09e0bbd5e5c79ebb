import pytest

from tests.differential import generate, judge
from tests.differential.draft import Case
from tests.differential.shrink import shrink
from tests.support import floats, make_model
from tvm_ops.graph.passes import activations


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph(seed):
    fault = judge.first_fault(generate.cases(seed), generate.target(seed))
    assert fault is None, str(fault)


def test_a_wrong_rewrite_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(activations, "is_about", lambda *_: True)
    body = "t = Transpose(x) a = Abs(t) h = HardSigmoid<alpha=0.1666>(a) m = Mul(a, h) y = Softmax(m) z = Neg(x)"
    inputs = {"x": floats(5, 9)}

    def find(case):
        return judge.first_fault([case], "host")

    case = shrink(find(Case(make_model(body, inputs, "y, z"), inputs)), find).case
    assert [node.op_type for node in case.model.graph.node] == ["HardSigmoid", "Mul"]
    assert sum(array.size for array in case.feeds.values()) < 9
