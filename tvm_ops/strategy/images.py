"""The implementations of the operators that change an image's size, or sample it."""

from tvm_ops.schedules.cpu.few_filters import FewFilters
from tvm_ops.schedules.cpu.generic import Generic
from tvm_ops.schedules.cpu.narrow_groups import NarrowGroups
from tvm_ops.schedules.cpu.sliding import Pooling
from tvm_ops.schedules.cpu.transposed_convolution import PhasedConvolution
from tvm_ops.strategy.table import register

register("tvm_ops.Conv", FewFilters, NarrowGroups)
register("tvm_ops.ConvTranspose", PhasedConvolution)
register("tvm_ops.LpPool", Pooling)

# These have no reduction, so the elementwise nest would take them, and compute their tables again for each element.
for name in ("Resize", "Upsample", "tvm_ops.Upsample", "tvm_ops.GridSample", "tvm_ops.DeformedPatches"):
    register(name, Generic)
