"""A range of an axis that is known to exist, so that, unlike a Slice's, its size is the one that was asked for."""

from tvm_ops.expr.requirements import require
from tvm_ops.expr.walk import Tensor
from tvm_ops.ops.build import all_of, compute, replaced, shape_of
from tvm_ops.ops.registry import DIALECT, Dims, Pattern, operator


@operator("Narrow", Pattern.VIEW, domain=DIALECT)
def narrow(x: Tensor, start: Dims, size: Dims, *, axis: int) -> Tensor:
    shape = shape_of(x)
    require(all_of([start[0] >= 0, start[0] + size[0] <= shape[axis]]), f"a part lies outside the size {shape[axis]}")
    return compute(replaced(shape, axis, size[0]), lambda *i: x(*replaced(i, axis, i[axis] + start[0])))
