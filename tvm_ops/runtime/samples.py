"""Inputs for a model, where the user gives none."""

from collections.abc import Mapping, Sequence

import numpy as np

from tvm_ops.errors import Error
from tvm_ops.runtime.model import Array, Port


def random(ports: Sequence[Port], shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]) -> dict[str, Array]:
    """Seeded normal floats. Integers are 0 or 1, which is in range for token ids and masks alike."""
    rng, arrays = np.random.default_rng(0), {}
    for port in ports:
        declared = [dims[size] if isinstance(size, str) and size in dims else size for size in port.shape]
        shape = shapes.get(port.name) or declared
        sizes = [size for size in shape if isinstance(size, int)]
        if len(sizes) < len(shape):
            unbound = ", ".join(repr(size) for size in shape if not isinstance(size, int))
            raise Error(f"the dimension {unbound} of the input {port.name!r} is open; give --dim, --shape or --inputs")
        elements = rng.standard_normal(sizes) if "float" in port.dtype.name else rng.integers(0, 2, sizes)
        arrays[port.name] = np.asarray(elements).astype(port.dtype)
    return arrays
