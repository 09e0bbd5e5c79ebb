"""Tensors of more than 2^32 elements. Their pages are untouched or shared, so they take little memory."""

import ctypes
import math
import mmap
import os

import numpy as np
import pytest

import tvm_ops
from tests.support import assert_close, build, floats, ints, make_model, with_onnxruntime
from tvm_ops.runtime import model as runtime

SIDE = 66_000
LENGTH = 2**32 + 77
_NO_RESERVE, _FIXED, _HUGE_PAGE = 0x4000, 0x10, 2 << 20

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p

open_or_not = pytest.mark.parametrize("is_open", [False, True])


def zeros(shape, dtype):
    """It ends at a guard page. As much as a wrapped 32-bit index reaches before it is guarded too."""
    nbytes, before = math.prod(shape) * np.dtype(dtype).itemsize, 2**31 * np.dtype(dtype).itemsize
    pages = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        memory = mmap.mmap(-1, before + pages + mmap.PAGESIZE, mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError:
        pytest.skip("this machine does not overcommit memory")
    everything = np.frombuffer(memory, np.uint8)
    for start, size in ((0, before), (before + pages, mmap.PAGESIZE)):
        assert _libc.mprotect(ctypes.c_void_p(everything.ctypes.data + start), ctypes.c_size_t(size), 0) == 0
    return everything[before + pages - nbytes : before + pages].view(dtype).reshape(shape)


def whole_huge_pages(array):
    """The address of the first one within the array, and their size."""
    start = array.ctypes.data + -array.ctypes.data % _HUGE_PAGE
    return start, (array.ctypes.data + array.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE


def quick_to_read(array):
    """Reading it maps one huge page of zeros, over and over."""
    start, size = whole_huge_pages(array)
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return array


def cheap_to_write(array):
    """All but a few megabytes at each end are the same memory."""
    start, size = whole_huge_pages(array)
    with os.fdopen(os.memfd_create("shared"), "wb") as file:
        file.truncate(_HUGE_PAGE)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | mmap.MAP_POPULATE | _FIXED
        for address in range(start + _HUGE_PAGE, start + size - _HUGE_PAGE, _HUGE_PAGE):
            place = ctypes.c_void_p(address), ctypes.c_size_t(_HUGE_PAGE)
            assert _libc.mmap(*place, access, flags, file.fileno(), ctypes.c_long(0)) == address
    return array


def run(body, inputs, outputs, is_open, **constants):
    shapes = {"x": list("abcd")[: inputs["x"].ndim]} if is_open else None
    return build(make_model(body, inputs, outputs, shapes=shapes, **constants))(inputs)


@open_or_not
def test_indices_reach_the_far_end(is_open):
    x = zeros((SIDE, SIDE), "float32")
    x[-1] = floats(SIDE)
    inputs = {"x": x, "rows": ints(SIDE - 1, 0, -1), "pairs": ints([SIDE - 1, SIDE - 1], [-1, 5]), "from": ints(-1)}
    inputs["each"] = np.full((1, SIDE), SIDE - 1, np.int32)
    body = "a = Gather(x, rows) b = GatherND(x, pairs) c = GatherElements(x, each) d = Slice(x, from, end)"
    results = run(body, inputs, "a, b, c, d", is_open, end=ints(SIDE))
    for got, wanted in zip(results.values(), [x[[-1, 0, -1]], x[-1, [-1, 5]], x[-1:], x[-1:]], strict=True):
        np.testing.assert_array_equal(got, wanted)


@open_or_not
def test_tiled_kernels_read_views_with_strides_of_gigabytes(is_open):
    x = zeros((SIDE, SIDE), "float32")
    x[::-1000, -72:] = part = floats(66, 72)
    body = """p = MatMul(v, w) s = Softmax(v) t = Transpose(v) r = ReduceSum(v, zero) m = ArgMax<axis=1>(v)
              i = Reshape(v, image) n = Transpose<perm=[0,3,1,2]>(i) c = Conv<pads=[1,1,1,1]>(n, k)
              o = MaxPool<kernel_shape=[2,2]>(n) q = MatMul(v, t) e = Softmax(q) a = MatMul(e, v)"""
    constants = {"w": floats(72, 33), "k": floats(32, 18, 3, 3), "zero": ints(0), "image": ints(1, 66, 4, 18)}
    bounds = {"starts": ints(-1, -72), "ends": ints(0, SIDE), "axes": ints(0, 1), "steps": ints(-1000, 1)}
    outputs = "p, s, t, r, m, c, o, a"
    results = run(f"v = Slice(x, starts, ends, axes, steps) {body}", {"x": x}, outputs, is_open, **constants, **bounds)
    expected = with_onnxruntime(make_model(body, {"v": part}, outputs, **constants), {"v": part})
    for got, wanted in zip(results.values(), expected, strict=True):
        assert_close(got, wanted)


@open_or_not
def test_a_search_counts_past_32_bits(is_open):
    x = quick_to_read(zeros((LENGTH,), "int8"))
    x[-2] = 5
    results = run("a = ArgMax(x) b = ReduceMax(x)", {"x": x}, "a, b", is_open)
    assert [each.item() for each in results.values()] == [LENGTH - 2, 5]


@open_or_not
def test_an_output_is_written_to_its_end(is_open, monkeypatch):
    monkeypatch.setattr(runtime, "_allocate", lambda port, shape, _: cheap_to_write(zeros(shape, port.dtype)))
    x = (np.arange(SIDE) % 101).astype(np.int8)
    (y,) = run("c = Unsqueeze(x, one) y = Sub(c, x)", {"x": x}, "y", is_open, one=ints(1)).values()
    assert y.shape == (SIDE, SIDE)
    np.testing.assert_array_equal(y[[0, 1, -2, -1]], x[[0, 1, -2, -1], None] - x)


@pytest.mark.parametrize("size", [2**24, 2**31, 2**32, 2**32 + 1])
def test_an_arena_whose_size_would_wrap_around_is_refused(size):
    body = "t = Transpose(x) p = MatMul(x, t) s = Softmax(p) y = ReduceMax(s)"
    with pytest.raises(tvm_ops.Error, match="not enough memory"):
        run(body, {"x": np.zeros((size, 0), np.float32)}, "y", is_open=True)
