"""Build products kept between runs, each under a digest of all that went into it. No path is part of a digest."""

import atexit
import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

from tvm_ops import schedules, targets, tuning_logs
from tvm_ops.errors import Error, file_errors
from tvm_ops.files import replacing

DEFAULT_LIMIT = 8 << 30

_PACKAGE = Path(__file__).parent.parent
_TOOLCHAIN = ("apache-tvm", "apache-tvm-ffi", "onnx", "onnx-ir", "ziglang")
_LONGEST_BUILD_SECONDS = 24 * 3600


def chosen_folder() -> Path | None:
    """`$TVM_OPS_CACHE`, or the user's cache folder if there is a home."""
    if given := os.environ.get("TVM_OPS_CACHE"):
        return Path(given).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  Path's raises with no HOME.
    return Path(base, "tvm-ops") if Path(base).is_absolute() else None


def folder() -> Path:
    """The chosen folder. Where that can't be written, one that ends with the process."""
    with contextlib.suppress(OSError):
        if chosen := chosen_folder():
            chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(chosen, os.W_OK):
                return chosen
    return _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    with file_errors("make", "a temporary folder for the cache"):
        path, owner = tempfile.mkdtemp(prefix="tvm-ops-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(path, ignore_errors=True) if os.getpid() == owner else None)
    return Path(path)


def limit() -> int:
    """The most bytes that the shelves hold. The setting is a file in the cache, so that it moves with it."""
    try:
        return int((folder() / "limit").read_text())
    except (OSError, ValueError):
        return DEFAULT_LIMIT


def set_limit(size: int) -> None:
    with replacing(folder() / "limit") as draft:
        draft.write_text(f"{size}\n")
    for shelf in SHELVES:
        shelf.trim()


@functools.cache
def compiler_digest() -> str:
    """Changes with any file of this package, and with the toolchain."""
    homes = {_PACKAGE, *(Path(package.__path__[0]).resolve() for package in (schedules, targets, tuning_logs))}
    walks = (step for home in homes for step in os.walk(home) if not step[0].endswith("__pycache__"))
    files = {Path(parent, name) for parent, _, names in walks for name in names}
    return digest(*sorted(path.read_bytes() for path in files), *map(metadata.version, _TOOLCHAIN))


def digest(*parts: str | bytes) -> str:
    encoded = (part.encode(errors="backslashreplace") if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in encoded)).hexdigest()[:32]


class Shelf:
    """A folder of products that keeps to its share of the limit, by dropping those that were used longest ago."""

    def __init__(self, name: str, share: float) -> None:
        self.name, self._share = name, share
        self._room: dict[Path, float] = {}  # What this process may add to a folder before it looks at its size again.

    def find(self, key: str) -> BinaryIO | None:
        """The product, opened: another process may drop it at any time. A read-only cache is searched too."""
        for home in filter(None, (folder(), chosen_folder())):
            with contextlib.suppress(OSError):
                file = self._path(key, home).open("rb")
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())
                return file
        return None

    def store(self, key: str, write: Callable[[Path], object]) -> BinaryIO:
        path = self._path(key, folder())
        with file_errors("write", path.parent):
            path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            write(draft)
            file = draft.open("rb")
        self._room[path.parent] = self._room.get(path.parent, 0) - os.fstat(file.fileno()).st_size
        if self._room[path.parent] < 0:
            self.trim()
        return file

    def cached(self, key: str, build: Callable[[], bytes]) -> bytes:
        """The stored product, or a new one if there is none or it is damaged."""
        if (product := self._read(key)) is not None:
            return product
        product = build()
        with contextlib.suppress(Error):  # A full cache costs time, never the build.
            self.store(key, lambda draft: draft.write_bytes(digest(product).encode() + b"\n" + product)).close()
        return product

    def cached_alone(self, key: str, build: Callable[[], bytes]) -> bytes:
        """Like `cached`, for a product that is worth waiting for if another process is building it."""
        if (product := self._read(key)) is not None:
            return product
        with self.alone(key):
            return self.cached(key, build)

    def _read(self, key: str) -> bytes | None:
        if file := self.find(key):
            with contextlib.suppress(OSError), file:
                check, _, product = file.read().partition(b"\n")
                if check == digest(product).encode():
                    return product
        return None

    @contextlib.contextmanager
    def alone(self, key: str) -> Iterator[None]:
        """Wait for whoever else is building this product. The system releases the lock of a process that dies."""
        path = folder() / f"{self._path(key, folder()).name}.lock"
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # On a file system without locks, each builds its own.
                lock = stack.enter_context(path.open("wb"))
                fcntl.flock(lock, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # Closing would leave it held by a forked child.
                stack.callback(path.unlink, missing_ok=True)
            yield

    def contents(self, home: Path) -> list[tuple[float, int, Path]]:
        """When each product was last used, its size and its path. Drafts count once their builder must have died."""
        found = []
        for path in (home / self.name).glob("*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                if not path.name.startswith(".") or status.st_mtime < time.time() - _LONGEST_BUILD_SECONDS:
                    found.append((status.st_mtime, status.st_size, path))
        return sorted(found)

    def trim(self) -> None:
        """The newest product stays whatever its size, or a large model would be compiled by every process."""
        contents, allowed = self.contents(folder()), self._share * limit()
        total = sum(size for _, size, _ in contents)
        for _, size, path in contents[:-1]:
            if total <= allowed:
                break
            with contextlib.suppress(OSError):
                path.unlink()
            total -= size
        # Listing the folder after every product would take longer than building one, so it may overshoot a little.
        self._room[folder() / self.name] = allowed / 64

    def clear(self) -> None:
        for _, _, path in self.contents(folder()):
            with file_errors("remove", path):
                path.unlink(missing_ok=True)

    def _path(self, key: str, home: Path) -> Path:
        return home / self.name / digest(compiler_digest(), key)


OBJECTS = Shelf("objects", 1 / 32)  # Kernels, and other small products.
MODELS = Shelf("models", 31 / 32)  # The artifacts of sessions.
SHELVES = (OBJECTS, MODELS)

cached = OBJECTS.cached
