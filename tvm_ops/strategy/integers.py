"""The implementations of the operators that quantized networks spend their time in."""

from tvm_ops.schedules.cpu.byte_depthwise import StackedDepthwise
from tvm_ops.schedules.cpu.byte_winograd import ByteWinograd
from tvm_ops.schedules.cpu.integer import ByteConvolution, ByteDepthwiseConvolution, ByteMatMul, BytePooling
from tvm_ops.strategy.table import register

register("tvm_ops.ByteAveragePool", BytePooling)
register("tvm_ops.ByteConv", ByteConvolution, ByteDepthwiseConvolution, StackedDepthwise, ByteWinograd)
register("tvm_ops.ByteMatMul", ByteMatMul)
