from statistics import NormalDist

import numpy as np

from tests.support import build, floats, make_model

X = {"x": np.zeros((200, 250), np.float32)}


def is_uniform(sample):
    """Kolmogorov and Smirnov's test, at a level of 0.001."""
    return np.abs(np.sort(sample) - np.linspace(0, 1, sample.size)).max() < 1.95 / np.sqrt(sample.size)


def test_distributions():
    body = """
        normal = RandomNormalLike<mean = 2.0, scale = 3.0, seed = 1.0>(x)
        uniform = RandomUniformLike<low = -1.0, high = 4.0, dtype = 11, seed = 2.0>(x)
        p = Add(x, chance)
        coins = Bernoulli<seed = 3.0>(p)
        classes = Multinomial<sample_size = 50000, seed = 4.0>(logits)
    """
    shares = np.array([[0.5, 0.3, 0.2, 1e-30]], np.float32)
    weights = {"chance": np.float32(0.2), "logits": np.log(shares) + 5}
    model = make_model(body, X, "normal, uniform, coins, classes", shapes={"x": ["n", "m"]}, **weights)
    normal, uniform, coins, classes = (each.ravel() for each in build(model)(X).values())
    assert is_uniform(np.vectorize(NormalDist(2, 3).cdf)(normal))
    assert is_uniform((uniform + 1) / 5)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.02
    assert abs(coins.mean() - 0.2) < 0.01
    np.testing.assert_allclose(np.bincount(classes, minlength=4) / classes.size, shares[0], atol=0.01)


def test_each_node_and_each_call_draws_afresh_and_a_seed_repeats_the_sequence():
    body = "a = RandomNormal<shape = [99], seed = 7.0>() b = RandomNormal<shape = [99], seed = 7.0>()"
    model = make_model(body + " c = RandomUniform<shape = [99]>()", {}, "a, b, c")
    one, other = build(model, threads=1), build(model, threads=2)
    first, second, again = one({}), one({}), other({})
    assert len({each.tobytes() for each in (*first.values(), *second.values(), again["c"])}) == 7
    np.testing.assert_array_equal(first["a"], again["a"])


def test_dropout_follows_its_mode_at_run_time():
    inputs = {"x": floats(100, 100), "training": np.array(True)}
    model = build(make_model("y, mask = Dropout<seed = 1>(x, r, training)", inputs, "y, mask", r=np.float32(0.75)))
    y, mask = model(inputs).values()
    assert abs(mask.mean() - 0.25) < 0.02
    np.testing.assert_array_equal(y, inputs["x"] * mask * 4)
    y, mask = model(inputs | {"training": np.array(False)}).values()
    assert mask.all()
    np.testing.assert_array_equal(y, inputs["x"])
