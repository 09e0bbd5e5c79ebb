import numpy as np

from tests.strategy.cases.floats import normal, open_image, size
from tvm_ops.schedules.cpu.scaled import ScaledDirect, ScaledPaired


def scaled(rng):
    channels, filters, stride = size(rng, least=48), size(rng, least=15), int(rng.choice([1, 1, 2]))
    x = normal(rng, size(rng, most=2), channels, size(rng, 2, 17), size(rng, 2, 17))
    x[0, 0, 0, 0] = rng.choice([1, 1, np.inf])
    forms = [
        "m = GlobalAveragePool(a) s = Sigmoid(m) p = Mul(a, s)",
        "j = GlobalMaxPool(a) m = Mul(a, scale) s = Add(shift, m) p = Relu(s)",
    ]
    form = rng.integers(2)
    body = f"a = MaxPool<kernel_shape=[1,1]>(x) {forms[form]} y = Conv<strides=[{stride},1]>(p, w, b)"
    weights = {"w": normal(rng, filters, channels, 1, 1), "b": normal(rng, filters)}
    weights |= {"scale": normal(rng, channels, 1, 1), "shift": normal(rng, channels, 1, 1)}
    return {"body": body, "inputs": {"x": x}, "outputs": ["y", "y, j"][form], "open_shapes": open_image(x), **weights}


CASES = {ScaledDirect: scaled, ScaledPaired: scaled}
