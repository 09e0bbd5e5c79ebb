"""The emulator runs right kernels, and catches the mistakes that it is there to catch."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest

from tests import emulator
from tests.support import floats

SOURCE = """
#include <cuda_pipeline_primitives.h>
#include <mma.h>
using namespace nvcuda::wmma;
#define T threadIdx.x

extern "C" __global__ void __launch_bounds__(64) reverse(float* x, long long synchronizes) {
  __shared__ alignas(16) float row[64];
  row[T] = x[T];
  if (synchronizes) __syncthreads();
  x[T] = row[63 - T];
}
extern "C" __global__ void sum(float* x, long long) {
  for (int step = 16; step; step /= 2) x[T] += __shfl_xor_sync(~0u, x[T], step);
}
extern "C" __global__ void fetch(float* x, long long left) {
  extern __shared__ __align__(16) float staged[];
  __pipeline_memcpy_async(staged + T, x + T + 64, 4);
  __pipeline_commit();
  __pipeline_wait_prior(left);
  x[T] = staged[T];
}
extern "C" __global__ void vector(float* x, long long offset) { *(float4*)(x + 4 * T) = *(float4*)(x + offset); }
extern "C" __global__ void square(float* x, long long stride) {
  fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
  fragment<matrix_b, 16, 16, 8, precision::tf32, col_major> b;
  fragment<accumulator, 16, 16, 8, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, x, stride);
  load_matrix_sync(b, x, stride);
  mma_sync(c, a, b, c);
  store_matrix_sync(x + 256, c, 16, mem_row_major);
}
"""
X = floats(512)


@pytest.fixture
def launch(stand_in):
    cuda, (context, module, function, memory) = stand_in, (c_void_p() for _ in range(4))
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    cuda.cuCtxPushCurrent_v2(context)
    assert cuda.cuModuleLoadData(byref(module), emulator.compile(SOURCE, "sm80")) == 0
    cuda.cuMemAlloc_v2(byref(memory), c_size_t(X.nbytes))

    def run(name, number, threads=64):
        """The kernel's status if it fails, or else what it made of X."""
        x, number = X.copy(), ctypes.c_int64(number)
        cuda.cuMemcpyHtoD_v2(memory, c_void_p(x.ctypes.data), c_size_t(x.nbytes))
        assert cuda.cuModuleGetFunction(byref(function), module, name.encode()) == 0
        arguments = (c_void_p * 2)(ctypes.addressof(memory), ctypes.addressof(number))
        status = cuda.cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 256, None, arguments, None)
        cuda.emulator_reset()
        cuda.cuMemcpyDtoH_v2(c_void_p(x.ctypes.data), memory, c_size_t(x.nbytes))
        return status or x

    yield run
    cuda.cuMemFree_v2(memory)
    cuda.cuModuleUnload(module)
    cuda.cuCtxPopCurrent_v2(None)


def test_a_missing_barrier_shows(launch):
    np.testing.assert_array_equal(launch("reverse", 1)[:64], X[63::-1])
    assert np.isnan(launch("reverse", 0)).any()


def test_shuffles_stay_within_a_warp(launch):
    np.testing.assert_allclose(launch("sum", 0)[:64], X[:64].reshape(2, 32).sum(1).repeat(32), atol=1e-5)


def test_a_copy_arrives_only_when_waited_for(launch):
    np.testing.assert_array_equal(launch("fetch", 0)[:64], X[64:128])
    assert np.isnan(launch("fetch", 1)[:64]).all()


def test_tensor_cores_multiply_in_tf32(launch):
    a = (X.view(np.uint32) & ~np.uint32(0x1FFF)).view(np.float32)[:128].reshape(16, 8)
    np.testing.assert_allclose(launch("square", 8, threads=32)[256:].reshape(16, 16), a @ a.T, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "number", "threads", "status"),
    [
        ("vector", 302, 64, 716),
        ("vector", 512, 64, 700),
        ("square", 9, 32, 716),
        ("square", 8, 16, 715),
        ("reverse", 1, 65, emulator.INVALID_VALUE),
    ],
)
def test_faults_are_caught(launch, name, number, threads, status):
    assert launch(name, number, threads) == status
