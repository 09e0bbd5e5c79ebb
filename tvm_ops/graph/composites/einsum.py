"""Einsum, as a chain of MatMul nodes between transposes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.requirements import require_equal
from tvm_ops.graph import values
from tvm_ops.graph.building import cast_to, narrowed_like, reshape, widened
from tvm_ops.graph.values import Builder
from tvm_ops.ops.registry import DIALECT, Pattern, operator

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a different label on each axis."""

    value: ir.Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        """1 for a label that the term lacks."""
        own = dict(zip(self.labels, values.info(self.value).shape))
        return [own.get(label, 1) for label in labels]

    def arranged(self, op: Builder, *axes: Sequence[str]) -> ir.Value:
        """With an axis for each group of labels."""
        order = [self.labels.index(label) for group in axes for label in group if label in self.labels]
        moved = self.value if order == sorted(order) else op("Transpose", self.value, perm=order)
        return reshape(op, moved, [dims.product(self.sizes(group)) for group in axes])

    def summed_to(self, op: Builder, needed: Collection[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        total = op("ReduceSum", self.value, axes, keepdims=0) if axes else self.value
        return _Term(total, [label for label in self.labels if label in needed])


@operator("Einsum", Pattern.COMPOSITE)
def einsum(op: Builder, *inputs: ir.Value, equation: str) -> ir.Value:
    """Operands are multiplied from left to right, and each label is summed as soon as nothing later has it."""
    labels, output = _parse(equation, [values.info(x).rank for x in inputs])
    product, *pending = (_term(op, x, own) for x, own in zip(inputs, labels))
    while pending:
        factor = pending.pop(0)
        product = _multiply(op, product, factor, {*output, *(label for term in pending for label in term.labels)})
    return narrowed_like(op, product.summed_to(op, output).arranged(op, *zip(output)), inputs[0])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each input and of the output. Those of an ellipsis are negative numbers."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise Error(f"the equation {equation!r} has {len(terms)} terms for {len(ranks)} inputs")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    inputs = [_labels(term, span) for term, span in zip(terms, spans)]
    if list(map(len, inputs)) != list(ranks):
        raise Error(f"the equation {equation!r} does not fit inputs of the ranks {list(ranks)}")
    counts = Counter(label for labels in inputs for label in labels)
    once = sorted(label for label, count in counts.items() if count == 1 and label.isalpha())
    output = _labels(right if arrow else "..." + "".join(once), max(spans))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise Error(f"the output of the equation {equation!r} repeats a letter, or has one that no input has")
    return inputs, output


def _labels(term: str, span: int) -> list[str]:
    if (match := _TERM.fullmatch(term)) is None:
        raise Error(f"{term!r} is not a term of an equation: that is letters and at most one '...'")
    before, ellipsis, after = match.groups()
    return [*before, *map(str, range(-span, 0) if ellipsis else ()), *after]


def _term(op: Builder, x: ir.Value, labels: list[str]) -> _Term:
    """Axes of size 1 are dropped, which is how they broadcast."""
    info, distinct = values.info(x), list(dict.fromkeys(labels))
    x = widened(op, x) if dtypes.is_float(info.dtype) or info.itemsize >= 4 else cast_to(op, x, "int32")
    if distinct != labels:
        x = op(f"{DIALECT}.Diagonal", x, places=[distinct.index(label) for label in labels])
    long = [label for label, size in zip(distinct, values.info(x).shape) if not dims.is_constant(size, 1)]
    return _Term(_Term(x, distinct).arranged(op, *zip(long)), long)


def _multiply(op: Builder, a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = a.summed_to(op, {*needed, *b.labels}), b.summed_to(op, {*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = ([label for label in shared if (label in needed) == stays] for stays in (True, False))
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    for label, left, right in zip(inner, a.sizes(inner), b.sizes(inner)):
        require_equal(left, right, f"the sizes along {label!r} differ")
    operands = a.arranged(op, *zip(batch), rows, inner), b.arranged(op, *zip(batch), inner, columns)
    product = op("MatMul" if inner else "Mul", *operands)
    shape = [*values.info(product).shape[:-2], *a.sizes(rows), *b.sizes(columns)]
    return _Term(reshape(op, product, shape), batch + rows + columns)
