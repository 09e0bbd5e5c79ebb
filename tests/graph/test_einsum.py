import numpy as np
import pytest

import tvm_ops
from tests.support import build, check, floats, kernels, make_model, with_onnx_reference


@pytest.mark.parametrize("seed", range(8))
def test_random_equations(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("abcdE", random.choice([1, 2, 3, 5], 5).tolist()))
    terms = ["".join(random.choice(list(sizes), random.integers(0, 4))) for _ in range(random.integers(1, 4))]
    letters = sorted(set("".join(terms)))
    output = "->..." + "".join(random.permutation(letters)[: random.integers(0, 4)]) if seed % 3 else ""
    equation = ",".join(f"...{term}" for term in terms) + output
    inputs = {f"x{n}": floats(*(2, 1)[n:], *map(sizes.get, term), seed=n) for n, term in enumerate(terms)}
    body = f'y = Einsum<equation = "{equation}">({", ".join(inputs)})'
    check(body, inputs, reference=with_onnx_reference)


def test_a_contraction_of_open_sizes_is_a_matrix_product():
    inputs = {"q": floats(2, 9, 3, 16), "k": floats(2, 20, 3, 16)}
    shapes = {"q": ["b", "n", 3, 16], "k": ["b", "m", 3, 16]}
    assert "MatMul" in kernels(check('y = Einsum<equation = "bqhd,bkhd->bhqk">(q, k)', inputs, shapes=shapes))


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->k", "ij->ii", "i.j", "ii"])
def test_bad_equations_are_refused(equation):
    with pytest.raises(tvm_ops.Error, match="Einsum"):
        build(make_model(f'y = Einsum<equation = "{equation}">(x)', {"x": floats(2, 3)}))
