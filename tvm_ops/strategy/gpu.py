"""The GPU's implementations of all but products."""

from tvm_ops.schedules.cuda.elementwise import GpuElementwise
from tvm_ops.schedules.cuda.generic import GpuGeneric
from tvm_ops.schedules.cuda.reduction import GpuReduction
from tvm_ops.schedules.cuda.sliding import GpuDepthwiseConvolution, GpuPooling
from tvm_ops.schedules.cuda.transpose import GpuTranspose
from tvm_ops.strategy.table import ANY_OPERATOR, register

register(ANY_OPERATOR, GpuElementwise, GpuReduction, GpuGeneric)
register("Transpose", GpuTranspose)
register("tvm_ops.AveragePool", GpuPooling)
register("tvm_ops.Conv", GpuDepthwiseConvolution)
register("tvm_ops.MaxPool", GpuPooling)
