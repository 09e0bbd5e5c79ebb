import json

import numpy as np
import onnx
import pytest

from tests.support import floats, make_model
from tvm_ops.cli import comparison, main

# The first step's results are in steps of 1, and each of the 64 sums of the second takes in all of them.
BODY = """r = Mul(x, third) q = QuantizeLinear(r, one) d = DequantizeLinear(q, one) p = MatMul(d, w)
          f = Floor(p) y = Tanh(f)"""
CONSTANTS = {"third": np.float32(1 / 3), "one": np.float32(1), "w": floats(4, 64)}


@pytest.fixture
def verify(tmp_path, capsys, monkeypatch):
    """Verify a compiler that makes one replacement in the model's constants."""

    def run(x, **wrong):
        inputs, honest = {"x": np.float32([x])}, comparison.compile_and_load

        def compile_and_load(source, options):
            model = onnx.load(source)
            for tensor in model.graph.initializer:
                if tensor.name in wrong:
                    tensor.CopyFrom(onnx.numpy_helper.from_array(wrong[tensor.name], tensor.name))
            onnx.save(model, tmp_path / "altered.onnx")
            return honest(tmp_path / "altered.onnx", options)

        monkeypatch.setattr(comparison, "compile_and_load", compile_and_load)
        onnx.save(make_model(BODY, inputs, **CONSTANTS), tmp_path / "model.onnx")
        np.savez(tmp_path / "in.npz", **inputs)
        status = main(["verify", str(tmp_path / "model.onnx"), "--inputs", str(tmp_path / "in.npz"), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert status == (not report["agrees"])
        return report

    return run


ONE_ULP_MORE = np.nextafter(CONSTANTS["third"], np.float32(1))
AT_A_TIE = [7.5, 3, 0, 6]


def test_a_tie_that_spreads_agrees(verify):
    report = verify(AT_A_TIE, third=ONE_ULP_MORE)
    assert (report["agrees"], report["ties"], report["first_node_with_a_tie"]) == (True, 1, "node 'q' (QuantizeLinear)")


def test_one_step_that_is_not_at_a_tie_differs(verify):
    report = verify([7.4995, 3, 0, 6], third=CONSTANTS["third"] * np.float32(1.00008))
    assert (report["agrees"], report["first_node_that_differs"]) == (False, "node 'q' (QuantizeLinear)")


def test_a_tie_does_not_hide_a_later_fault(verify):
    report = verify(AT_A_TIE, third=ONE_ULP_MORE, w=CONSTANTS["w"] * np.float32(1.05))
    assert (report["agrees"], report["first_node_that_differs"]) == (False, "node 'p' (MatMul)")
