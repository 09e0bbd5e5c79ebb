import numpy as np

from tests.strategy.cases.floats import normal, size
from tvm_ops.schedules.cpu.packed import PackedMatMul


def packed_matmul(rng):
    depth, columns, block, bits = size(rng), size(rng), int(rng.choice([16, 32, 64])), int(rng.choice([2, 4, 4, 8]))
    blocks, a = -(-depth // block), normal(rng, 2, size(rng), depth)
    weights = {
        "b": rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "s": normal(rng, columns, blocks),
        "c": normal(rng, columns),
    }
    zeros = [None, rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8), normal(rng, columns, blocks) + 8]
    if (chosen := zeros[rng.integers(3 if bits == 4 else 2)]) is not None:
        weights["z"] = chosen
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}"
    body = f"y = com.microsoft.MatMulNBits<{attributes}>(a, b, s, {'z' * ('z' in weights)}, , c)"
    open_shapes = {"a": ["batch", "rows", depth]}
    return {"body": body, "inputs": {"a": a}, "open_shapes": open_shapes, "domains": {"com.microsoft": 1}, **weights}


CASES = {PackedMatMul: packed_matmul}
