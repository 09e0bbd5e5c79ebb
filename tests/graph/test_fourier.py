import numpy as np
import pytest

from tests.support import assert_close, build, check, floats, kernels, make_model


def as_parts(numbers):
    return np.stack([numbers.real, numbers.imag], -1).astype(np.float32)


@pytest.mark.parametrize(("length", "is_open"), [(400, False), (1031, False), (32768, False), (30, True)])
def test_transforms_match_numpy(length, is_open):
    inputs = {"x": floats(3, length, 2)}
    body = "y = DFT(x) back = DFT<inverse = 1, onesided = 1>(x, n)"
    shapes = {"x": ["rows", "length" if is_open else length, 2]}
    model = build(make_model(body, inputs, "y, back", shapes=shapes, n=np.int64(length)))
    results, signal = model(inputs), inputs["x"].view(np.complex64)[..., 0]
    assert_close(results["y"], as_parts(np.fft.fft(signal)))
    assert_close(results["back"], np.fft.irfft(signal, length)[..., None].astype(np.float32))
    assert ("MatMul" in kernels(model)) == (length != 1031)  # The length of the way back is always known.


def test_short_time_transform_of_a_signal_of_open_length():
    body = "w = HannWindow(n) y = STFT(x, hop, w)"
    weights = {"n": np.int64(400), "hop": np.int64(160)}
    check(body, {"x": floats(2, 2000, 1)}, shapes={"x": ["b", "t", 1]}, tolerance=1e-4, **weights)
