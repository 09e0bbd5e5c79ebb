"""A model's file or bytes, known by the digest of its contents."""

import hashlib
import os
import stat
import time
from pathlib import Path
from typing import Any

from tvm_ops.codegen import cache
from tvm_ops.errors import Error, compiler_installed, file_errors
from tvm_ops.files import StrPath
from tvm_ops.session.interface import Interface

# A file that changed this recently could change again within its file system's tick, and keep its times.
_SETTLED_NANOSECONDS = 2 * 10**9
_LEAST_REMEMBERED_BYTES = 4 << 20


class Source:
    """`folder` is where the external data of a model in memory is."""

    def __init__(self, model: Any, folder: StrPath | None = None) -> None:
        self.path = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
        self.folder = self.path.parent if self.path else None if folder is None else Path(folder).absolute()
        self.name = str(self.path or "the given model")
        if not (self.path or isinstance(model, bytes) or hasattr(model, "SerializeToString")):
            raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        self.contents: Path | bytes = self.path or (model if isinstance(model, bytes) else _serialized(model))
        self._own_digest = _digest(self.contents)
        self.interface = Interface.from_json(cache.MODELS.cached_alone(f"interface {self._own_digest}", self._describe))
        self.digest = cache.digest(self._own_digest, *self._external_digests())

    def read(self) -> bytes:
        with file_errors("read", self.name):
            return self.contents if isinstance(self.contents, bytes) else self.contents.read_bytes()

    def keep(self) -> None:
        """Hold the contents for a later compile, by when the file may be gone."""
        self.contents = self.read()

    def require_unchanged(self) -> None:
        """What was built from other contents must not be stored under this digest."""
        self._require(cache.digest(_digest(self.contents), *self._external_digests()) == self.digest)

    def _require(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise Error(f"{self.name} or its external data has changed since the session began; start a new session")

    def _external_digests(self) -> list[str]:
        """With no folder, compiling will say what is wrong."""
        return [_digest(self.folder / name) for name in self.interface.external_files] if self.folder else []

    def _describe(self) -> bytes:
        with compiler_installed():
            from tvm_ops.session.describe import describe
        interface = describe(self.contents, self.name)
        self._require(_digest(self.contents) == self._own_digest)
        return interface.to_json()


def _serialized(proto: Any) -> bytes:
    from google.protobuf.message import EncodeError  # type: ignore[import-untyped]

    try:
        return bytes(proto.SerializeToString())
    except EncodeError as error:
        raise Error(
            "the ModelProto is too large to serialize; save it with external data, and give its path"
        ) from error


def _digest(contents: Path | bytes) -> str:
    return hashlib.sha256(contents).hexdigest() if isinstance(contents, bytes) else _file_digest(contents)


def _file_digest(path: Path) -> str:
    """Hashing takes longer than loading, so a large file's digest is kept for as long as the file is untouched."""

    def hashed() -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()

    with file_errors("read", path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        if status.st_size < _LEAST_REMEMBERED_BYTES or status.st_ctime_ns > time.time_ns() - _SETTLED_NANOSECONDS:
            return hashed().decode()
        identity = (path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return cache.cached(f"digest of {identity}", hashed).decode()
