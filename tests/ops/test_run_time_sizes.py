"""Sizes that come from data: any value gives the right result or an `Error`, given at run time or as a constant."""

import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, build, check, floats, guarded, ints, make_model

HUGE = [1 << 40, 1 << 62, (1 << 63) - 1, -(1 << 40), 1 - (1 << 63), -(1 << 63)]
ROOM = 1 << 20


def sized(shape):
    """Refuse a shape whose tensor could not be allocated."""
    if min(shape) < 0 or np.prod([max(size, 1) for size in shape], dtype=object) > ROOM:
        raise ValueError
    return shape


def reshape(x, p):
    if min(p) < -1:
        raise ValueError
    return [x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(p)])]


def slice_(x, p):
    start, end, step = p
    # Going backwards from before the start, the standard begins at the first element, where Python takes none.
    return [x[:, slice(max(start, -x.shape[1]), end, step)]]


def split(x, p):
    if sum(sized(p)) != x.shape[1]:
        raise ValueError
    return np.split(x, [p[0]], 1)


def tile(x, p):
    if min(p) < 0:
        raise ValueError
    shape = sized([size * count for size, count in zip(x.shape, p)])
    return [np.tile(x, p) if all(shape) else np.zeros(shape, x.dtype)]


SLICE = "s, e, t = Split<num_outputs=3>(p) axes = Constant<value_ints=[1]>() y = Slice(x, s, e, axes, t)"
# The nodes, their outputs, how many numbers they take, and their meaning.
CASES = {
    "Reshape": ("y = Reshape(x, p)", "y", 2, reshape),
    "Slice": (SLICE, "y", 3, slice_),
    "Expand": ("y = Expand(x, p)", "y", 2, lambda x, p: [x * np.ones(sized(p), x.dtype)]),
    "Tile": ("y = Tile(x, p)", "y", 2, tile),
    "Split": ("y, z = Split<axis=1>(x, p)", "y, z", 2, split),
    "ConstantOfShape": ("y = ConstantOfShape(p)", "y", 2, lambda x, p: [np.zeros(sized(p), np.float32)]),
}


def draw(rng, count, share_of_huge):
    numbers = [rng.choice(HUGE) if rng.random() < share_of_huge else rng.integers(-2, 5) for _ in range(count)]
    return floats(*rng.integers(0, 5, 2)), [*map(int, numbers)]


def assert_right_or_refused(run, meaning, x, p):
    try:
        wanted = meaning(x, p)
    except ValueError:
        wanted = None
    try:
        results = run(x, ints(*p)).values()
    except tvm_ops.Error:
        assert wanted is None, (x.shape, p)
        return
    if wanted is None:
        # An axis may be of any length beside an empty one.
        assert max(p) > ROOM and min(p) >= 0 and not any(each.size for each in results), (x.shape, p)
        return
    for result, each in zip(results, wanted, strict=True):
        assert_close(result, each, 0)


@pytest.mark.parametrize("name", CASES)
def test_at_run_time(name):
    body, outputs, count, meaning = CASES[name]
    inputs = {"x": floats(1, 1), "p": ints(*[1] * count)}
    compiled, rng = build(make_model(body, inputs, outputs, shapes={"x": ["a", "b"]})), np.random.default_rng(0)
    for _ in range(2000):
        assert_right_or_refused(lambda x, p: compiled({"x": guarded(x), "p": p}), meaning, *draw(rng, count, 0.2))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shapes", [{}, {"x": ["a", "b"]}], ids=["fixed", "open"])
def test_as_constants(name, shapes):
    body, outputs, count, meaning = CASES[name]

    def run(x, p):
        return build(make_model(body, {"x": x}, outputs, shapes=shapes, p=p))({"x": guarded(x)})

    rng = np.random.default_rng(1)
    for _ in range(8):
        assert_right_or_refused(run, meaning, *draw(rng, count, 0.5))


@pytest.mark.parametrize("node", ["ReduceMax(s, last)", "Softmax(s)", "MatMul(s, w)"])
def test_rows_that_are_counted_by_a_product_of_clamped_sizes(node):
    bounds = {"ends": ints(-(2**63), 9), "axes": ints(0, 1), "steps": ints(-2, 1)}
    inputs = {"x": floats(3, 5, 70), "starts": ints(2, 1)}
    check(f"s = Slice(x, starts, ends, axes, steps) y = {node}", inputs, last=ints(2), w=floats(70, 9), **bounds)
