import json
from pathlib import Path

import pytest

import tvm_ops
from tvm_ops.cli import main
from tvm_ops.graph.support import NEWEST_OPSET
from tvm_ops.operators import Argument, entries, lookup, page

ROOT = Path(__file__).parents[2]


def test_a_built_in_entry_is_described_by_its_schema():
    entry = lookup("LeakyRelu")
    assert entry.opsets == ((7, NEWEST_OPSET),)
    assert entry.description.startswith("LeakyRelu takes input data")
    assert entry.arguments[1] == Argument("alpha", True, False, "0.01", "Coefficient of leakage.")
    assert lookup("Gelu").opsets == ((20, NEWEST_OPSET),)
    assert "winograd" in lookup("Conv").implementations


def test_a_users_entry_is_described_by_its_docstring():
    tvm_ops.load_plugin(ROOT / "examples/expression_operators.py")
    (entry,) = entries("com.example")
    assert entry == lookup("com.example.CDist") == lookup("Distances", "com.example")
    assert (entry.aliases, entry.opsets) == (("com.example.CDist",), ((1, None),))
    assert entry.description.startswith("The Euclidean distance")
    assert entry.arguments[2] == Argument("squared", True, False, "0", "Whether to leave out the square root.")
    assert lookup("Gelu").replaced_by == ("quick_gelu",)
    with pytest.raises(tvm_ops.Error, match=r"did you mean com.example.Distances\?"):
        lookup("distance")


def test_each_entry_is_documented_and_none_is_internal():
    assert [each.name for each in entries() if not each.description or each.domain.startswith("tvm_ops")] == []


def test_the_command_lists_describes_and_suggests(capsys):
    assert main(["ops", "--json"]) == 0
    assert {"Conv", "Constant"} <= {each["name"] for each in json.loads(capsys.readouterr().out)}
    assert main(["ops", "com.example.MedianFilter", "--plugin", str(ROOT / "examples/c_operator.py")]) == 0
    assert "radius (attribute, default 1): The number of neighbours" in capsys.readouterr().out
    assert main(["ops", "matmull"]) == main(["ops", "StringSplit"]) == 1
    assert "did you mean MatMul?" in capsys.readouterr().err


def test_the_coverage_page_is_current():
    written = (ROOT / "docs/operators.md").read_text()
    assert written == page.markdown() + "\n", "run: tvm-ops ops --markdown > docs/operators.md"
