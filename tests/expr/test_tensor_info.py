import dataclasses

import numpy as np
import pytest

from tvm_ops import Error, Quantization, TensorInfo


def test_strides_and_offset_follow_from_padding():
    info = TensorInfo((10, 10, 10), "uint8", padding=[(0, 0), (4, 4), (4, 36)])
    assert (info.strides, info.offset, info.padded_shape) == ((900, 50, 1), 204, (10, 18, 50))
    wide = info.replace(dtype=np.float32)
    buffer = np.zeros(wide.padded_shape, wide.dtype)
    interior = wide.interior(buffer)
    assert (interior.shape, interior.strides) == (wide.shape, wide.strides)
    assert interior.ctypes.data - buffer.ctypes.data == wide.offset == 816


def test_it_is_a_value():
    info = TensorInfo([2, np.int64(3)], "int8", quantization=Quantization([0.5, 0.25], axis=0))
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.dtype = "uint8"
    assert info.replace(dtype="uint8") != info
    assert {info, info.replace(padding=[(0, 0)] * 2)} == {info.replace(shape=(2, 3))}


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: TensorInfo(3, "int8"), "sequence of sizes"),
        (lambda: TensorInfo((1.5,), "int8"), "whole number"),
        (lambda: TensorInfo((2, 3), "int8", padding=[(1, 1)]), "each of 2 axes"),
        (lambda: TensorInfo((2,), "int8", padding=[(1, -1)]), "pair of sizes"),
        (lambda: Quantization(0.0), "positive"),
        (lambda: Quantization([1.0, 2.0]), "needs an axis"),
        (lambda: Quantization([1.0, 2.0], [0, 0, 0], 0), "2 scales and 3"),
    ],
)
def test_refusals(make, complaint):
    with pytest.raises(Error, match=complaint):
        make()
