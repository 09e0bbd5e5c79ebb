import numpy as np
import onnx_ir as ir
import pytest

from tests.support import make_model
from tvm_ops.cli import rounding


@pytest.mark.parametrize(
    ("body", "x", "right", "wrong"),
    [
        ("y = Exp(x)", [-30, 0], [np.exp(-30) * 1.000001, 1], [np.exp(-30) * 1.0001, 1.0001]),
        ("y = Neg(x)", [1, np.nan, np.inf], [-1, np.nan, -np.inf], [-1.0000002, 0, np.nan]),
        ("y = ReduceSum(x)", [1e4, 1, -1e4], [1.001], [1.2]),
        ("y = Round(x)", [2.5], [2], [3]),
        ("s = Sqrt(x) y = Round(s)", [6.25, 6.26], [3, 3], [4, 2]),
        ("s = Sqrt(x) y = ReduceMax(s)", [4] * 99, [1.9999999], [1.9999]),
        ("s = Sub(x, x) y = Sqrt(s)", [1], [np.nan], None),
    ],
    ids=[
        "small elements count",
        "exact nodes",
        "cancellation",
        "an exact tie",
        "beside a tie",
        "a maximum",
        "a singularity",
    ],
)
def test_what_rounding_explains(body, x, right, wrong):
    inputs = {"x": np.float32(x)}

    def unexplained(y):
        return rounding.unexplained(ir.from_proto(make_model(body, inputs)), inputs, {"y": np.float32(y)}, 64)

    assert unexplained(right) == {}
    assert wrong is None or unexplained(wrong)["y"].all()
