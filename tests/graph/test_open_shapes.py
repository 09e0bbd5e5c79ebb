"""Random programs of shape operators, compiled once with open dimensions and run at many sizes."""

import re

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_close, build, check, floats, guarded, ints, make_model, with_onnxruntime

LARGEST = (1 << 63) - 1
# How files write an open dimension.
SPELLINGS = ["n", "n", "m", "k", None, -1, "?"]
# What onnxruntime answers, and is an error here: see docs/dynamic-shapes.md.
REFUSED = "which would copy|ambiguous beside a size of 0|of one name|, as axis"


class Program:
    """Nodes that make sense for most sizes. A tensor is its name and its rank."""

    def __init__(self, seed):
        self.rng, self.lines, self.weights = np.random.default_rng(seed), [], {}
        self.ranks = {name: int(self.rng.integers(1, 4)) for name in "ab"}
        self.declared = {name: [self.pick([*SPELLINGS, 1, 3]) for _ in range(n)] for name, n in self.ranks.items()}
        self.tensors = list(self.ranks.items())

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def node(self, operator, *inputs):
        self.lines.append(f"v{len(self.lines)} = {operator}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def constant(self, array):
        self.weights[name := f"c{len(self.weights)}"] = array
        return name

    def numbers(self, *items):
        return self.constant(ints(*items))

    def joined(self, parts):
        return self.node("Concat<axis=0>", *parts)

    def size_of(self, x, axis):
        return self.node("Gather", self.node("Shape", x), self.numbers(axis))

    def size(self, depth=2):
        """One number that is computed from shapes, as exporters do it."""
        x, rank = self.pick(self.tensors)
        match self.rng.integers(7 if depth else 3):
            case 0:
                return self.numbers(self.rng.integers(1, 4))
            case 1 | 2:
                return self.size_of(x, self.rng.integers(-rank, rank))
            case 3:
                return self.node(self.pick(["Add", "Sub", "Mul", "Min", "Max"]), self.size(depth - 1), self.size(0))
            case 4:
                return self.node(self.pick(["Div", "Mod"]), self.size(depth - 1), self.numbers(self.pick([2, 3, -2])))
            case 5:
                narrow = self.node("Cast<to=6>", self.size(depth - 1))
                other = self.constant(np.int32([self.pick([1, 2, 3, -2])]))
                return self.node("Cast<to=7>", self.node(self.pick(["Add", "Sub", "Mul", "Div", "Mod"]), narrow, other))
        real, factor = self.node("Cast<to=1>", self.size(depth - 1)), np.float32([self.pick([0.5, 0.7, 1.5, 3])])
        scaled = self.node(self.pick(["Mul", "Div", "Sub"]), real, self.constant(factor))
        return self.node("Cast<to=7>", self.node(self.pick(["Floor", "Ceil", "Round", "Identity"]), scaled))

    def bound(self):
        if self.rng.random() < 0.5:
            return self.numbers(self.pick([0, 1, 2, -1, -2, LARGEST - 1, -LARGEST]))
        return self.size() if self.rng.random() < 0.7 else self.node("Neg", self.size())

    def grow(self):
        x, rank = self.pick(self.tensors[-2:])
        axis, kind = int(self.rng.integers(rank)), self.rng.integers(15)
        along = self.numbers(axis)
        match kind:
            case 0 | 1:
                made = self.node(
                    "Slice", x, self.bound(), self.bound(), along, self.numbers(self.pick([1, 1, 2, -1, -2]))
                )
            case 2:
                made = self.node(f"Transpose<perm={self.rng.permutation(rank).tolist()}>", x)
            case 3:
                sizes = [self.size_of(x, each) for each in self.rng.permutation(rank)[: self.rng.integers(rank + 1)]]
                sizes.insert(self.rng.integers(len(sizes) + 1), self.numbers(-1))
                made, rank = self.node(f"Reshape<allowzero={self.rng.integers(2)}>", x, self.joined(sizes)), len(sizes)
            case 4:
                made, rank = self.node(f"Flatten<axis={axis}>", x), 2
            case 5:
                sizes = [self.size() if each == axis else self.numbers(1) for each in range(rank + 1)]
                made, rank = self.node("Expand", self.node("Unsqueeze", x, along), self.joined(sizes)), rank + 1
            case 6:
                made = self.node(
                    "Tile", x, self.joined([self.size(1) if each == axis else self.numbers(1) for each in range(rank)])
                )
            case 7:
                part = self.node("Slice", x, self.bound(), self.bound(), along)
                made = self.node(f"Concat<axis={axis}>", part, x)
            case 8:
                made = self.node("Pad", x, self.joined([self.size(1), self.size(1)]), "", along)
            case 9:
                filled = self.node("ConstantOfShape<value=float[1] {2}>", self.node("Shape", x))
                made = self.node("Mul", x, filled)
            case 10:
                start = self.pick([0, -1])
                row = self.node("Slice", x, self.numbers(start), self.numbers(LARGEST if start else 1), along)
                made = self.node("Sub", *self.rng.permutation([x, row]))
            case 11 if rank > 1:
                index = self.node("Squeeze", self.node("Sub", self.size(0), self.numbers(1)))
                made, rank = self.node(f"Gather<axis={axis}>", x, index), rank - 1
            case 12:
                last = self.node("Sub", self.size_of(x, axis), self.numbers(1))
                ends = [self.node("Squeeze", each) for each in (last, self.numbers(-1), self.numbers(-2))]
                made = self.node(f"Gather<axis={axis}>", x, self.node("Range", *ends))
            case _:
                other, other_rank = self.pick(self.tensors)
                made, rank = self.node("Add", x, other), max(rank, other_rank)
        self.tensors.append((made, rank))

    def inputs(self):
        """Dimensions of one name are mostly equal."""
        named = {name: self.rng.integers(1, 6) for name in "nmk"}

        def size(dim):
            if dim in (1, 3):
                return dim
            return named[dim] if dim in named and self.rng.random() < 0.8 else self.pick([0, 1, 1, 2, 3, 3, 5])

        return {name: floats(*map(size, shape)) for name, shape in self.declared.items()}


def compare(seed):
    """Return how many runs onnxruntime answered."""
    program = Program(seed)
    for _ in range(3):
        program.grow()
    outputs = [program.tensors[-1][0], program.size(3)]
    options = {"shapes": program.declared, **program.weights}
    model = make_model("\n".join(program.lines), program.inputs(), ", ".join(outputs), **options)
    answered, compiled = 0, None
    for inputs in (program.inputs() for _ in range(15)):
        try:
            wanted = with_onnxruntime(model, inputs)
        except Exception:
            continue
        context = f"{onnx.printer.to_text(model)}\n{[each.shape for each in inputs.values()]}"
        try:
            compiled = compiled or build(model)
            results = compiled({name: guarded(array) for name, array in inputs.items()})
            for result, each in zip(results.values(), wanted, strict=True):
                assert_close(result, each, 0)
        except Exception as error:
            if isinstance(error, tvm_ops.Error) and re.search(REFUSED, str(error)):
                continue
            error.add_note(context)
            raise
        answered += 1
    return answered


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_programs_match_onnxruntime(first):
    assert sum(map(compare, range(first, first + 8))) > 30


def test_a_row_broadcasts_against_the_tensor_that_it_is_cut_from():
    body = "row = Slice(x, zero, one, one) y = Sub(x, row)"
    check(body, {"x": floats(2, 5, 8)}, shapes={"x": ["b", "n", 8]}, zero=ints(0), one=ints(1))
