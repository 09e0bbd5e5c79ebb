"""Between two convolutions, these need no transpose back to channels-first."""

import numpy as np
import pytest

from tests.support import check, floats, ints, kernels, make_model, optimized

X = {"x": floats(2, 8, 6, 4)}
OPEN = {"x": ["batch", 8, "height", "width"]}
GROUP_NORM = "s = Shape(a) g = Reshape(a, groups) n = InstanceNormalization(g, scale, bias) b = Reshape(n, s)"
BETWEEN = {
    "resize": (13, 'b = Resize<mode="linear">(a, "", scales)', 8),
    "old resize": (10, "b = Resize(a, scales)", 8),
    "upsample": (7, "b = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(a)", 8),
    "pad": (13, 'b = Pad<mode="reflect">(a, pads)', 8),
    "old pad": (9, "b = Pad<pads=[0, 1, 1, 0, 0, 0, 2, 1], value=2.0>(a)", 9),
    "old clip and cast": (9, "c = Clip<min=0.0>(a) d = Cast<to=11>(c) b = Cast<to=1>(d)", 8),
    "old softmax": (11, "b = Softmax<axis=3>(a)", 8),
    "prelu and lrn": (9, "p = PRelu(a, slope) b = LRN<size=3>(p)", 8),
    "tile": (13, "b = Tile(a, repeats)", 16),
    "group norm": (13, GROUP_NORM, 8),
    "pixels": (13, "f = Reshape(a, flat) b = Unsqueeze(f, two)", 8),
}
SHUFFLES = {
    "depth to space": (13, 'b = DepthToSpace<blocksize=2, mode="CRD">(a)', 2),
    "space to depth": (13, "b = SpaceToDepth<blocksize=2>(a)", 32),
    "channels": (13, "p = Reshape(a, parts) t = Transpose<perm=[0, 2, 1, 3, 4]>(p) s = Shape(a) b = Reshape(t, s)", 8),
}
WEIGHTS = {
    "w": floats(8, 8, 1, 1),
    "scales": np.float32([1, 1, 2, 1.5]),
    "pads": ints(0, 0, 1, 2, 0, 0, 2, 1),
    "slope": floats(8, 1, 1),
    "repeats": ints(1, 2, 1, 3),
    "groups": ints(0, 2, -1),
    "scale": floats(2),
    "bias": floats(2, seed=1),
    "flat": ints(0, 0, -1),
    "two": ints(2),
    "parts": ints(0, 2, 4, 6, 4),
}


@pytest.mark.parametrize("name", [*BETWEEN, *SHUFFLES])
def test_channels_stay_last(name):
    opset, middle, channels = (BETWEEN | SHUFFLES)[name]
    body = f"a = Conv(x, w) {middle} y = Conv(b, v)"
    options = {
        "opset": opset,
        "shapes": None if name == "channels" else OPEN,
        "v": floats(5, channels, 1, 1),
        **WEIGHTS,
    }
    check(body, X, **options)
    assert optimized(make_model(body, X, **options)).count("Transpose") == 2 + (name in SHUFFLES)


def test_a_softmax_over_several_axes_keeps_its_meaning():
    check("a = Conv(x, w) y = Softmax<axis=2>(a)", X, opset=11, **WEIGHTS)


def test_a_channel_may_have_several_depthwise_filters():
    compiled = check("y = Conv<group=8, pads=[1, 1, 1, 1]>(x, k)", X, shapes=OPEN, k=floats(24, 1, 3, 3))
    assert "DepthwiseConvolution" in kernels(compiled)


def test_tokens_become_an_image_without_a_transpose():
    body = """t = Transpose<perm=[0, 2, 1]>(x) i = Reshape(t, image) c = Conv(i, w)
              f = Reshape(c, flat) y = Transpose<perm=[0, 2, 1]>(f)"""
    inputs, weights = {"x": floats(2, 24, 8)}, {"image": ints(2, 8, 6, 4), **WEIGHTS}
    assert kernels(check(body, inputs, **weights)) == ["DirectConvolution"]
