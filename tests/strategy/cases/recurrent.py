import numpy as np

from tests.strategy.cases.floats import normal, size
from tvm_ops.schedules.cpu.recurrence import PackedRecurrence

FLAGS = {"LSTM": "input_forget", "GRU": "linear_before_reset"}


def layer(rng, cell=None):
    cell = cell or str(rng.choice(["LSTM", "GRU", "RNN"]))
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    ways, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[cell]
    steps, batch, depth, units = size(rng, most=8), size(rng, most=17), size(rng, most=17), size(rng, most=67)
    attributes = f'hidden_size={units}, direction="{direction}"'
    attributes += f", {FLAGS[cell]}={rng.integers(2)}" if cell in FLAGS else ""
    inputs = {
        "x": normal(rng, steps, batch, depth),
        "n": rng.integers(1, steps + 1, batch).astype("int32"),
        "h": normal(rng, ways, batch, units),
    }
    weights = {
        "w": normal(rng, ways, gates * units, depth) / np.float32(depth**0.5),
        "r": normal(rng, ways, gates * units, units) / np.float32(units**0.5),
        "b": normal(rng, ways, 2 * gates * units),
        "p": normal(rng, ways, 3 * units),
    }
    outputs, more = ("y, y_h, y_c", ", h, p") if cell == "LSTM" else ("y, y_h", "")
    return {
        "body": f"{outputs} = {cell}<{attributes}>(x, w, r, b, n, h{more})",
        "inputs": inputs,
        "outputs": outputs,
        "open_shapes": {"x": ["steps", "batch", depth], "n": ["batch"], "h": [ways, "batch", units]},
        **weights,
    }


CASES = {PackedRecurrence: layer}
