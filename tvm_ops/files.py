"""Writing files so that a reader, or a crash, never sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tvm_ops.errors import Error, file_errors

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a path beside `path`, and move what was written there over `path` if the block succeeds."""
    destination = Path(os.path.realpath(path))
    draft = destination.with_name(f".{os.urandom(8).hex()}{destination.suffix}")
    with file_errors("write", path):
        try:
            if destination.exists() and not destination.is_file():
                raise OSError("it is not a regular file")
            draft.touch()  # Fail before the work, but leave nothing behind if the process is killed during it.
            draft.unlink()
            yield draft
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)


def require_apart(output: StrPath, model: StrPath) -> None:
    """Writing the output must not replace the model."""
    if Path(output).exists() and Path(model).exists() and Path(output).samefile(model):
        raise Error(f"the output {output} is the model itself; choose another path")
