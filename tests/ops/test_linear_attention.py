import pytest

from tests.support import check, floats, with_onnx_reference


@pytest.mark.parametrize(("queries", "values", "decays"), [(4, 0, 2), (2, 6, 6 * 5)])
def test_open_batch_and_length(queries, values, decays):
    heads = values or 2
    sizes = {"q": queries * 5, "k": 2 * 5, "v": heads * 9, "decay": decays, "beta": heads}
    inputs = {name: floats(2, 7, size, seed=len(name)) / 3 for name, size in sizes.items()}
    form = f"q_num_heads = {queries}, kv_num_heads = 2, v_num_heads = {values}"
    body = f"y, state, states = LinearAttention<{form}>(q, k, v, past, decay, beta)"
    shapes = {name: ["batch", "length", size] for name, size in sizes.items()}
    inputs["past"] = floats(2, heads, 5, 9)
    check(body, inputs, "y, state, states", opset=29, shapes=shapes, reference=with_onnx_reference)
