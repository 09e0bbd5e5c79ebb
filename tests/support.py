"""Making small models from ONNX's text syntax, and comparing their results with an independent engine's."""

import ctypes
import mmap
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import tvm_ops
from tests import guards
from tvm_ops import emulation, targets
from tvm_ops.targets.host import runnable


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*items):
    return np.array(items, np.int64)


def make_model(body, inputs, outputs="y", *, opset=20, shapes=None, domains=None, **weights):
    """A model whose inputs are typed from arrays. `shapes` overrides their dimensions, with names for open ones."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **(domains or {})}.items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> test () => ({outputs}) {{{body}}}")
    for name, array in inputs.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, (shapes or {}).get(name, array.shape)))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def require_arm(target):
    """Skip the test unless that ARM target runs here, natively or under qemu."""
    try:
        if targets.find(target) not in runnable():
            emulation.emulator(emulation.CORES[target])
    except tvm_ops.Error as error:
        pytest.skip(str(error))


def build(model, threads=2, **options):
    with tempfile.TemporaryDirectory() as folder, guards.compiling():
        return emulation.load(tvm_ops.compile(model, Path(folder, "model.so"), **options), threads)


def with_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def with_onnx_reference(model, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)


def assert_close(got, wanted, tolerance=1e-5):
    """Floats agree to `tolerance` of the largest finite element. NaN, infinities and all other types agree exactly."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if "float" not in str(wanted.dtype):
        np.testing.assert_array_equal(got, wanted)
        return
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest)


def assert_matches(compiled, model, inputs, reference=with_onnxruntime, tolerance=1e-5):
    expected = reference(model, inputs)
    for results in guarded_calls(compiled, inputs):
        for port, wanted in zip(compiled.outputs, expected, strict=True):
            assert_close(results[port.name], np.asarray(wanted), tolerance)


def guarded_calls(compiled, inputs):
    """The results of a model from `build`: with its own memory plan, and with each side of its buffers guarded."""
    is_on_gpu = compiled.description["target"]["name"] in targets.GPUS
    for side in guards.SIDES[:1] if is_on_gpu else guards.SIDES:
        with guards.at(side):
            results = compiled({name: guarded(array) for name, array in inputs.items()})
        yield results


def check(body, inputs, outputs="y", *, reference=with_onnxruntime, tolerance=1e-5, target="host", **model_options):
    """Compile a model, compare its results with the reference's, and return it."""
    model = make_model(body, inputs, outputs, **model_options)
    compiled = build(model, target=target)
    assert_matches(compiled, model, inputs, reference, tolerance)
    return compiled


def guarded(array):
    """A copy that ends at an unreadable page, so that reading past it crashes the test."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def kernels(compiled):
    """The implementation of each kernel in order, without its knobs."""
    return [re.sub(r"\(.*", "", kernel["implementation"]) for kernel in compiled.description["kernels"]]


def optimized(model, **options):
    """The operators that are left after the graph passes, in order."""
    with tempfile.TemporaryDirectory() as folder:
        tvm_ops.compile(model, Path(folder, "model.so"), dump_ir=folder, **options)
        return re.findall(r"= ([\w.]+)\(", max(Path(folder).glob("graph.*")).read_text())
