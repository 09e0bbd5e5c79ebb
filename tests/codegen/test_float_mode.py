import ctypes
import platform
from contextlib import contextmanager

import numpy as np
import pytest

import tvm_ops
from tests.support import build, floats, make_model, require_arm

LIBM = ctypes.CDLL("libm.so.6")
# In glibc's fenv_t: the word with the mode, the bits that flush and round upwards, and those that are no part of it.
WORD, UNUSUAL, FLAGS = {"x86_64": (7, 0x8040 | 0x4000, 0x3F), "aarch64": (0, 1 << 24 | 1 << 22, 0)}[platform.machine()]

BODY = """
    product = MatMul(x, w)
    flushed = Relu(product)
    again = MatMul(x, w2)
    compared = Greater(again, zero)
    halved = Mul(x, half)
    widened = Cast<to=11>(x)
    is_positive = Greater(x, zero)
    thirds = Div(ordinary, three)
    folded = Mul(tiny, half)
"""
OUTPUTS = "flushed, compared, halved, widened, is_positive, thirds, folded"
TINY = np.abs(floats(256, 64)) * np.float32(1e-40) + np.float32(1e-42)
INPUTS = {"x": TINY, "ordinary": floats(256, 64)}
WEIGHTS = {
    "w": np.full((64, 64), 1e20, np.float32),
    "w2": np.full((64, 64), 1e10, np.float32),
    "tiny": TINY[0],
    **{name: np.float32(value) for name, value in {"zero": 0, "half": 0.5, "three": 3}.items()},
}


def environment():
    LIBM.fegetenv(words := (ctypes.c_uint32 * 16)())
    return words


def mode():
    return environment()[WORD] & ~FLAGS


@contextmanager
def unusual_mode():
    saved, changed = environment(), environment()
    changed[WORD] |= UNUSUAL
    LIBM.fesetenv(changed)
    try:
        yield
    finally:
        LIBM.fesetenv(saved)


def assert_as_documented(results):
    assert not results["flushed"].any()
    assert results["compared"].all()
    assert results["is_positive"].all()
    np.testing.assert_array_equal(results["halved"], TINY * np.float32(0.5))
    np.testing.assert_array_equal(results["folded"], TINY[0] * np.float32(0.5))
    np.testing.assert_array_equal(results["widened"], TINY.astype(np.float64))
    np.testing.assert_array_equal(results["thirds"], INPUTS["ordinary"] / np.float32(3))


@pytest.mark.parametrize("target", ["host", "arm-neon"])
def test_only_products_flush(target):
    if target != "host":
        require_arm(target)
    before = mode()
    assert_as_documented(build(make_model(BODY, INPUTS, OUTPUTS, **WEIGHTS), target=target)(INPUTS))
    assert mode() == before


def test_the_callers_mode_changes_no_result_and_is_left_as_it_was():
    model = make_model(BODY, INPUTS, OUTPUTS, **WEIGHTS)
    with unusual_mode():
        before, compiled = mode(), build(model)
        runs = [compiled(INPUTS) for _ in range(20)]  # The worker gets a share of some.
        assert mode() == before
        assert not (TINY * np.float32(0.5)).view(np.uint32).any()
    for results in runs:
        assert_as_documented(results)


def test_the_mode_is_restored_after_a_failure():
    inputs = {"x": floats(4), "i": np.array([7])}
    compiled = build(make_model("y = Gather(x, i)", inputs))
    with unusual_mode():
        before = mode()
        with pytest.raises(tvm_ops.Error, match="out of range"):
            compiled(inputs)
        assert mode() == before


def test_tuning_folds_constants_as_compiling_does(tmp_path):
    """The index is out of range if the denormal is taken as 0."""
    body = "halved = Mul(tiny, half) is_zero = Equal(halved, zero) i = Cast<to=7>(is_zero) y = Gather(x, i)"
    model = make_model(body, {"x": floats(1)}, **{name: WEIGHTS[name] for name in ("tiny", "half", "zero")})
    with unusual_mode():
        before = mode()
        assert tvm_ops.tune(model, tmp_path / "log.jsonl", 0.001).failed == 0
        assert mode() == before
