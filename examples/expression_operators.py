"""Operators as tensor expressions: a new one, and a replacement for a built-in one.

tvm-ops compile model.onnx -o model.so --plugin examples/expression_operators.py
"""

import tvm_ops
from tvm_ops.operators import SUM, Tensor, TensorInfo, compute, elementwise, like, math, over, require_equal, shape_of


@tvm_ops.operator("Distances", domain="com.example", aliases=["CDist"])
def distances(a: Tensor, b: Tensor, *, squared: int = 0) -> Tensor:
    """The Euclidean distance between each row of one matrix and each row of another.

    Args:
        a: The points, of shape [m, d].
        b: The other points, of shape [n, d].
        squared: Whether to leave out the square root.
    """
    if a.ndim != 2 or b.ndim != 2:
        raise tvm_ops.Error("a and b must be matrices")
    (m, d), (n, other_d) = shape_of(a), shape_of(b)
    depth = require_equal(d, other_d, "the rows of a and b differ in length")
    sums = compute([m, n], lambda i, j: over(SUM, [depth], lambda k: (a[i, k] - b[j, k]) * (a[i, k] - b[j, k])))
    return sums if squared else elementwise(lambda v: math("sqrt", v), sums)


def is_half_precision(x: TensorInfo, **_: object) -> bool:
    return x.dtype == "float16"


@tvm_ops.operator("Gelu", replace=True, when=is_half_precision, elementwise=True)
def quick_gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """x * sigmoid(1.702 x), which takes fewer instructions than Gelu and is within 0.021 of it."""
    return elementwise(lambda v: v * math("sigmoid", v * like(1.702, v)), x)
