import numpy as np
import pytest

import tvm_ops
from tests.support import build, check, make_model, with_onnx_reference


@pytest.mark.parametrize(("radix", "digits", "word"), [(8, 1, 2), (3, 5, 12), (3, 39, 2), (200, 8, 12)])
def test_codes_survive_packing(radix, digits, word):
    x = np.random.default_rng(radix).integers(0, radix, (101, 3), np.uint8)
    form = f"radix = {radix}, group_size = {digits}, axis = 0"
    body = f"words = Pack<{form}, output_type = {word}>(x) y = Unpack<{form}>(words, count)"
    options = {"opset": 29, "count": np.int64(101), "shapes": {"x": ["n", 3]}}
    model = check(body, {"x": x}, "words, y", reference=with_onnx_reference, **options)
    with pytest.raises(tvm_ops.Error, match="is not below"):
        model({"x": np.full_like(x, radix)})


def test_too_few_words_are_refused():
    with pytest.raises(tvm_ops.Error, match="words given"):
        build(make_model("y = Unpack<bits = 3>(x, n)", {"x": np.zeros(2, np.uint8)}, opset=29, n=np.int64(8)))
