import numpy as np
import pytest

from tests.support import build, check, floats, kernels, make_model

FUNCTIONS = {"Log": (np.log, 1.5), "Log1p": (np.log1p, 2), "Sin": (np.sin, 1.5), "Cos": (np.cos, 1.5)}
FUNCTIONS |= {name: (getattr(np, name.lower()), 3) for name in ("Tan", "Sinh", "Cosh")}
FUNCTIONS |= {f"A{name}": (getattr(np, f"arc{name}"), 3) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_polynomials_are_within_a_few_ulp_over_all_of_float32(name):
    exact, limit = FUNCTIONS[name]
    spread = np.arange(0, 1 << 32, 4099).astype(np.uint32).view(np.float32)
    special = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 3.4028235e38, *(np.arange(1, 9999) * np.pi / 2)]
    x = np.concatenate([spread, np.float32(special)])
    got = build(make_model(f"y = {name}(x)", {"x": x}, opset=29))({"x": x})["y"]
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
    assert_within_ulps(got, wanted, limit)


def test_powers_are_within_an_ulp_and_keep_every_special_case():
    rng = np.random.default_rng(0)
    special = np.float32([0, 1, 2, 3, 10, 0.5, 1e-45, 1.0000001, 2**24 - 1, 2**24, 3.4028235e38, np.inf, np.nan])
    pairs = np.meshgrid(*[np.concatenate([special, -special])] * 2)
    bases = np.concatenate([np.exp2(rng.uniform(-149, 128, 99_999)), rng.uniform(0.5, 2, 99_999)])
    exponents = rng.uniform(-160, 140, bases.size) / np.log2(bases)
    x, z = (np.append(drawn, listed).astype(np.float32) for drawn, listed in zip((bases, exponents), pairs))
    got = build(make_model("y = Pow(x, z)", {"x": x, "z": z}))({"x": x, "z": z})["y"]
    with np.errstate(all="ignore"):
        assert_within_ulps(got, x.astype(np.float64) ** z, 0.52)


def assert_within_ulps(got, wanted, limit):
    with np.errstate(over="ignore"):
        rounded = wanted.astype(np.float32)
    ordinary = np.isfinite(rounded) & (wanted != 0)
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))
    got, wanted = got[ordinary], wanted[ordinary]
    assert (np.abs(got - wanted) / np.spacing(np.abs(wanted).astype(np.float32))).max() <= limit


def test_a_long_fused_chain_of_polynomials_compiles():
    steps = ["Cos", "Softplus", "Log", "Sin", "Mish", "Erf"] * 2
    body = "\n".join(f"v{index + 1} = {name}(v{index})" for index, name in enumerate(steps))
    assert kernels(check(body, {"v0": floats(99)}, f"v{len(steps)}")) == ["Elementwise"]
