"""The implementations of the operators that float networks spend their time in."""

from tvm_ops.schedules.cpu.attention import Attention
from tvm_ops.schedules.cpu.compact_winograd import CompactWinograd
from tvm_ops.schedules.cpu.convolution import DirectConvolution
from tvm_ops.schedules.cpu.expanded import Apart, Bands
from tvm_ops.schedules.cpu.matmul import MatMul
from tvm_ops.schedules.cpu.paired import PairedConvolution, PairedMatMul
from tvm_ops.schedules.cpu.sliding import DepthwiseConvolution, Pooling
from tvm_ops.schedules.cpu.transpose import Transpose
from tvm_ops.schedules.cpu.winograd import Winograd
from tvm_ops.strategy.table import register

register("MatMul", MatMul, PairedMatMul)
register("Transpose", Transpose)
register("tvm_ops.Attention", Attention)
register("tvm_ops.AveragePool", Pooling)
register("tvm_ops.Conv", DirectConvolution, DepthwiseConvolution, Winograd, CompactWinograd, PairedConvolution)
register("tvm_ops.ExpandedConv", Bands, Apart)
register("tvm_ops.MaxPool", Pooling)
