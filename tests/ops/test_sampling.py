"""The operators that sample an image, pool it or move its pixels."""

import numpy as np
import pytest

import tvm_ops
from tests.support import build, check, floats, guarded, ints, make_model, with_onnx_reference

OPEN = {"x": ["batch", 18, "height", "width"]}
REGIONS = np.float32([[1, 2, 9.5, 7], [-4, -3, 30, 5], [3, 3, 3.2, 3.1], [40, 40, 50, 50]])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    modes = ["nearest", "linear", "cubic"]
    body = " ".join(
        f'{mode} = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)'
        for mode, corners in zip(modes, [0, 1, 0] if padding == "border" else [1, 0, 1])
    )
    check(body, {"x": floats(2, 18, 5, 7), "g": floats(2, 4, 19, 2) * 1.5}, ", ".join(modes), shapes=OPEN)


def test_wild_positions_read_nothing_out_of_bounds():
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 0]).repeat(2).reshape(1, 1, 6, 2)
    inputs = {"x": np.ones((1, 2, 3, 3), "float32"), "g": grid}
    body = 'y = GridSample(x, g) z = GridSample<padding_mode="border">(x, g)'
    results = build(make_model(body, inputs, "y, z"))({name: guarded(array) for name, array in inputs.items()})
    np.testing.assert_array_equal(results["y"][0, 0, 0, 1:], [0, 0, 0, 0, 1])
    np.testing.assert_array_equal(results["z"][0, 0, 0, 1:], 1)


def test_affine_grid():
    body = "y = AffineGrid(t, n) z = AffineGrid<align_corners=1>(t, n)"
    check(body, {"t": floats(2, 2, 3), "n": ints(2, 1, 4, 5)}, "y, z")


@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset):
    body = """y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.5>(x, r, i)
              z = RoiAlign<output_height=2, sampling_ratio=2, mode="max">(x, r, i)"""
    inputs = {"x": floats(2, 18, 9, 11), "r": REGIONS, "i": ints(1, 0, 1, 0)}
    compiled = check(body, inputs, "y, z", opset=opset, shapes=OPEN)
    with pytest.raises(tvm_ops.Error, match="not in the batch"):
        compiled(inputs | {"i": ints(0, 0, 2, 0)})
    with pytest.raises(tvm_ops.Error, match="too large"):
        compiled(inputs | {"r": REGIONS * np.float32(1e20)})


def test_max_roi_pool():
    regions = np.concatenate([np.float32([[1], [0], [1], [0]]), REGIONS], axis=1)
    body = "y = MaxRoiPool<pooled_shape=[3, 2], spatial_scale=0.5>(x, r)"
    check(body, {"x": floats(2, 18, 9, 11), "r": regions}, shapes=OPEN)


def test_deformable_convolution():
    body = "y = DeformConv<group=2, offset_group=3, pads=[1, 0, 1, 0], strides=[1, 2]>(x, w, o, b, m)"
    inputs = {"x": floats(2, 18, 4, 6), "o": floats(2, 36, 4, 3), "m": floats(2, 18, 4, 3)}
    check(body, inputs, reference=with_onnx_reference, shapes=OPEN, w=floats(4, 9, 3, 2), b=floats(4))


def test_col2im():
    body = "y = Col2Im<strides=[2, 3], dilations=[2, 2], pads=[1, 0, 2, 1]>(x, image, block)"
    check(body, {"x": floats(2, 12, 8)}, shapes={"x": ["batch", 12, 8]}, image=ints(8, 7), block=ints(3, 2))


def test_indices_of_the_first_maximum_and_unpooling():
    body = """p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)
              y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i)
              q, j = MaxPool<kernel_shape=[3, 2], pads=[1, 1, 1, 0], dilations=[1, 2], storage_order=1>(x)"""
    check(body, {"x": np.round(floats(2, 18, 6, 8))}, "y, i, j", shapes=OPEN)


def test_norms_of_windows_and_channels():
    body = """a = LpPool<kernel_shape=[3, 2], pads=[1, 0, 1, 1], p=3>(x) b = LpPool<kernel_shape=[2, 2]>(x)
              c = GlobalLpPool<p=1>(x) d = LRN<size=5, alpha=0.5>(x) e = LRN<size=3, beta=0.4, alpha=2.0>(x)"""
    check(body, {"x": floats(2, 18, 6, 5)}, "a, b, c, d, e", shapes=OPEN)


def test_depth_and_space():
    body = """a = DepthToSpace<blocksize=3>(x) b = DepthToSpace<blocksize=3, mode="CRD">(x)
              c = SpaceToDepth<blocksize=2>(x)"""
    compiled = check(body, {"x": floats(2, 18, 4, 6)}, "a, b, c", shapes=OPEN)
    with pytest.raises(tvm_ops.Error, match="SpaceToDepth"):
        compiled({"x": floats(1, 18, 3, 4)})
