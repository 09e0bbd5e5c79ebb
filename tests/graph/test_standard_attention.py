import numpy as np
import pytest

from tests.support import check, floats, kernels, with_onnx_reference


@pytest.mark.parametrize("form", ["is_causal = 1", "left_window_size = 3, right_window_size = 1"])
def test_grouped_heads_with_a_cache_of_open_length_are_fused(form):
    inputs = {"q": floats(2, 9, 64), "k": floats(2, 9, 32), "v": floats(2, 9, 32, seed=1)}
    inputs |= {"pk": floats(2, 2, 5, 16), "pv": floats(2, 2, 5, 16, seed=1), "mask": floats(2, 1, 9, 14) > -1}
    inputs["mask"][0, 0, 4] = False
    shapes = {name: ["b", "n", inputs[name].shape[2]] for name in "qkv"}
    shapes |= {"pk": ["b", 2, "past", 16], "pv": ["b", 2, "past", 16], "mask": ["b", 1, "n", "total"]}
    body = f"y, nk, nv = Attention<q_num_heads = 4, kv_num_heads = 2, {form}>(q, k, v, mask, pk, pv)"
    model = check(body, inputs, "y, nk, nv", opset=25, shapes=shapes, reference=with_onnx_reference)
    assert "Attention" in kernels(model)


def test_nan_in_a_query_is_not_taken_for_a_masked_row():
    inputs = {"q": floats(1, 4, 6, 8), "k": floats(1, 2, 7, 8), "mask": floats(4, 6, 7)}
    inputs["q"][0, 1, 2, 3] = np.nan
    check("y = Attention(q, k, k, mask)", inputs, opset=23, reference=with_onnx_reference)


def test_other_forms_follow_the_definition():
    inputs = {"q": floats(1, 2, 6, 8), "k": floats(1, 2, 7, 8)}
    check("y = Attention<softcap = 2.0, is_causal = 1>(q, k, k)", inputs, opset=23, reference=with_onnx_reference)
