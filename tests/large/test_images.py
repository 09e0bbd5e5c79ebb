import numpy as np
import pytest

from tests.large import check_large
from tests.support import floats, ints, make_model, with_onnxruntime

# Odd in every size, so that each loop has a tail.
X = floats(1, 67, 45, 51)
W = floats(50, 67, 3, 3) / 24
CONV = "Conv<pads=[1,1,1,1]>"


@pytest.mark.parametrize(
    "node",
    [
        "AveragePool<kernel_shape=[4,4], strides=[3,3], pads=[1,2,2,1], ceil_mode=1, count_include_pad=1>",
        'AveragePool<kernel_shape=[4,3], strides=[2,2], auto_pad="SAME_UPPER">',
        'MaxPool<kernel_shape=[4,2], strides=[2,2], auto_pad="SAME_LOWER">',
    ],
)
def test_the_borders_of_pooling(node):
    check_large("Pooling", f"y = {node}(x)", {"x": X - 4})


def test_only_an_explicit_zero_border_wins_a_maximum():
    pool = "MaxPool<kernel_shape=[3,3], strides=[2,2]"
    body = f"p = Pad(x, border) y = {pool}>(p) z = {pool}, pads=[1,1,1,1]>(x)"
    check_large("Pooling", body, {"x": X - 9}, "y, z", border=ints(0, 0, 1, 1, 0, 0, 1, 1))


@pytest.mark.parametrize(("implementation", "groups"), [("DirectConvolution", 1), ("DepthwiseConvolution", 67)])
def test_same_padding_follows_the_dilated_kernel(implementation, groups):
    body, w = f"y = Conv<{{}}, dilations=[3,2], group={groups}>(x, w)", floats(67, 67 // groups, 2, 3)

    def with_explicit_pads(_, inputs):
        return with_onnxruntime(make_model(body.format("pads=[1,2,2,2]"), inputs, w=w), inputs)

    check_large(implementation, body.format('auto_pad="SAME_UPPER"'), {"x": X}, reference=with_explicit_pads, w=w)


@pytest.mark.parametrize(
    ("attributes", "filters"),
    [("group=3, strides=[2,3], pads=[1,0,2,1], output_padding=[1,2]", 57), ("strides=[2,2], output_shape=[45,50]", 19)],
)
def test_the_edges_of_a_transposed_convolution(attributes, filters):
    weights = {"w": floats(51, 19, 4, 4), "b": floats(filters)}
    check_large(
        "PhasedConvolution", f"y = ConvTranspose<{attributes}>(x, w, b)", {"x": floats(1, 51, 23, 25)}, **weights
    )


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (19, 'Resize<mode="linear">(c, "", fractions)'),
        (19, 'Resize<mode="linear", antialias=1>(c, "", "", sizes)'),
        (11, 'Resize<mode="linear", coordinate_transformation_mode="align_corners">(c, none, none, sizes)'),
        (19, 'Resize<mode="linear">(c, "", middle_axes)'),
    ],
)
def test_resizing_after_a_convolution(opset, node):
    scales = {"fractions": [1, 1, 1.25, 0.625], "middle_axes": [1, 2, 2, 1], "none": []}
    constants = {name: np.array(each, np.float32) for name, each in scales.items()} | {"sizes": ints(1, 50, 23, 26)}
    check_large("Winograd", f"c = {CONV}(x, w) y = {node}", {"x": X}, opset=opset, w=W, **constants)


@pytest.mark.parametrize("fill", [0, 7])
def test_a_pad_that_crops_before_a_convolution(fill):
    constants = {"border": ints(0, 0, -2, 1, 0, 0, 3, -1), "fill": np.float32(fill)}
    check_large("Winograd", "p = Pad(x, border, fill) y = Conv(p, w)", {"x": X}, w=W, **constants)


def test_an_uneven_split_and_an_empty_part():
    body = f"c = {CONV}(x, w) a, b, z = Split<axis=1, num_outputs=3>(c) y = Concat<axis=1>(b, none, a)"
    check_large("Winograd", body, {"x": X, "none": floats(1, 0, 45, 51)}, "y, z", w=W)


@pytest.mark.parametrize(
    ("implementation", "node", "w"),
    [
        ("Winograd", CONV, W),
        ("DirectConvolution", "Conv<strides=[2,2]>", W),
        ("DepthwiseConvolution", "Conv<group=67, pads=[1,1,1,1]>", floats(67, 1, 3, 3)),
    ],
    ids=["winograd", "direct", "depthwise"],
)
def test_nan_and_infinity_stay_within_their_windows(implementation, node, w):
    x = X.copy()
    x[0, 66, 44, 50], x[0, 3, 20, 21], x[0, 40, 0, 7] = np.nan, np.inf, -np.inf
    check_large(implementation, f"c = {node}(x, w) y = Relu(c)", {"x": x}, w=w)


def test_outputs_that_are_inputs_or_each_other_and_have_odd_names():
    body = f'"a/*b" = {CONV}("größe:0", w) "a_b" = Identity("a/*b")'
    check_large("Winograd", body, {"unused": X, "größe:0": X}, '"a/*b", "a_b", float[1,67,45,51] "größe:0"', w=W)


@pytest.mark.parametrize("condition", [True, False])
def test_a_branch_convolves_an_outer_value(condition):
    body = f"""n = Neg(x)
               y = If(c) <then_branch = t () => (float[1,50,45,51] p) {{ p = {CONV}(n, w) }},
                          else_branch = e () => (float[1,50,45,51] q) {{ r = {CONV}(x, w) q = Relu(r) }}>"""
    check_large("Winograd", body, {"x": X, "c": np.array([condition])}, w=W)
