"""Which kernels take denormals as 0, and the mode in which constants are computed.

An instruction that meets a denormal costs an Intel core about 150 cycles. Switching the mode also stalls, so it is set
for a whole kernel.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from tvm_ops.errors import require_linux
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

_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # glibc's FE_DFL_ENV
_ENVIRONMENT_BYTES = 64


def flushes(group: Group) -> bool:
    """Whether it is a product in float32, with nothing fused after it that tells a denormal from 0."""
    if group.anchor is None or group.anchor.operator.full_name not in _PRODUCTS:
        return False
    if any(call is not group.anchor and call.operator.full_name not in _SMOOTH for call in group.calls):
        return False
    types = {values.info(value).dtype for value in (*group.inputs, *group.outputs)}
    return {*filter(dtypes.is_float, types)} == {"float32"}


@contextmanager
def standard() -> Iterator[None]:
    """Round to the nearest and keep denormals, in this thread and those that it starts."""
    require_linux()
    library, saved = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    library.fegetenv(saved)
    library.fesetenv(_DEFAULT_ENVIRONMENT)
    try:
        yield
    finally:
        library.fesetenv(saved)
