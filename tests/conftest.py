import ctypes
import functools
import os

import pytest

from tests import emulator
from tvm_ops.codegen.cuda import nvcc
from tvm_ops.graph import optimize
from tvm_ops.graph.verify import verify

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def build_cache(request):
    """Keep out of the user's cache. This one lasts between runs, so only what changed is built again."""
    os.environ.setdefault("TVM_OPS_CACHE", str(request.config.cache.mkdir("tvm-ops")))


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    """Verify the graph after each pass of every model that a test compiles."""
    unverified = optimize.passes

    def passes(graph, *arguments):
        for name in unverified(graph, *arguments):
            verify(graph)
            yield name

    monkeypatch.setattr(optimize, "passes", passes)


@functools.cache
def real_capability():
    """That of this machine's first GPU, or 0. It is asked before the stand-in for the driver is loaded."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    major = ctypes.c_int()
    if hasattr(driver, "emulator_reset") or driver.cuInit(0):
        return 0
    return 0 if driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0) else 10 * major.value


@pytest.fixture
def gpu(monkeypatch):
    """The name of a GPU target whose artifacts run in this test: on a real GPU if there is one, or on the emulator."""
    if real_capability() >= 80:
        return "cuda-sm90" if real_capability() == 90 else "cuda-sm80"
    emulator.driver().emulator_reset()
    if not hasattr(ctypes.CDLL("libcuda.so.1"), "emulator_reset"):
        pytest.skip("NVIDIA's driver is in the emulator's way, and has no GPU of compute capability 8.0 or more")
    monkeypatch.setattr(nvcc, "compile", emulator.compile)
    return "cuda-sm80"


@pytest.fixture
def real_nvcc():
    emulator.require_host_compiler()


@pytest.fixture
def stand_in(gpu):
    """The emulator's driver, which counts calls and fails on request."""
    if real_capability():
        pytest.skip("this process uses the real driver")
    yield emulator.driver()
    emulator.driver().emulator_reset()
