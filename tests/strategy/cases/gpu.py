from tests.strategy.cases import floats as on_cpu
from tvm_ops.schedules.cpu.elementwise import Elementwise
from tvm_ops.schedules.cpu.generic import Generic
from tvm_ops.schedules.cpu.reduction import Reduction
from tvm_ops.schedules.cuda.elementwise import GpuElementwise
from tvm_ops.schedules.cuda.generic import GpuGeneric
from tvm_ops.schedules.cuda.reduction import GpuReduction

CASES = {
    GpuElementwise: on_cpu.CASES[Elementwise],
    GpuReduction: on_cpu.CASES[Reduction],
    GpuGeneric: on_cpu.CASES[Generic],
}
