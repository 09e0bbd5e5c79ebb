"""The operators of com.microsoft, against onnxruntime."""

import numpy as np
import pytest

import tvm_ops
from tests import support
from tests.support import assert_close, build, floats, kernels, make_model, with_onnxruntime

DOMAINS = {"com.microsoft": 1}


def check(body, inputs, outputs="y", **options):
    return support.check(body.replace("ms.", "com.microsoft."), inputs, outputs, domains=DOMAINS, **options)


def int32(*items):
    return np.array(items, np.int32)


def test_gelus():
    body = "a = ms.Gelu(x) b = ms.FastGelu(x, w) c = ms.BiasGelu(x, w) d = ms.QuickGelu(x) e = ms.FastGelu(x)"
    check(body, {"x": floats(3, 37) * 3}, "a, b, c, d, e", w=floats(37))


@pytest.mark.parametrize("flags", ["alpha=0.5", "transA=1, transB=1", "transBatchA=1, transBatchB=1, transB=1"])
def test_fused_matmul(flags):
    check(f"y = ms.FusedMatMul<{flags}>(a, b)", {"a": floats(5, 5, 5, 5), "b": floats(5, 5, 5, 5, seed=1)})


@pytest.mark.parametrize(
    "activation", ['"Relu"', '"Clip", activation_params=[0.0, 6.0]', '"HardSigmoid", activation_params=[0.3, 0.4]']
)
def test_fused_conv(activation):
    inputs = {"x": floats(1, 4, 6, 6), "z": floats(1, 8, 6, 6)}
    body = f"y = ms.FusedConv<pads=[1,1,1,1], activation={activation}>(x, w, b, z)"
    check(body, inputs, w=floats(8, 4, 3, 3), b=floats(8))


def test_fused_gemm():
    body = 'y = ms.FusedGemm<transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.2>(x, w, b)'
    assert kernels(check(body, {"x": floats(5, 9)}, w=floats(20, 9), b=floats(20))) == ["MatMul"]


def test_skip_normalizations():
    body = """a, , , s = ms.SkipLayerNormalization<epsilon=1e-5>(x, z, g, b, b) c = ms.SkipLayerNormalization(z, x, g)
              d, , , t = ms.SkipSimplifiedLayerNormalization(x, z, g, b) e = SimplifiedLayerNormalization(x, g)"""
    inputs = {"x": floats(2, 3, 40), "z": floats(2, 3, 40, seed=1)}
    check(body, inputs, "a, s, c, d, t, e", g=floats(40), b=floats(40, seed=1))


@pytest.mark.parametrize("optional", ["ids, segments, w, p, s, g, b, mask", "ids, , w, p, , g, b, , segments"])
def test_embed_layer_normalization(optional):
    inputs = {"ids": int32([1, 8, 3], [0, 2, 2]), "segments": int32([0, 1, 1], [1, 0, 0])}
    inputs["mask"] = int32([1, 1, 1], [1, 0, 0])
    weights = {"w": floats(9, 20), "p": floats(5, 20), "s": floats(2, 20), "g": floats(20), "b": floats(20, seed=1)}
    shapes = dict.fromkeys(inputs, ("batch", "length"))
    check(f"y, n, t = ms.EmbedLayerNormalization({optional})", inputs, "y, n, t", shapes=shapes, **weights)


MASKS = {
    "ends": int32(5, 3),
    "ends and starts": int32(5, 4, 1, 2),
    "keys": int32([1, 1, 0, 1, 1], [1, 1, 1, 0, 0]),
    "pairs": (floats(2, 5, 5) + np.eye(5) * 9 > 0).astype("int32"),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask):
    inputs = {"x": floats(2, 5, 12), "m": MASKS[mask], "r": floats(1, 2, 5, 5)}
    body = "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[16, 16, 8]>(x, w, b, m, , r)"
    assert "Attention" in kernels(check(body, inputs, w=floats(12, 40) / 3, b=floats(40)))


def test_causal_attention_with_a_past():
    inputs = {"x": floats(2, 3, 12), "p": floats(2, 2, 2, 4, 6)}
    body = "y, present = ms.Attention<num_heads=2, unidirectional=1, scale=0.3>(x, w, b, , p)"
    check(body, inputs, "y, present", w=floats(12, 36) / 3, b=floats(36))


