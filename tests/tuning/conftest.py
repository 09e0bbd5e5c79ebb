import pytest

from tests.tuning.toy import toy_operator
from tvm_ops import strategy
from tvm_ops.tuning import lab


@pytest.fixture
def offer(monkeypatch):
    """`offer(*ways)` has Neg run in those ways. The first is the default."""
    monkeypatch.setattr(lab, "GRACE_SECONDS", 1)
    monkeypatch.setattr(lab, "_MOST_RUNS", 1)
    return lambda *ways: monkeypatch.setitem(strategy.TABLE, "Neg", [toy_operator(ways)])


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "my log.jsonl"
