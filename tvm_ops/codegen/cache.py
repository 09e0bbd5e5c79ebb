"""Build products kept between runs, each under a digest of all that went into it."""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from tvm_ops import schedules, targets
from tvm_ops.errors import Error
from tvm_ops.files import replacing

_PACKAGE = Path(__file__).parent.parent


def folder() -> Path:
    """`$TVM_OPS_CACHE`, or the user's cache folder. Where that can't be written, one that ends with the process."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  Path's raises with no HOME.
    chosen = Path(os.environ.get("TVM_OPS_CACHE") or Path(base, "tvm-ops"))
    with contextlib.suppress(OSError):
        if chosen.is_absolute() or "TVM_OPS_CACHE" in os.environ:
            chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(chosen, os.W_OK):
                return chosen.absolute()
    return _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    path, owner = tempfile.mkdtemp(prefix="tvm-ops-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(path, ignore_errors=True) if os.getpid() == owner else None)
    return Path(path)


@functools.cache
def compiler_digest() -> str:
    """Changes with any source file of this package, and with the toolchain."""
    homes = [_PACKAGE, *(Path(package.__path__[0]) for package in (schedules, targets))]
    files = {path.resolve() for home in homes for kind in ("py", "c", "h", "ld") for path in home.rglob(f"*.{kind}")}
    contents = sorted(path.read_bytes() for path in files)
    return digest(*contents, *(metadata.version(name) for name in ("apache-tvm", "apache-tvm-ffi", "ziglang")))


def digest(*parts: str | bytes) -> str:
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The stored product, or a new one if there is none or it is damaged."""
    path = folder() / "objects" / digest(compiler_digest(), key)
    with contextlib.suppress(OSError):
        check, _, product = path.read_bytes().partition(b"\n")
        if check == digest(product).encode():
            return product
    product = build()
    with contextlib.suppress(OSError, Error):  # A full cache costs time, never the build.
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(digest(product).encode() + b"\n" + product)
    return product
