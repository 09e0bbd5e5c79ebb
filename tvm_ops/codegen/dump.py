"""Writing each level of the IR for `--dump-ir`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tvm_ops.errors import file_errors


@dataclass(frozen=True)
class Dump:
    folder: Path | None = None

    def __bool__(self) -> bool:
        return self.folder is not None

    def write(self, name: str, text: Callable[[], str]) -> None:
        """`text` is called only if there is a folder to write to."""
        if self.folder is not None:
            with file_errors("write", path := self.folder / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text() + "\n", encoding="utf-8")
