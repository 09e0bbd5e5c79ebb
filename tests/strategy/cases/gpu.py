from tests.strategy.cases import floats
from tvm_ops.schedules.cuda.elementwise import GpuElementwise
from tvm_ops.schedules.cuda.generic import GpuGeneric
from tvm_ops.schedules.cuda.reduction import GpuReduction
from tvm_ops.schedules.cuda.sliding import GpuDepthwiseConvolution, GpuPooling
from tvm_ops.schedules.cuda.transpose import GpuTranspose


def transpose(rng):
    x = floats.normal(rng, floats.size(rng, most=3), floats.size(rng, least=8), floats.size(rng, least=8)) * 50
    x = x.astype(rng.choice(["float32", "float16", "int8", "int64"]))
    perm = [[0, 2, 1], [2, 0, 1]][rng.integers(2)]
    return {"body": f"y = Transpose<perm={perm}>(x)", "inputs": {"x": x}, "open_shapes": {"x": list("abc")}}


CASES = {
    GpuElementwise: floats.elementwise,
    GpuReduction: floats.reduction,
    GpuGeneric: floats.generic,
    GpuDepthwiseConvolution: floats.depthwise,
    GpuPooling: floats.pooling,
    GpuTranspose: transpose,
}
