"""The commands' inputs and outputs: .npz files, or random data."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tvm_ops.errors import Error, file_errors
from tvm_ops.files import replacing
from tvm_ops.runtime.model import Array, Port


def read(path: Path) -> dict[str, Array]:
    with file_errors("read", path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                return dict(archive)
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise Error(f"{path} is not a .npz file of numeric arrays, as numpy.savez writes: {error}") from error


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, but that would take an output named `file` for its own parameter."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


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
