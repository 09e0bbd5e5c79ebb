"""Full-range bytes, and the integer products in NumPy's int64."""

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.support import assert_close


def bytes_of(rng, dtype, *shape):
    """A third are at the ends of the range, where a product of pairs that saturates at 16 bits goes wrong."""
    limits = np.iinfo(dtype)
    margin = 64 if np.prod(shape) > 1 else 0
    return np.asarray(
        rng.integers(limits.min - margin, limits.max + margin + 1, shape).clip(limits.min, limits.max), dtype
    )


def _centered(x, zero, shape):
    zero = np.asarray(0 if zero is None else zero, np.int64)
    return x.astype(np.int64) - (zero.reshape(shape) if zero.ndim == 1 else zero)


class MatMulInteger(OpRun):
    def _run(self, a, b, a_zero=None, b_zero=None):
        return (np.asarray(_centered(a, a_zero, (-1, 1)) @ _centered(b, b_zero, -1)).astype(np.int32),)


class ConvInteger(OpRun):
    def _run(self, x, w, x_zero=None, w_zero=None, *, dilations, group, pads, strides, **_):
        rank = x.ndim - 2
        dilations, strides, pads = dilations or [1] * rank, strides or [1] * rank, pads or [0] * 2 * rank
        x = np.pad(_centered(x, x_zero, ()), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:])])
        w = _centered(w, w_zero, (-1, *[1] * (rank + 1)))
        reach = [(size - 1) * dilation + 1 for size, dilation in zip(w.shape[2:], dilations)]
        windows = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, x.ndim)))
        windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
        reduced = [1, *range(x.ndim, x.ndim + rank)], range(1, w.ndim)
        parts = [np.tensordot(*pair, reduced) for pair in zip(np.split(windows, group, 1), np.split(w, group))]
        return (np.moveaxis(np.concatenate(parts, -1), -1, 1).astype(np.int32),)


def with_int64(model, inputs):
    return ReferenceEvaluator(model, new_ops=[MatMulInteger, ConvInteger]).run(None, inputs)


def assert_within_a_step(got, wanted, label=""):
    """Engines that round in another order differ by one, and only where the exact value is next to a tie."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
    if got.dtype.kind == "f":
        assert_close(got, wanted)
        return
    difference = np.abs(got.astype(int) - wanted)
    assert difference.max() <= 1, label
    assert difference.sum() <= 1 + difference.size // 100, label
