import dataclasses
import itertools

import numpy as np
import pytest

from tests.quantized import with_int64
from tests.support import assert_close, build, check, floats, kernels, make_model
from tvm_ops import strategy, targets
from tvm_ops.schedules.cpu.byte_winograd import MOST_CHANNELS, ByteWinograd
from tvm_ops.schedules.cpu.cook_toom import transforms
from tvm_ops.schedules.cpu.tile import Tile

X, W = floats(1, 64, 24, 24), floats(64, 64, 3, 3)


def direct(x):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(all="ignore"):
        return np.einsum("nchwij,ocij->nohw", patches, W).astype(np.float32)


@pytest.fixture(scope="module")
def layer():
    model = build(make_model("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": X}, w=W))
    assert "Winograd" in kernels(model)
    return model


@pytest.mark.parametrize(("outputs", "length"), [(1, 1), (2, 3), (3, 2), (2, 5), (3, 4), (4, 3), (5, 2)])
def test_the_matrices_correlate(outputs, length):
    matrices, taps, samples = transforms(outputs, length), floats(length), floats(outputs + length - 1)
    got = np.array(matrices.output) @ ((np.array(matrices.weights) @ taps) * (np.array(matrices.input) @ samples))
    np.testing.assert_allclose(got, np.correlate(samples.astype(np.float64), taps), rtol=1e-12)


def test_a_small_image_with_many_channels_keeps_its_weights_compact():
    x, w = floats(1, 384, 7, 7), floats(384, 384, 3, 3)
    wide = dataclasses.replace(targets.host(), registers=32, vector_bytes=64)
    assert "CompactWinograd" in kernels(check("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": x}, target=wide, w=w))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e37])
def test_an_extreme_pixel_spoils_only_the_outputs_that_read_it(layer, value):
    x = X.copy()
    x[0, 37, 9, 14] = value
    got, wanted = layer({"x": x})["y"], direct(x)
    assert_close(got, wanted)
    assert_close(got[..., :13], wanted[..., :13])
    assert_close(layer({"x": X})["y"], direct(X))


@pytest.mark.parametrize("outputs", [2, 4])
def test_bytes_are_exact_at_the_ends_of_every_range(outputs, monkeypatch):
    """The most channels, the largest sums, and each pattern of signs that a transform can make the most of."""
    signs = np.array(list(itertools.product([-1, 1], repeat=6)))
    patterns = signs[:, :, None] * signs[:, None, :]
    x = np.broadcast_to(np.uint8(np.where(patterns > 0, 255, 0))[:, None], (64, MOST_CHANNELS, 6, 6))
    w = np.int8(np.where(np.concatenate([patterns[::8, :3, :3], -patterns[::8, :3, :3]]) > 0, 127, -128))
    forced, choose = ByteWinograd(outputs, Tile(4, 1, targets.host().lanes), 2), strategy.choose

    def force(problem):
        return strategy.Choice(forced, "forced") if problem.operator == "tvm_ops.ByteConv" else choose(problem)

    monkeypatch.setattr(strategy, "choose", force)
    weights = np.repeat(w[:, None], MOST_CHANNELS, 1)
    assert "ByteWinograd" in kernels(check("y = ConvInteger(x, w)", {"x": x}, reference=with_int64, w=weights))
