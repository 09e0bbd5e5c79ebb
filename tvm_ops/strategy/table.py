"""The strategy table: each operator's implementations."""

from tvm_ops.expr import dims
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.schedules.cpu.attention import Attention
from tvm_ops.schedules.cpu.convolution import DirectConvolution
from tvm_ops.schedules.cpu.elementwise import Elementwise
from tvm_ops.schedules.cpu.generic import Generic
from tvm_ops.schedules.cpu.matmul import MatMul
from tvm_ops.schedules.cpu.reduction import Reduction
from tvm_ops.schedules.cpu.sliding import DepthwiseConvolution, Pooling
from tvm_ops.schedules.cpu.transpose import Transpose
from tvm_ops.schedules.cpu.winograd import Winograd
from tvm_ops.schedules.problem import Implementation
from tvm_ops.targets import Cpu

ANY_OPERATOR = "*"

TABLE: dict[str, list[type[Implementation]]] = {
    "MatMul": [MatMul],
    "Transpose": [Transpose],
    "tvm_ops.Attention": [Attention],
    "tvm_ops.AveragePool": [Pooling],
    "tvm_ops.Conv": [DirectConvolution, DepthwiseConvolution, Winograd],
    "tvm_ops.MaxPool": [Pooling],
    # These go by the form of the tensor expression, so they serve operators that they have never met.
    ANY_OPERATOR: [Elementwise, Reduction, Generic],
}


def implementations(operator: str) -> list[type[Implementation]]:
    return [*TABLE.get(operator, ()), *TABLE[ANY_OPERATOR]]


def reads_any_layout(operator: str, position: int, info: TensorInfo, cpu: Cpu) -> bool:
    """Whether an input is read a scalar at a time or is packed, so that transposing it first would gain nothing."""
    if operator == "tvm_ops.Conv":
        return position > 0 or dims.estimate(info.shape[-1]) < cpu.lanes // 2
    return operator in ("MatMul", "tvm_ops.Attention") and position < 2
