from tests.strategy.cases.floats import attention, convolution_case, matmul, normal, size, window
from tvm_ops.schedules.cuda.products.attention import GpuAttention
from tvm_ops.schedules.cuda.products.convolution import GpuConvolution
from tvm_ops.schedules.cuda.products.matmul import GpuMatMul


def convolution(rng):
    """Smaller than the CPU's case, for the emulator's sake."""
    groups, depth = int(rng.choice([1, 1, 2])), int(rng.choice([2, 3, 4, 8, 12, 16]))
    attributes, kernel, image = window(rng, int(rng.choice([1, 2, 2, 3])))
    x = normal(rng, size(rng, most=2), groups * depth, *(min(n, 12) for n in image))
    return convolution_case(rng, f"{attributes}, group={groups}", x, groups * size(rng, most=67), depth, kernel)


CASES = {GpuAttention: attention, GpuConvolution: convolution, GpuMatMul: matmul}
