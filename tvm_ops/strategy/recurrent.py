"""The implementation of the steps of LSTM, GRU and RNN."""

from tvm_ops.schedules.cpu.recurrence import PackedRecurrence
from tvm_ops.strategy.table import register

register("tvm_ops.Recurrence", PackedRecurrence)
