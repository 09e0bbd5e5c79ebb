"""The node tests that ship with ONNX. Each one passes, or is listed in refused.txt and is refused."""

import re
import warnings
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tvm_ops
from tvm_ops import backend

# The first repeat other cases. The rest expect NumPy's random numbers, which the standard does not prescribe.
LEFT_OUT = re.compile("_expanded|bernoulli|training_dropout(?!_zero_ratio)")
REFUSED = set(re.findall(r"^test_\S+", Path(__file__).with_name("refused.txt").read_text(), re.MULTILINE))

# Where the exact result is 0, these expect the rounding noise of a float32 FFT.
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node") if not LEFT_OUT.search(case.name)}


def as_arrays(values):
    converted = (onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values)
    return [np.asarray(value) if isinstance(value, np.generic) else value for value in converted]


def with_weights(model, inputs):
    """All inputs but the first become constants, as they are in real models."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for declared, array in list(zip(model.graph.input, inputs))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
    del model.graph.input[1:]
    return model, inputs[:1]


@pytest.mark.parametrize("name", sorted(CASES.keys() - REFUSED - NOISY))
def test_passes(name):
    case = CASES[name]
    for inputs, outputs in case.data_sets:
        model, feeds, wanted = case.model, as_arrays(inputs), as_arrays(outputs)
        # A fixed third of the cases stand for all in this second form, as each form is a build of its own.
        if zlib.crc32(name.encode()) % 3 == 0:
            model, feeds = with_weights(model, feeds)
        got = list(backend.run_model(model, feeds))
        Runner.assert_similar_outputs(wanted, got, rtol=case.rtol, atol=case.atol)
        for ours, theirs in zip(got, wanted, strict=True):
            if theirs.dtype.kind in "iub":
                np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", sorted(NOISY))
def test_matches_the_exact_inverse_transform(name):
    case = CASES[name]
    feeds = as_arrays(case.data_sets[0][0])
    exact = np.fft.ifft(feeds[0].astype(np.float64) @ [1, 1j], axis=1)
    (got,) = backend.run_model(case.model, feeds)
    np.testing.assert_allclose(got, np.stack([exact.real, exact.imag], -1), rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_is_refused(name):
    with pytest.raises(tvm_ops.Error):
        backend.run_model(CASES[name].model, as_arrays(CASES[name].data_sets[0][0]))
