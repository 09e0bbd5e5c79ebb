"""What is fixed in one artifact of a model, beyond what its file fixes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from tvm_ops.codegen import cache
from tvm_ops.errors import file_errors
from tvm_ops.files import StrPath
from tvm_ops.runtime.model import Array


@dataclass(frozen=True)
class Fixed:
    """A named array that is compared by its contents."""

    name: str
    digest: str
    array: Array = field(compare=False, repr=False)

    @staticmethod
    def of(name: str, array: Array) -> "Fixed":
        return Fixed(name, cache.digest(f"{array.dtype}{array.shape}", array.tobytes()), np.array(array))


@dataclass(frozen=True)
class TuningLog:
    """A log as it was when the session began. It is compared by its contents."""

    name: str = field(compare=False, repr=False)
    digest: str
    contents: bytes = field(compare=False, repr=False)

    @staticmethod
    def of(path: StrPath | None) -> "TuningLog | None":
        if not path:
            return None
        with file_errors("read", path):
            contents = Path(path).read_bytes()
        return TuningLog(Path(path).name, cache.digest(contents), contents)


@dataclass(frozen=True)
class Needs:
    """The inputs whose ranks, shapes or values must be known before a variant can be compiled."""

    reason: str
    ranks: list[str] = field(default_factory=list)
    shapes: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Variant:
    """Its `repr` is part of the artifact's key."""

    overridden: tuple[str, ...] = ()  # Initializers that are fed.
    shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()  # A later entry replaces an earlier one.
    values: tuple[Fixed, ...] = ()
    ignores_names: bool = False  # Whether dimensions of one name count as unrelated.
    tuning_log: TuningLog | None = None

    def meeting(self, needs: Needs, feeds: Mapping[str, Array]) -> Self:
        ranks = [(name, (None,) * feeds[name].ndim) for name in needs.ranks]
        shapes = [(name, feeds[name].shape) for name in needs.shapes]
        values = [Fixed.of(name, feeds[name]) for name in needs.values]
        return dataclasses.replace(self, shapes=(*self.shapes, *ranks, *shapes), values=(*self.values, *values))