@pytest.mark.parametrize(
    ("node", "keys"),
    [
        ("y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b, m)", (2, 5, 16)),
        ("y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b)", (2, 2, 5, 8)),
        ("y, a, c = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, , , p, p)", (2, 3, 16)),
    ],
)
def test_multi_head_attention(node, keys):
    inputs = {"q": floats(2, 3, 16, seed=2), "k": floats(*keys), "v": floats(*keys, seed=1)}
    inputs |= {"m": MASKS["keys"], "p": floats(2, 2, 4, 8)}
    check(node, inputs, node.partition("=")[0], b=floats(48))


@pytest.mark.parametrize(
    ("attributes", "shape", "positions"),
    [
        ("interleaved=0", (2, 3, 32), [[4, 0, 2], [1, 2, 3]]),
        ("interleaved=1", (2, 2, 3, 8), [2]),
        ("num_heads=2, rotary_embedding_dim=8", (2, 3, 32), [1]),
    ],
)
def test_rotary_embedding(attributes, shape, positions):
    inputs = {"x": floats(*shape), "p": np.array(positions)}
    check(f"y = ms.RotaryEmbedding<{attributes}>(x, p, c, s)", inputs, c=floats(6, 4), s=floats(6, 4, seed=1))


@pytest.mark.parametrize(
    ("attributes", "is_packed"),
    [("scale=0.2", False), ("do_rotary=1, local_window_size=3", True), ("do_rotary=1, rotary_interleaved=1", False)],
)
def test_group_query_attention_from_a_prompt_on(attributes, is_packed):
    """One artifact takes a prompt, a longer step, and a step of a ragged batch in a cache with room to spare."""

    def feeds(batch, length, past, ends):
        new = {"q": floats(batch, length, 128 if is_packed else 64)}
        new |= {"k": floats(batch, length, 32), "v": floats(batch, length, 32, seed=1)}
        cache = {"pk": floats(batch, 2, past, 16), "pv": floats(batch, 2, past, 16, seed=1)}
        return new | cache | {"ends": int32(*ends) - 1, "total": np.array(max(ends), "int32")}

    steps = [feeds(2, 5, 0, [5, 5]), feeds(1, 2, 5, [7]), feeds(2, 1, 9, [7, 4])]
    shapes = {name: ["batch", "length", steps[0][name].shape[2]] for name in "qkv"} | {"ends": ["batch"]}
    shapes |= dict.fromkeys(("pk", "pv"), ("batch", 2, "past", 16))
    arguments = f"q, {', ' if is_packed else 'k, v'}, pk, pv, ends, total{', c, s' * ('rotary' in attributes)}"
    body = f"y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>({arguments})"
    tables = {"c": floats(9, 8), "s": floats(9, 8, seed=1)}
    model = make_model(body, steps[0], "y, a, b", shapes=shapes, domains=DOMAINS, **tables)
    compiled = build(model)
    for inputs in steps:
        (y, *caches), (wanted, *wanted_caches) = compiled(inputs).values(), with_onnxruntime(model, inputs)
        assert_close(y, wanted)
        for cache, wanted_cache in zip(caches, wanted_caches):
            assert cache.shape == wanted_cache.shape
            for row, last in enumerate(inputs["ends"]):
                assert_close(cache[row, :, : last + 1], wanted_cache[row, :, : last + 1])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
def test_four_bit_weights_stay_packed(dtype, tolerance, tmp_path):
    depth, columns = 1024, 768
    codes = np.random.default_rng(0).integers(0, 256, (columns, depth // 32, 16), np.uint8)
    body = f"y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits=4, block_size=32>(x, b, s)"
    inputs = {"x": floats(3, depth).astype(dtype)}
    model = make_model(body, inputs, domains=DOMAINS, b=codes, s=floats(columns, depth // 32).astype(dtype))
    path = tvm_ops.compile(model, tmp_path / "model.so")
    support.assert_matches(tvm_ops.load(path), model, inputs, tolerance=tolerance)
    assert path.stat().st_size < 1.6 * codes.nbytes


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ("Attention<num_heads=2, do_rotary=1>(x, w)", "do_rotary is not supported"),
        ("Attention<num_heads=0>(x, w)", "positive number of heads"),
        ("Attention<num_heads=2>(w, w)", "rank 2"),
        ('FusedGemm<activation="Cos">(w, w)', "must be one of"),
        ("MatMulNBits<K=6, N=2, block_size=24>(x, w, w)", "power of two"),
    ],
)
def test_refusals(node, complaint):
    with pytest.raises(tvm_ops.Error, match=complaint):
        build(make_model(f"y = com.microsoft.{node}", {"x": floats(1, 2, 6)}, domains=DOMAINS, w=floats(6, 6)))
