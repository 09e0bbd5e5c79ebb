"""The errors that a user can cause. Any other exception is a bug in tvm-ops."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """A failure that the user can mend. The message names the node or input, the cause and the way out."""


class NotAModel(Error):
    """What was given as an ONNX model cannot be parsed as one."""


class DamagedArtifact(Error):
    """What was given as an artifact cannot be read as one, or is not as it was written."""


def require_linux() -> None:
    if sys.platform != "linux":
        raise Error(f"tvm-ops needs Linux with glibc, and this platform is {sys.platform}; use a Linux container")


@contextmanager
def file_errors(action: str, path: object) -> Iterator[None]:
    """Report what the operating system refuses as `cannot <action> <path>: <reason>`."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot {action} {path}: {error.strerror or error}") from error


@contextmanager
def compiler_installed() -> Iterator[None]:
    """Explain a missing dependency on a machine that was set up only to run artifacts."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("tvm_ops"):
            raise
        raise Error(f"this needs the package {error.name!r}; install tvm-ops with its dependencies") from error
