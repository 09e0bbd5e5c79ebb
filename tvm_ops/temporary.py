"""Temporary folders. Loading an artifact needs none, and so does not import `tempfile`."""

import tempfile

from tvm_ops.errors import Error


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="tvm-ops-")
    except OSError as error:
        raise Error(f"cannot make a temporary folder: {error}; set TMPDIR to a writable one") from error
