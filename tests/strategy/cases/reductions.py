import numpy as np

from tests.support import with_onnx_reference
from tvm_ops.schedules.cpu.search import BlockedSearch


def blocked_search(rng):
    shape = [int(rng.integers(1, 4)), int(rng.choice([4096, 4097, 9001])), *[1] * rng.integers(2)]
    x = (rng.standard_normal(shape) * 3).astype("int64").astype(rng.choice(["float32", "float16", "uint8", "int8"]))
    if x.dtype.kind == "f":
        x[0, rng.integers(shape[1], size=2)] = np.nan
    attributes = f"axis=1, keepdims={rng.integers(2)}, select_last_index={rng.integers(2)}"
    body = f"i = {rng.choice(['ArgMax', 'ArgMin'])}<{attributes}>(x) y = Neg(i)"
    open_shapes = {"x": ["rows", *shape[1:]]}
    return {"body": body, "inputs": {"x": x}, "open_shapes": open_shapes, "reference": with_onnx_reference}


CASES = {BlockedSearch: blocked_search}
