"""What the runtime asks of the driver, and what it makes of the driver's failures. The driver is the emulator's."""

import ctypes
import gc
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tvm_ops
from tests import emulator
from tests.support import assert_close, floats, ints, make_model
from tvm_ops.runtime import c
from tvm_ops.runtime.gpu import DLTensor

TABLE = floats(7, 8)
FEEDS = {"i": ints(3, 0, 6)}
CALLERS_STREAM = 0x5EED
FUNCTIONS = re.findall(r"X\((cu\w+)", Path(c.__file__).with_name("cuda").joinpath("driver.h").read_text())
# These run when a model is freed or a call has already failed, or have an answer for failure.
UNREPORTED = re.compile("Destroy|Free|Unload|Release|GetErrorName|CtxGetDevice|Pop|EndCapture|DtoD|EventSynchronize")


def wanted(i):
    powers = np.exp(TABLE[i])
    return powers / powers.sum(-1, keepdims=True)


def compiled(tmp_path, body="g = Gather(table, i) y = Softmax(g)"):
    model = make_model(body, FEEDS, shapes={"i": ["count"]}, table=TABLE)
    return tvm_ops.compile(model, tmp_path / "model.so", "cuda-sm80")


@pytest.fixture
def library(stand_in, tmp_path):
    return compiled(tmp_path)


def test_weights_go_up_once_and_later_calls_are_one_graph_launch(library, stand_in):
    model = tvm_ops.load(library)
    for _ in range(2):
        model(FEEDS)
    assert stand_in.emulator_calls(b"cuMemcpyHtoDAsync") == 3
    stand_in.emulator_reset()
    assert_close(model({"i": ints(1, 2, 4)})["y"], wanted([1, 2, 4]))
    names = (b"cuGraphLaunch", b"cuLaunchKernel", b"cuMemAlloc", b"cuMemcpyHtoDAsync")
    assert [stand_in.emulator_calls(name) for name in names] == [1, 0, 0, 1]


def test_threads_share_a_model_and_all_memory_is_freed(library, stand_in):
    gc.collect()
    before, model = stand_in.emulator_allocations(), tvm_ops.load(library)
    indices = [np.arange(count) % 7 for count in range(1, 30) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for i, result in zip(indices, pool.map(model, [{"i": i} for i in indices])):
            assert_close(result["y"], wanted(i))
    assert (model.kernel_seconds(FEEDS) > 0).all()
    del model
    gc.collect()
    assert stand_in.emulator_allocations() == before


def test_each_failure_of_the_driver_is_an_error(library, stand_in):
    for name in (each.removesuffix("_v2") for each in FUNCTIONS if not UNREPORTED.search(each)):
        stand_in.emulator_fail(name.encode(), emulator.INVALID_VALUE)
        with pytest.raises(tvm_ops.Error, match="CUDA_ERROR_INVALID_VALUE"):
            model = tvm_ops.load(library)
            model(FEEDS), model(FEEDS)
        stand_in.emulator_reset()


def test_a_missing_gpu_and_a_full_one_are_explained(library, stand_in):
    stand_in.emulator_fail(b"cuInit", emulator.NO_DEVICE)
    with pytest.raises(tvm_ops.Error, match="compiled for cuda-sm80, and there is no GPU"):
        tvm_ops.load(library)
    stand_in.emulator_reset()
    stand_in.emulator_set_capability(75)
    with pytest.raises(tvm_ops.Error, match=r"has compute capability 7\.5"):
        tvm_ops.load(library)
    stand_in.emulator_reset()
    model = tvm_ops.load(library)
    stand_in.emulator_fail(b"cuMemAlloc", emulator.OUT_OF_MEMORY)
    with pytest.raises(tvm_ops.Error, match="not enough memory on the GPU"):
        model(FEEDS)
    stand_in.emulator_reset()
    assert_close(model(FEEDS)["y"], wanted(FEEDS["i"]))


@pytest.fixture(params=["torch", "cupy"])
def on_gpu(request, stand_in, monkeypatch):
    """Puts a mock in the library's place. Returns its function that moves an array to the emulated GPU."""
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)

    class Tensor:
        __module__ = request.param

        def __init__(self, shape, dtype, device="cuda:0"):
            count, address, context = int(np.prod(shape)), ctypes.c_void_p(), ctypes.c_void_p()
            size = count * np.dtype(dtype).itemsize + 1
            stand_in.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            stand_in.cuCtxPushCurrent_v2(context)
            assert stand_in.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
            stand_in.cuCtxPopCurrent_v2(None)
            self.array = np.frombuffer((ctypes.c_char * size).from_address(address.value), dtype, count).reshape(shape)
            self.shape, self.dtype = shape, dtype
            self.described = DLTensor(address, 2, 0, len(shape), shape=(ctypes.c_int64 * len(shape))(*shape))

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            return new_capsule(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(self.described), b"dltensor", None)

    def upload(array):
        tensor = Tensor(array.shape, array.dtype)
        tensor.array[...] = array
        return tensor

    stream = types.SimpleNamespace(cuda_stream=CALLERS_STREAM, ptr=CALLERS_STREAM)
    cuda = types.SimpleNamespace(current_stream=lambda _: stream, get_current_stream=lambda: stream)
    cuda.Device = lambda _: memoryview(b"")
    mock = types.SimpleNamespace(cuda=cuda, empty=Tensor, float32="float32", int64="int64")
    monkeypatch.setitem(sys.modules, request.param, mock)
    return upload


def test_a_tensor_on_the_gpu_is_neither_copied_nor_waited_for(library, stand_in, on_gpu):
    model, i = tvm_ops.load(library), on_gpu(FEEDS["i"])
    stand_in.emulator_reset()
    assert_close(model({"i": i})["y"].array, wanted(FEEDS["i"]))
    assert stand_in.emulator_last_stream() == CALLERS_STREAM
    names = (b"cuMemcpyHtoDAsync", b"cuMemcpyDtoHAsync", b"cuMemcpyDtoDAsync", b"cuStreamSynchronize")
    assert not any(map(stand_in.emulator_calls, (*names, b"cuEventSynchronize")))


def test_a_bad_index_on_the_gpu_is_reported_by_wait_or_by_the_next_call(library, on_gpu):
    model, good = tvm_ops.load(library), {"i": on_gpu(FEEDS["i"])}
    for report in (model.wait, lambda: model(good)):
        model({"i": on_gpu(ints(0, 7))})
        with pytest.raises(tvm_ops.Error, match=r"\(Gather\).*index"):
            report()
        assert_close(model(good)["y"].array, wanted(FEEDS["i"]))
        model.wait()


def test_unfit_tensors_on_the_gpu_are_refused(library, on_gpu):
    model, strided = tvm_ops.load(library), on_gpu(ints(1, 2))
    strided.described.strides = (ctypes.c_int64 * 1)(2)
    for tensor, complaint in ((strided, "dense"), (on_gpu(floats(2)), "int64"), (on_gpu(ints([1])), "shape")):
        with pytest.raises(tvm_ops.Error, match=complaint):
            model({"i": tensor})


def test_an_output_whose_size_depends_on_data_stays_on_the_gpu(tmp_path, on_gpu):
    model = tvm_ops.load(compiled(tmp_path, "y = NonZero(i)"))
    assert model({"i": on_gpu(FEEDS["i"])})["y"].array.tolist() == [[0, 2]]
