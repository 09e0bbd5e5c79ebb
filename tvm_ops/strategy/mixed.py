"""Products whose weights are narrower than their sums."""

from tvm_ops.schedules.cpu.packed import PackedMatMul
from tvm_ops.strategy.table import TABLE, register

register("tvm_ops.PackedMatMul", PackedMatMul)
# One list serves both, since an implementation sees only the types that it computes in.
TABLE["tvm_ops.WideMatMul"] = TABLE.setdefault("MatMul", [])
