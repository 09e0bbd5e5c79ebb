"""The polynomials against float64, on a sample of every binade of both signs."""

import math

import numpy as np
import pytest

from tests.support import build, make_model
from tvm_ops.targets.host import runnable

SPECIAL = np.array([0, -0.0, np.inf, -np.inf, np.nan, 88.72283, 88.72284, -103.97, 1, -1, 4], np.float32)
X = np.concatenate([np.arange(0, 1 << 32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32), SPECIAL])
REFERENCES = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}
MOST_ULPS = 3


@pytest.mark.parametrize("target", runnable(), ids=lambda cpu: cpu.name)
def test_a_few_ulps_over_the_whole_range(target):
    body = " ".join(f"{name.lower()} = {name}(x)" for name in REFERENCES)
    model = make_model(body, {"x": X}, ", ".join(REFERENCES).lower(), opset=29)
    for (name, reference), got in zip(REFERENCES.items(), build(model, target=target)({"x": X}).values()):
        with np.errstate(all="ignore"):
            exact = reference(X.astype(np.float64))
            rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite], name)
        np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]), name)
        ulps = np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
        assert ulps.max() <= MOST_ULPS, (name, ulps.max(), X[finite][ulps.argmax()])


GATES = {
    "Gelu(x)": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "Swish(x)": REFERENCES["Sigmoid"],
}


@pytest.mark.parametrize("call", GATES)
def test_gated_activations_over_the_whole_range(call):
    """The gate is within two ulps of 1, and reaches 0 before the input can make up for that error."""
    got = build(make_model(f"y = {call}", {"x": X}, opset=29))({"x": X})["y"]
    with np.errstate(all="ignore"):
        exact = X * GATES[call](X.astype(np.float64))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    bound = 2 * np.finfo(np.float32).eps * np.abs(np.maximum(X[finite], -20)) + 1e-45
    assert np.all(np.abs(got[finite] - exact[finite]) <= bound)
