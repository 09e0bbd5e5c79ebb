"""The graph of a seed, and further inputs for it."""

import math
from dataclasses import replace

import numpy as np

from tests.differential import blocks, images, neighbours, operators, patterns, quantized
from tests.differential.draft import Draft
from tvm_ops.targets.host import runnable

_STEPS = operators.STEPS | blocks.STEPS | images.STEPS | neighbours.STEPS | patterns.STEPS | quantized.STEPS
_DTYPES = {"float32": 40, "float16": 3, "float64": 1, "int32": 2, "int64": 2, "uint8": 3, "int8": 2}
_OPSETS = {11: 1, 13: 2, 17: 3, 19: 2, 22: 4}


def _weighted(rng, weights):
    shares = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


def _first_input(g):
    shape = [g.size() for _ in range(g.choice(1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 5))]
    if len(shape) > 2:
        shape[0] = g.size(3)
    while math.prod(shape) > 6000:
        shape[g.between(0, len(shape) - 1)] = g.size(5)
    if g.chance(0.1) and math.prod(shape[1:]) <= 300:
        shape = g.rng.permutation([g.choice(64, 67, 100, 130), *shape[1:]]).tolist()
    if g.chance(0.04):
        shape[g.between(0, len(shape) - 1)] = 0
    return g.input(g.array(shape, _weighted(g.rng, _DTYPES)))


def graph(seed):
    """Steps are added until there are 3 to 7 nodes. One that spells out a pattern may overshoot that."""
    rng = np.random.default_rng(seed)
    g = Draft(rng, _weighted(rng, _OPSETS))
    wanted, values = g.between(3, 7), [_first_input(g)]
    while len(g.nodes) < wanted:
        x = values[-1] if g.chance(0.8) else g.choice(*values)
        if result := g.attempt(_weighted(rng, _STEPS), x):
            values.append(result)
    is_open = g.chance(0.3)
    case = g.case({size for size in values[0].shape if is_open and g.chance(0.6)})
    last_nodes = g.nodes[g.between(0, len(g.nodes) - 1) :] if g.chance(0.1) else []
    return replace(case, nested=frozenset(name for node in last_nodes for name in node.output), is_loop=g.chance(0.5))


def with_specials(case, rng):
    """NaN, infinities and zeros in a few places. Scales and other scalars stay as they are."""
    feeds = {name: array.copy() for name, array in case.feeds.items()}
    for array in feeds.values():
        if array.dtype.kind == "f" and array.size > 1 and rng.random() < 0.7:
            specials = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 100, -100], rng.integers(1, 4))
            array.flat[rng.integers(array.size, size=len(specials))] = specials
    return replace(case, feeds=feeds)


def with_other_sizes(case, rng):
    """The graph need not be valid for them."""
    sizes, feeds = {}, {}
    for port in case.model.graph.input:
        shape = [
            sizes.setdefault(dim.dim_param, size if rng.random() < 0.4 else rng.choice([1, size + 1, 2 * size + 3]))
            if dim.dim_param
            else size
            for dim, size in zip(port.type.tensor_type.shape.dim, case.feeds[port.name].shape)
        ]
        feeds[port.name] = np.resize(case.feeds[port.name], shape)
    return replace(case, feeds=feeds)


def cases(seed):
    """They share one model."""
    case, rng = graph(seed), np.random.default_rng([seed, 1])
    resized = with_other_sizes(case, rng)
    is_new = any(resized.feeds[name].shape != array.shape for name, array in case.feeds.items())
    return [case, with_specials(case, rng), *[resized] * is_new]


def target(seed):
    return runnable()[seed % len(runnable())]
