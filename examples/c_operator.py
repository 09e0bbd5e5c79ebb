"""An operator as C functions, which are in median_filter.c.

tvm-ops compile model.onnx -o model.so --plugin examples/c_operator.py
"""

from pathlib import Path

import tvm_ops
from tvm_ops.operators import TensorInfo, require


@tvm_ops.c_operator(
    "MedianFilter",
    domain="com.example",
    source=Path(__file__).with_name("median_filter.c"),
    init="init",
    prepare="prepare",
    run="run",
    free="release",
)
def median_filter(x: TensorInfo, *, radius: int = 1) -> TensorInfo:
    """The median of each element and its neighbours along the last axis, whose end elements are repeated.

    Args:
        x: The signals, in float32.
        radius: The number of neighbours on each side.
    """
    if x.dtype != "float32" or not x.shape:
        raise tvm_ops.Error(f"x is {x}, and must be of float32 with at least one axis")
    require(0 <= radius < 1 << 20, "radius is negative or too large")
    return x
