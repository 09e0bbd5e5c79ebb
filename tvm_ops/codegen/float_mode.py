"""Which kernels take denormals as 0.

An instruction that meets a denormal costs an Intel core about 150 cycles. Switching the mode also stalls, so it is set
for a whole kernel.
"""

from tvm_ops.expr import dtypes
from tvm_ops.graph import values
from tvm_ops.graph.fuse import Group
from tvm_ops.ops.registry import DIALECT

_PRODUCTS = {
    *("MatMul", "Gemm", "GroupedMatMul", "LinearAttention"),
    *(f"{DIALECT}.{name}" for name in ("Conv", "ConvTranspose", "Attention", "Recurrence", "PackedMatMul")),
}
# These are continuous, so that 0 for a denormal operand moves their result as little as it moves a product's.
_SMOOTH = {
    *("Add", "Sub", "Mul", "Neg", "Sum", "Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Celu", "Gelu"),
    *("Swish", "Mish", "HardSwish", "Sigmoid", "HardSigmoid", "Softplus", "Softsign", "Tanh", "Erf"),
}


def flushes(group: Group) -> bool:
    """Whether it is a product in float32, with nothing fused after it that tells a denormal from 0."""
    if group.anchor is None or group.anchor.operator.full_name not in _PRODUCTS:
        return False
    if any(call is not group.anchor and call.operator.full_name not in _SMOOTH for call in group.calls):
        return False
    types = {values.info(value).dtype for value in (*group.inputs, *group.outputs)}
    return {*filter(dtypes.is_float, types)} == {"float32"}
