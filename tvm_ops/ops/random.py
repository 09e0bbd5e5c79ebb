"""Random numbers as a pure function of a key and a position, so that they fuse, vectorize and ignore the threads."""

import numpy as np
from tvm import tirx

from tvm_ops.expr import dims
from tvm_ops.expr.intrinsics import cast, let
from tvm_ops.expr.walk import Expr, Tensor
from tvm_ops.ops.arithmetic import add, multiply
from tvm_ops.ops.build import at, compute, literal
from tvm_ops.ops.registry import DIALECT, Dims, Pattern, operator
from tvm_ops.ops.sequential import Array, bind, sequential

# The constants of the SplitMix64 generator.
_STEP, _FIRST_FACTOR, _SECOND_FACTOR = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _word(number: int) -> Expr:
    return literal(number, "uint64")


def _scrambled(state: Expr) -> Expr:
    def folded(word: Expr, distance: int) -> Expr:
        return let(word, lambda w: w ^ (w >> _word(distance)))

    once = multiply(folded(state, 30), _word(_FIRST_FACTOR))
    return folded(multiply(folded(once, 27), _word(_SECOND_FACTOR)), 31)


@operator("RandomKey", Pattern.RANDOM, domain=DIALECT)
def random_key(*, seed: float | None = None) -> list[Tensor]:
    """A scalar that is new each time it is computed."""
    bits = literal(np.float64(seed or 0).view(np.int64), "int64")

    def fill(key: Array) -> None:
        drawn = bind(tirx.call_extern("int64", "tvm_ops_random_key", int(seed is not None), bits))
        key[0] = _scrambled(drawn.astype("uint64"))

    return sequential(fill, ([1], "uint64"))


@operator("Uniform", Pattern.ELEMENTWISE, domain=DIALECT)
def uniform(key: Tensor, shape: Dims, *, dtype: str) -> Tensor:
    """Uniform between 0 and 1, and never either of them."""
    places = np.finfo(dtype).nmant

    def element(*indices: Expr) -> Expr:
        position = dims.as_expr(dims.ravel(indices, shape)).astype("uint64")
        word = _scrambled(add(at(key, 0), multiply(position, _word(_STEP))))
        whole = (word >> _word(64 - places)).astype(dtype.replace("float", "int"))
        return (cast(whole, dtype) + literal(0.5, dtype)) * literal(2.0**-places, dtype)

    return compute(shape, element)
