"""A model's file or bytes, known by the digest of its contents."""

import hashlib
import os
import stat
import time
from pathlib import Path
from typing import Any

from tvm_ops.codegen import cache
from tvm_ops.errors import Error, compiler_installed, file_errors
from tvm_ops.session.interface import Interface

# A file that changed this recently could change again within its file system's tick, and keep its times.
_SETTLED_NANOSECONDS = 2 * 10**9
_LEAST_REMEMBERED_BYTES = 4 << 20


class Source:
    """`folder` is where the external data of a model in memory is."""

    def __init__(self, model: Any, folder: str = ".") -> None:
        self._bytes: bytes | None = None
        self.path: Path | None = None
        if isinstance(model, str | os.PathLike):
            self.path = Path(model).absolute()
            self._own_digest, self.folder = _file_digest(self.path), self.path.parent
        elif isinstance(model, bytes) or hasattr(model, "SerializeToString"):
            self._bytes = model if isinstance(model, bytes) else model.SerializeToString()
            self._own_digest, self.folder = hashlib.sha256(self._bytes).hexdigest(), Path(folder).absolute()
        else:
            raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
        self.name = str(self.path or "the given model")
        self.interface = Interface.from_json(cache.MODELS.cached(f"interface {self._own_digest}", self._describe))
        self.digest = self._whole_digest()

    def read(self) -> bytes:
        if self._bytes is not None:
            return self._bytes
        assert self.path is not None
        with file_errors("read", self.path):
            contents = self.path.read_bytes()
        self._require(hashlib.sha256(contents).hexdigest() == self._own_digest)
        return contents

    def keep(self) -> None:
        """Hold the contents for a later compile, by when the file may be gone."""
        self._bytes = self.read()

    def require_same_external_data(self) -> None:
        self._require(self._whole_digest() == self.digest)

    def _require(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise Error(f"{self.name} or its external data has changed since the session began; start a new session")

    def _whole_digest(self) -> str:
        return cache.digest(self._own_digest, *(_file_digest(self.folder / n) for n in self.interface.external_files))

    def _describe(self) -> bytes:
        with compiler_installed():
            from tvm_ops.session import build
        return build.describe(self).to_json()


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
