"""Paired products add activations to weights, which must cost no accuracy whatever the magnitudes of either."""

import dataclasses
import functools

import numpy as np
import pytest

from tests.support import build, floats, kernels, make_model
from tvm_ops import targets

ROWS, DEPTH, COLUMNS = 64, 400, 300
ADDERS = dataclasses.replace(targets.find("host"), has_spare_adders=True, registers=32, l2_bytes=1 << 20)


def multiplier(weights, rows=ROWS):
    model = make_model("y = MatMul(x, w)", {"x": floats(rows, len(weights))}, w=weights)
    return build(model, target=ADDERS)


@functools.cache
def on_plain_weights(rows):
    compiled = multiplier(floats(DEPTH, COLUMNS), rows)
    assert "PairedMatMul" in kernels(compiled)
    return compiled


def assert_as_accurate_as_a_plain_sum(compiled, x, weights):
    """Each output is within 1e-6 of the sum of its terms' magnitudes, and those that are not finite are the same."""
    with np.errstate(all="ignore"):
        terms = x.astype(np.float64)[:, :, None] * weights
        wanted, bound = terms.sum(1), 1e-6 * np.abs(terms).sum(1)
    got, is_finite = compiled({"x": x})["y"], np.isfinite(wanted)
    np.testing.assert_array_equal(got[~is_finite], wanted[~is_finite])
    assert np.all(np.abs(got[is_finite] - wanted[is_finite]) <= bound[is_finite])


def powers_of_ten(span, *shape):
    return (10.0 ** np.random.default_rng(span).uniform(-span, span, shape)).astype(np.float32)


def with_element(array, value):
    array[5, 7] = value
    return array


ACTIVATIONS = {
    "rows of all magnitudes": lambda x: x * powers_of_ten(10, len(x), 1),
    "positive": np.abs,
    "a large offset": lambda x: x + 1000,
    "squares that overflow": lambda x: x * np.float32(1e25),
    "squares that underflow": lambda x: x * np.float32(1e-30),
    "infinity": lambda x: with_element(x, -np.inf),
    "nan": lambda x: with_element(x, np.nan),
}


@pytest.mark.parametrize("rows", [ROWS, 4 * ROWS], ids=["shared rows", "own rows"])
@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_activations(kind, rows):
    x = ACTIVATIONS[kind](floats(rows, DEPTH))
    assert_as_accurate_as_a_plain_sum(on_plain_weights(rows), x, floats(DEPTH, COLUMNS))


def test_outliers_stay_within_the_bound_of_the_largest_output():
    x = floats(ROWS, DEPTH)
    x[np.arange(ROWS), np.arange(ROWS)] = x[:, DEPTH - 32] = x[:, DEPTH - 48] = 1e4
    wanted = x.astype(np.float64) @ floats(DEPTH, COLUMNS)
    assert np.abs(on_plain_weights(ROWS)({"x": x})["y"] - wanted).max() < 1e-5 * np.abs(wanted).max()


def test_a_row_does_not_depend_on_the_others():
    x, compiled = floats(ROWS, DEPTH), on_plain_weights(ROWS)
    first = compiled({"x": x})["y"][0].copy()
    x[1:] *= 1e9
    np.testing.assert_array_equal(compiled({"x": x})["y"][0], first)


def test_zeros_give_exact_zeros_and_unused_inputs_do_not_matter():
    x, weights = floats(ROWS, DEPTH), floats(DEPTH, COLUMNS)
    x[3], weights[:, 9], weights[11], x[4:, 11] = 0, 0, 0, 1e15
    weights[12] *= 1e-9
    x[:, 12] *= 1e9
    weights[:, :50] *= 1e-12
    compiled = multiplier(weights)
    assert "PairedMatMul" in kernels(compiled)
    assert_as_accurate_as_a_plain_sum(compiled, x, weights)
    result = compiled({"x": x})["y"]
    assert not np.signbit(result[3]).any() and not np.signbit(result[:, 9]).any()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_weights_that_are_not_finite(value):
    weights = with_element(floats(DEPTH, COLUMNS), value)
    assert_as_accurate_as_a_plain_sum(multiplier(weights), floats(ROWS, DEPTH), weights)


@pytest.mark.parametrize("weights", [np.eye(DEPTH), np.tri(DEPTH), np.abs(floats(DEPTH, DEPTH))])
def test_weights_that_select_or_average_keep_small_outputs_accurate(weights):
    x, weights = powers_of_ten(12, ROWS, DEPTH), weights.astype(np.float32)
    compiled = multiplier(weights)
    assert kernels(compiled) == ["MatMul"]
    np.testing.assert_allclose(compiled({"x": x})["y"], x.astype(np.float64) @ weights, rtol=1e-5)
