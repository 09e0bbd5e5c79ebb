"""The commands' inputs and outputs, as .npz files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tvm_ops.errors import Error, file_errors
from tvm_ops.files import replacing
from tvm_ops.runtime.model import Array


def read(path: Path) -> dict[str, Array]:
    with file_errors("read", path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                assert archive.zip is not None
                # NumPy never reaches the checksum of an array whose shape has been changed to a smaller one.
                if damaged := archive.zip.testzip():
                    raise ValueError(f"{damaged} is damaged")
                return dict(archive)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
            raise Error(f"{path} is not a .npz file of numeric arrays, as numpy.savez writes: {error}") from error


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, but that would take an output named `file` for its own parameter."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
