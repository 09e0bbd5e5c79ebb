"""What NEON needs beyond the random cases of each implementation."""

import re

import ml_dtypes
import numpy as np
import pytest

from tests.hot_loops import hot_loop, loops_by_kernel
from tests.quantized import assert_within_a_step, bytes_of, with_int64
from tests.support import assert_close, build, check, floats, ints, make_model, require_arm, with_onnxruntime
from tvm_ops.emulation import CORES

_RNG = np.random.default_rng(0)
ROWS = {"x": floats(9, 4096), "a": bytes_of(_RNG, "uint8", 9, 4096), "b": bytes_of(_RNG, "uint8", 9, 512)}
CONSTANTS = {"across": ints(0), "along": ints(1), "s": np.float32(0.1), "t": np.float32(0.23)}
CONSTANTS |= {"z": np.uint8(3), "w": np.uint8(100)}
REQUANTIZING_CONCAT = """p = DequantizeLinear(a, s, z) q = DequantizeLinear(b, s, w) c = Concat<axis=1>(p, q)
                         y = QuantizeLinear(c, t, w)"""


@pytest.mark.parametrize(
    ("body", "instruction"),
    [
        ("y = ReduceSum(x, along)", r"fadd v\d+\.4s"),
        ("y = ReduceMax(x, across)", r"fcmgt v\d+\.4s"),
        ("y = ReduceMin(a, along)", r"umin v\d+\.16b"),
        ("y = ArgMax<axis=1>(x)", r"fcmgt v\d+\.4s"),
        ("y = ArgMin<axis=0>(x)", r"cmgt v\d+\.4s"),
        ("y = ArgMax<axis=1>(a)", r"umax v\d+\.16b"),
        (REQUANTIZING_CONCAT, r"ucvtf v\d+\.4s"),
    ],
)
def test_loops_without_products_are_vectors_too(body, instruction):
    model = make_model(body, ROWS, **CONSTANTS)
    first_kernel, *_ = loops_by_kernel(model, "arm-neon")
    assert any(re.match(instruction, line) for loop in first_kernel for line in loop.instructions)
    require_arm("arm-neon")
    compare = assert_within_a_step if body == REQUANTIZING_CONCAT else assert_close
    compare(build(model, target="arm-neon")(ROWS)["y"], *with_onnxruntime(model, ROWS))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3)])
def test_halves_are_stored_narrow_and_summed_wide(dtype, tolerance):
    x, w = floats(13, 512).astype(dtype), floats(512, 256).astype(dtype)
    model, exact = make_model("y = MatMul(x, w)", {"x": x}, w=w), x.astype(np.float64) @ w.astype(np.float64)
    assert any(re.match("fcvtl|shll", line) for line in hot_loop(model, "arm-neon").instructions)
    require_arm("arm-neon")
    assert_close(build(model, target="arm-neon")({"x": x})["y"], exact.astype(dtype), tolerance)


@pytest.mark.parametrize("depth", [2, 4, 6, 8, 12])
def test_loading_scalars_together_stays_within_the_rows(depth):
    """The runner puts an unreadable page after each input."""
    require_arm("arm-neon")
    check("y = MatMul(x, w)", {"x": floats(5, depth)}, w=floats(depth, 9), target="arm-neon")


@pytest.mark.parametrize("target", CORES)
@pytest.mark.parametrize("columns", [2, 21])
def test_long_sums_of_extreme_bytes_are_exact(target, columns):
    require_arm(target)
    a = np.repeat(np.array([[0], [127], [128], [255]], np.uint8), 60_000, axis=1)
    b = np.broadcast_to(np.resize(np.array([-128, 127], np.int8), columns), (60_000, columns))
    check("y = MatMulInteger(a, b)", {"a": a}, b=b, target=target, reference=with_int64)


@pytest.mark.parametrize("lanes", [3, 7])
def test_short_vectors_narrow_to_bytes(lanes):
    """LLVM 22 gets this wrong for three lanes of 64 bits."""
    require_arm("arm-neon")
    x = np.random.default_rng(lanes).integers(-(1 << 40), 1 << 40, (5, lanes))
    body = "s = Add(x, row) y = Cast<to=2>(s) t = Sub(x, row) z = Cast<to=3>(t)"
    check(body, {"x": x}, "y, z", row=np.arange(lanes), target="arm-neon")
