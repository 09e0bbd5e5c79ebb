"""Evenly spaced numbers. Range itself is a composite of these."""

from tvm_ops.errors import Error
from tvm_ops.expr import dims
from tvm_ops.expr.intrinsics import cast
from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Tensor, dtype_of
from tvm_ops.ops.build import compute, scalar
from tvm_ops.ops.registry import DIALECT, Dims, operator


@operator("IntegerRange", domain=DIALECT)
def integer_range(start: Dims, limit: Dims, delta: Dims) -> Tensor:
    if not len(start) == len(limit) == len(delta) == 1:
        raise Error("start, limit and delta must have one element each")
    (first,), (end,), (step,) = start, limit, delta
    require(step != 0, "delta is 0")
    sign = dims.choose(step < 0, -1, 1)
    count = dims.maximum(dims.ceil_div((end - first) * sign, step * sign), 0)
    return compute([count], lambda i: first + i * step)


@operator("RealRange", domain=DIALECT)
def real_range(start: Tensor, delta: Tensor, steps: Dims) -> Tensor:
    """`steps` is the standard's `ceil((limit - start) / delta)`, cast to an integer."""
    require(dims.maximum(steps[0], -steps[0]) < 1 << 62, "delta is 0, or a bound is not finite")
    first, step = (cast(scalar(x, "start or delta"), "float64") for x in (start, delta))
    return compute([dims.maximum(steps[0], 0)], lambda i: cast(first + cast(i, "float64") * step, dtype_of(start)))
