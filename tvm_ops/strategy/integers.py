"""The implementations of the operators that quantized networks spend their time in."""

from tvm_ops.schedules.cpu.byte_depthwise import StackedDepthwise
from tvm_ops.schedules.cpu.integer import ByteConvolution, ByteDepthwiseConvolution, ByteMatMul, BytePooling
from tvm_ops.strategy.table import register

register("tvm_ops.ByteAveragePool", BytePooling)
register("tvm_ops.ByteConv", ByteConvolution, ByteDepthwiseConvolution, StackedDepthwise)
register("tvm_ops.ByteMatMul", ByteMatMul)
