"""Imports go one way, as docs/architecture.md says."""

import ast
from pathlib import Path

import pytest

import tvm_ops

PACKAGE = Path(tvm_ops.__file__).parent

# A part imports only from the rows below its own.
LAYERS = [
    {"cli", "backend"},
    {"onnxruntime", "tuning", "profiling", "operators"},
    {"session", "emulation"},
    {"codegen"},
    {"graph"},
    {"strategy", "plugins"},
    {"schedules"},
    {"ops", "tuning_logs"},
    {"expr", "targets", "runtime"},
    {"files", "temporary", "progress"},
    {"errors"},
]
# Where the rows allow more than the design does.
ONLY = {
    "runtime": {"errors", "files"},
    "ops": {"expr", "errors"},
    "tuning_logs": {"targets", "errors", "files"},
}
PARTS = sorted(path.stem for path in PACKAGE.glob("[!_]*") if path.is_dir() or path.suffix == ".py")


def imports(part):
    """Each module that a part's files name, inside functions too, with the file that does."""
    for path in [*(PACKAGE / part).resolve().rglob("*.py"), *PACKAGE.glob(f"{part}.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((each.name.split("."), path) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from (([*node.module.split("."), each.name], path) for each in node.names)


def test_every_part_has_its_row():
    assert sorted(set().union(*LAYERS)) == PARTS


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_from_below(part):
    row = next(number for number, layer in enumerate(LAYERS) if part in layer)
    barred = set(PARTS) - {part} - ONLY.get(part, set().union(*LAYERS[row + 1 :]))
    found = [(names, path) for names, path in imports(part) if names[0] == "tvm_ops" and barred & set(names[1:2])]
    assert [f"{path} imports {'.'.join(names)}" for names, path in found] == []


@pytest.mark.parametrize("part", sorted(set(PARTS) - set().union(*LAYERS[:3])))
def test_the_compiler_does_not_reach_up_through_the_public_names(part):
    """The package's own namespace holds names from every row."""
    public = {name for name in tvm_ops.__all__ if name != "Error"}
    assert [path for names, path in imports(part) if names[0] == "tvm_ops" and public & set(names[1:2])] == []


def test_the_page_has_these_rows():
    page = (Path(__file__).parent.parent / "docs/architecture.md").read_text()
    (stated,) = [line for line in page.replace("\n  -> ", " -> ").splitlines() if line.startswith("cli, ")]
    assert [set(row.split(", ")) for row in stated.split(" -> ")] == LAYERS[:-2]
