"""The implementations of a convolution that scales its input."""

from tvm_ops.schedules.cpu.scaled import ScaledDirect, ScaledPaired
from tvm_ops.strategy.table import register

register("tvm_ops.ScaledConv", ScaledDirect, ScaledPaired)
