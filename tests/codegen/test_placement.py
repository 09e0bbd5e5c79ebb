"""Concat is its producers writing at their offsets."""

import ml_dtypes
import pytest

from tests.support import check, floats, ints, kernels, with_onnx_reference


def concat_kernels(compiled):
    return [kernel for kernel in compiled.description["kernels"] if "(Concat)" in kernel["node"]]


def convolution(name, source, channels, filters, size, weights):
    weights[f"w_{name}"] = floats(filters, channels, size, size, seed=len(weights)) / (size * channels**0.5)
    return f"{name} = Conv<pads={[size // 2] * 4}>({source}, w_{name}) "


def norm_and_relu(name, source, channels, weights):
    statistics = {f"{part}_{name}": floats(channels, seed=seed) ** 2 + 0.5 for seed, part in enumerate("sbmv")}
    weights |= statistics
    return f"n_{name} = BatchNormalization({source}, {', '.join(statistics)}) {name} = Relu(n_{name}) "


@pytest.mark.parametrize("is_nested", [False, True])
def test_densenet_block(is_nested):
    """Exporters join either all the earlier layers' features, or the last Concat and the newest ones."""
    weights, parts, channels = {}, ["stem"], 16
    body, joined = convolution("stem", "x", 3, channels, 3, weights), "stem"
    for layer in range(3):
        body += norm_and_relu(f"r{layer}", joined, channels, weights)
        body += convolution(f"f{layer}", f"r{layer}", channels, 8, 3, weights)
        parts = [*([joined] if is_nested else parts), f"f{layer}"]
        joined, channels = f"c{layer}", channels + 8
        body += f"{joined} = Concat<axis=1>({', '.join(parts)}) "
    body += norm_and_relu("last", joined, channels, weights) + "y = GlobalAveragePool(last)"
    assert not concat_kernels(check(body, {"x": floats(2, 3, 9, 9)}, **weights))


@pytest.mark.parametrize("shapes", [None, {"x": ["batch", 3, 9, 9]}])
def test_inception_block(shapes):
    weights = {}
    body = convolution("stem", "x", 3, 16, 1, weights)
    for name, filters, size in (("a", 8, 1), ("b", 20, 3), ("c", 3, 5)):
        body += convolution(f"p{name}", "stem", 16, filters, size, weights) + f"{name} = Relu(p{name}) "
    body += "d = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(stem) j = Concat<axis=1>(a, b, c, d) "
    body += convolution("y", "j", 47, 8, 1, weights)
    assert not concat_kernels(check(body, {"x": floats(2, 3, 9, 9)}, shapes=shapes, **weights))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "float16", ml_dtypes.bfloat16])
def test_producers_write_in_place(axis, dtype):
    x = (floats(3, 5, 1 if dtype == "float32" else 19) * 9).astype(dtype)
    body = f"""a = Neg(x) b = Abs(x) c = Add(x, x) d = Sign(x)
               i = Concat<axis=1>(a, b) j = Concat<axis=1>(c, d) y = Concat<axis={axis}>(i, j)"""
    compiled = check(body, {"x": x}, reference=with_onnx_reference)
    assert not concat_kernels(compiled)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shapes", [None, {"x": ["n", "m"]}])
def test_inputs_weights_and_repeats_are_copied(axis, shapes):
    body = f"a = Neg(x) j = Concat<axis={axis}>(x, a, w, a) y = Concat<axis={axis}>(j, a, j)"
    compiled = check(body, {"x": floats(7, 3)}, "y, a", shapes=shapes, w=floats(7, 3, seed=1))
    assert concat_kernels(compiled)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "float64"])
def test_narrow_and_empty_parts(dtype):
    inputs = {name: (floats(67, width) > 0).astype(dtype) for name, width in zip("abcd", (1, 0, 2, 3))}
    check("y = Concat<axis=1>(a, b, c, d)", inputs)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_join_that_is_part_of_a_longer_one(axis):
    body = f"""a = Neg(x) b = Abs(x) c = Exp(x) d = Sign(x)
               middle = Concat<axis={axis}>(b, c) swapped = Concat<axis={axis}>(b, a)
               long = Concat<axis={axis}>(a, b, c, d) y = Relu(middle) z = Relu(swapped) w = Relu(long)"""
    labels = {kernel["node"] for kernel in concat_kernels(check(body, {"x": floats(5, 19)}, "y, z, w"))}
    assert labels == {"node 'swapped' (Concat)"}


def test_a_view_that_must_be_copied_is_copied_once():
    x = {"x": floats(6, 20, 17)}
    for body in (
        "y = Transpose<perm=[0, 2, 1]>(x)",
        "t = Transpose<perm=[0, 2, 1]>(x) y = Flatten(t)",
        "t = Transpose<perm=[1, 0, 2]>(x) y = Flatten(t)",
        "y = Tile(x, twice)",
    ):
        assert len(kernels(check(body, x, twice=ints(2, 1, 2)))) == 1, body
    body = "t = Transpose<perm=[0, 2, 1]>(x) f = Flatten(t) n = Neg(f) y = Concat<axis=1>(f, n, f)"
    assert kernels(check(body, x)) == ["Transpose", "Elementwise", "Elementwise"]
