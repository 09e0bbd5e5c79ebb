"""The coverage page, docs/operators.md. `tvm-ops ops --markdown` prints it."""

import onnx
import onnx_ir as ir

from tvm_ops.graph import exclusions, support
from tvm_ops.operators.catalog import Entry, entries

_INTRODUCTION = """\
# Operators

tvm-ops compiles {supported} of the {total} operators in ONNX's default domain, in opsets {oldest} to {newest}.
`tvm-ops check M.onnx` names each node of a model that it can't take, and `tvm-ops ops NAME` prints an operator's
description and arguments. [Custom operators](custom-operators.md) says how to add one.

This page is the output of `tvm-ops ops --markdown`.

## Supported

Schedules that go by the form of a tensor expression serve every operator. The last column lists those that are written
for one operator.

| Operator | Opsets | Defined by | Schedules |
|---|---|---|---|"""

_REFUSED = """
## Refused

Also refused are tensors of strings, sequences and optionals as a model's inputs or outputs, and the domains
`ai.onnx.ml` and `ai.onnx.preview.training`. Importing an opset that no node uses is harmless.

| Operator | Why |
|---|---|"""


def markdown() -> str:
    listed = entries()
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    missing = sorted(standard - {entry.full_name for entry in listed})
    introduction = _INTRODUCTION.format(
        supported=len(standard) - len(missing),
        total=len(standard),
        oldest=support.OLDEST_OPSET,
        newest=support.NEWEST_OPSET,
    )
    return "\n".join([introduction, *map(_supported_row, listed), _REFUSED, *map(_refused_row, missing)])


def _supported_row(entry: Entry) -> str:
    name = ", ".join([entry.full_name, *entry.aliases])
    return f"| {name} | {entry.opsets_text} | {entry.definition} | {', '.join(entry.implementations)} |"


def _refused_row(name: str) -> str:
    return f"| {name} | {(exclusions.of_node(ir.node(name, [])) or 'not implemented').removesuffix(f' ({name})')} |"
