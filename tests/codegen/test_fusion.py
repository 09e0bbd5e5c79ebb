import numpy as np
import pytest

from tests.support import build, check, floats, ints, kernels, make_model


def test_a_residual_block_is_a_kernel_for_each_product():
    body = "p = MatMul(x, w) b = Add(p, c) g = Gelu(b) q = MatMul(g, w) r = Add(q, x) y = Relu(r)"
    assert kernels(check(body, {"x": floats(9, 20)}, w=floats(20, 20), c=floats(20))) == ["MatMul", "MatMul"]


def test_a_value_with_another_user_is_stored():
    body = "p = MatMul(x, w) a = Relu(p) s = ReduceSum(p) y = Add(a, s)"
    assert len(kernels(check(body, {"x": floats(9, 20)}, w=floats(20, 20)))) == 3


def test_a_chain_that_uses_each_value_twice_stays_small():
    steps = " ".join(f"t{i} = Tanh(x{i}) x{i + 1} = Sub(x{i}, t{i})" for i in range(60))
    assert len(kernels(check(steps, {"x0": 100 * floats(37)}, "x60"))) == 4


def test_views_need_no_kernel():
    body = """r = Reshape(x, shape) t = Transpose<perm=[1,0,2]>(r) s = Slice(t, first, last)
              a, b = Split<axis=2, num_outputs=2>(s) y = Mul(a, b)"""
    assert len(kernels(check(body, {"x": floats(6, 40)}, shape=ints(6, 4, 10), first=ints(1), last=ints(3)))) == 1


def test_producers_write_into_a_concatenation_and_through_a_transpose():
    body = "a = Relu(x) b = Exp(x) c = Concat<axis=1>(a, b) y = Transpose<perm=[1,0,2]>(c)"
    assert len(kernels(check(body, {"x": floats(3, 2, 19)}))) == 2


def test_floats_are_not_treated_as_reals():
    x = np.array([np.nan, np.inf, 1e8, 1.5, -0.0], np.float32)
    body = "a = Sub(x, x) b = Mul(x, zero) s = Add(x, one) c = Sub(s, x) d = Equal(x, x) e = Add(x, zero)"
    results = build(make_model(body, {"x": x}, "a, b, c, d, e", zero=np.float32(0), one=np.float32(1)))({"x": x})
    with np.errstate(invalid="ignore"):
        np.testing.assert_equal(list(results.values()), [x - x, x * 0, (x + 1) - x, x == x, x + 0])
    assert not np.signbit(results["e"][-1])


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_of_views_and_shared_values(seed):
    """Whatever is aliased, placed or given the same room in the arena, no value is lost."""
    rng = np.random.default_rng(seed)
    forms = [
        "{new} = Add({a}, {b})",
        "{new} = Tanh({a})",
        "{new} = MatMul({a}, {b})",
        "{new} = Softmax<axis=1>({a})",
        "{new} = Transpose<perm=[1,0,2]>({a})",
        "{new} = Transpose<perm=[0,2,1]>({a})",
        "{new}f = Flatten<axis=2>({a}) {new} = Reshape({new}f, cube)",
        "{new}c = Concat<axis={axis}>({a}, {b}) {new} = Slice({new}c, first, last, axis{axis})",
    ]
    names, nodes = ["x"], []
    for index in range(14):
        a, b = rng.choice(names[-4:], 2)
        nodes.append(rng.choice(forms).format(new=f"v{index}", a=a, b=b, axis=rng.integers(3)))
        names.append(f"v{index}")
    sizes = {"cube": ints(6, 6, 6), "first": ints(2), "last": ints(8)} | {f"axis{n}": ints(n) for n in range(3)}
    check(
        " ".join(nodes), {"x": floats(6, 6, 6) / 3}, ", ".join({"v13": 0, "v12": 0, rng.choice(names[1:]): 0}), **sizes
    )


def test_a_chain_of_integers_that_uses_each_value_thrice_builds():
    steps = " ".join(f"t{i} = Mul(x{i}, x{i}) x{i + 1} = Add(x{i}, t{i})" for i in range(32))
    check(steps, {"x0": np.arange(37)}, "x32")
