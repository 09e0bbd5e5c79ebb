"""The GPU's implementations of products."""

from tvm_ops.schedules.cuda.products.attention import GpuAttention
from tvm_ops.schedules.cuda.products.convolution import GpuConvolution
from tvm_ops.schedules.cuda.products.matmul import GpuMatMul
from tvm_ops.strategy.table import register

register("MatMul", GpuMatMul)
register("tvm_ops.Attention", GpuAttention)
register("tvm_ops.Conv", GpuConvolution)
