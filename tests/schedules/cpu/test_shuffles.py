"""Vectors that are put together by shuffles hold the right elements, and read nothing past their tensors."""

import numpy as np
import pytest

from tests.support import check, floats, ints, kernels, require_arm
from tvm_ops.targets.host import runnable


@pytest.mark.parametrize("target", [*(each.name for each in runnable()), "arm-neon"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_short_rows_and_small_strides(dtype, target):
    if target == "arm-neon":
        require_arm(target)
    shapes = {"two": (3, 2, 58), "three": (3, 131), "pixels": (131, 3), "seven": (7, 67), "scale": (3,)}
    inputs = {name: (floats(*shape) * 9).astype(dtype) for name, shape in shapes.items()}
    body = """a = Transpose<perm=[0, 2, 1]>(two) b = Transpose(three) c = Transpose(pixels) d = Transpose(seven)
              e = Mul(pixels, scale) f = Slice(three, one, end, one, step) g = Slice(three, back, start, one, back)"""
    bounds = {"one": ints(1), "end": ints(999), "step": ints(3), "back": ints(-1), "start": ints(-999)}
    check(body, inputs, "a, b, c, d, e, f, g", target=target, **bounds)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_an_infinity_stays_in_its_narrow_group(width):
    x, groups = floats(1, 40, 9, 10), 40 // width
    x[0, 9, 4, 4] = np.inf
    compiled = check(f"y = Conv<group={groups}, pads=[1, 1, 1, 1]>(x, w)", {"x": x}, w=floats(40, width, 3, 3))
    assert ("NarrowGroups" in kernels(compiled)) == (width < runnable()[0].lanes)
