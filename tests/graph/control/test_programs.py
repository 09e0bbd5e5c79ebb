"""Random programs of nested branches and loops, on matrices that change their shapes."""

import itertools
import random

import numpy as np
import pytest

from tests.support import assert_matches, build, floats, ints, make_model

CONSTANTS = {"zero": ints(0), "one": ints(1), "three": ints(3), "go": np.array(True), "last": np.int64(-1)}


class Program:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), (f"v{number}" for number in itertools.count())

    def block(self, visible, depth):
        """Its text, and the names of its two results."""
        visible, text = list(visible), ""
        for _ in range(self.random.randint(1, 3)):
            make = self.random.choice([self.plain, self.branch, self.loop] if depth else [self.plain])
            nodes, results = make(visible, depth - 1)
            text, visible = f"{text} {nodes}", visible + results
        p, q = self.fresh(2)
        return f"{text} {p} = Identity({visible[-1]}) {q} = Identity({self.random.choice(visible)})", f"{p}, {q}"

    def fresh(self, count):
        return list(itertools.islice(self.names, count))

    def plain(self, visible, _):
        (a, b), (t, u, y) = self.random.choices(visible[-4:], k=2), self.fresh(3)
        forms = [
            f"{y} = Transpose({a})",
            f"{y} = Slice({a}, zero, three, one)",
            f"{t} = ReduceMax({b}) {u} = Sub({a}, {t}) {y} = Tanh({u})",
            f"{t} = ReduceMean({a}, zero) {y} = Concat<axis=0>({a}, {t})",
            f"{t} = ReduceMean({a}, one) {y} = Concat<axis=1>({t}, {a})",
            f"{t} = SequenceConstruct({b}, {a}) {y} = SequenceAt({t}, last)",
        ]
        return self.random.choice(forms), [y]

    def branch(self, visible, depth):
        size, odd, condition, y, z = self.fresh(5)
        (then, p), (otherwise, q) = self.block(visible, depth), self.block(visible, depth)
        test = f"{size} = Shape<end=1>({visible[-1]}) {odd} = Mod({size}, three) {condition} = Less(one, {odd})"
        branches = f"then_branch = t () => ({p}) {{{then}}}, else_branch = e () => ({q}) {{{otherwise}}}"
        return f"{test} {y}, {z} = If({self.random.choice([condition, 'flag'])}) <{branches}>", [y, z]

    def loop(self, visible, depth):
        i, k, goes_on, a, b, y, z = self.fresh(7)
        body, results = self.block([*visible, a, b], depth)
        graph = f"b (int64 {i}, bool {k}, {a}, {b}) => ({goes_on}, {results}) {{{goes_on} = Identity({k}) {body}}}"
        return f"{y}, {z} = Loop(n, go, {', '.join(self.random.choices(visible, k=2))}) <body = {graph}>", [y, z]


@pytest.mark.parametrize("seed", range(6))
def test_random_program(seed):
    def inputs(rows, columns, n, flag):
        return {"x": floats(rows, columns), "n": np.array(n), "flag": np.array(flag)}

    body, outputs = Program(seed).block(["x"], 2)
    shapes = {"x": ("rows", "columns")} if seed % 2 else None
    model = make_model(body, inputs(2, 5, 0, True), outputs, shapes=shapes, **CONSTANTS)
    compiled = build(model)
    for n, flag in ((2, True), (0, False), (3, False)):
        assert_matches(compiled, model, inputs(2 + n * (seed % 2), 5, n, flag), tolerance=1e-4)
