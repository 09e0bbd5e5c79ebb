"""A model's artifacts: found in the cache or compiled into it, and chosen by the feeds."""

import contextlib
import functools
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

from tvm_ops import plugins
from tvm_ops.codegen import cache
from tvm_ops.errors import DamagedArtifact, Error, compiler_installed
from tvm_ops.runtime.context import Loaded
from tvm_ops.runtime.model import Array, Model
from tvm_ops.session.source import Source
from tvm_ops.session.variant import Needs, Variant
from tvm_ops.targets import Cpu, find
from tvm_ops.targets.host import runnable

# Past this many, the feeds are not choosing among a few cases, and each call would be a compile.
MOST_ARTIFACTS = 32

_Read = TypeVar("_Read")


class Artifacts:
    def __init__(self, source: Source, base: Variant, threads: int | None) -> None:
        self._source, self._base, self._threads = source, base, threads
        self._entries: dict[Variant, Model | Needs] = {}
        self._lock = threading.Lock()
        self._scalars = [each.name for each in source.interface.inputs if each.shape == []]
        first = self._entry(base, "")
        # The one artifact that most models need.
        self.plain = first if isinstance(first, Model) else None
        if self.plain is None:
            source.keep()

    def choose(self, feeds: Mapping[str, Array], ignores_names: bool = False) -> Model:
        """The artifact for feeds that fit the interface. It no longer takes the inputs that it has as constants."""
        overridden = tuple(each.name for each in self._source.interface.overridable if each.name in feeds)
        kept = tuple(each for each in self._base.values if each.name not in overridden)
        variant = Variant(overridden, self._base.shapes, kept, ignores_names, self._base.tuning_log)
        # Applications often feed a scalar as an array of one element, and operators that take it must know that size.
        ranks = [name for name in self._scalars if feeds[name].size != 1]
        shapes = [name for name in self._scalars if feeds[name].size == 1 and feeds[name].ndim]
        needs = Needs("its feeds differ from its declared inputs", ranks, shapes)
        while True:
            variant = variant.meeting(needs, feeds)
            if isinstance(entry := self._entries.get(variant) or self._entry(variant, needs.reason), Model):
                return entry
            needs = entry

    def _entry(self, variant: Variant, reason: str) -> Model | Needs:
        with self._lock:
            if variant not in self._entries:
                if sum(isinstance(each, Model) for each in self._entries.values()) >= MOST_ARTIFACTS:
                    raise Error(
                        f"this session has compiled the model {MOST_ARTIFACTS} times, and would again, as {reason}; "
                        "export the model with that fixed, or use a session for each case"
                    )
                found = obtain(self._source, variant, ["host", *runnable()[1:]], Loaded)
                self._entries[variant] = found if isinstance(found, Needs) else Model(found, self._threads)
            return self._entries[variant]


def obtain(
    source: Source, variant: Variant, targets: Sequence[str | Cpu], read: Callable[[BinaryIO, str], _Read]
) -> _Read | Needs:
    """What `read` makes of the artifact of the first target that has a sound one, or of a new one for the first target.

    Where compiling has to wait for feeds, the cache holds that answer, so that finding it out needs no compiler.
    """

    def opened(file: BinaryIO) -> _Read | Needs:
        with file:
            return _needs(file) or read(file, f"the artifact of {source.name}")

    def stored(key: str) -> _Read | Needs | None:
        with contextlib.suppress(DamagedArtifact, OSError):
            if file := cache.MODELS.find(key):
                return opened(file)
        return None

    operators = plugins.digest()
    keys = [cache.digest(source.digest, repr(variant), repr(find(target)), operators) for target in targets]
    for key in keys:
        if found := stored(key):
            return found
    with cache.MODELS.alone(keys[0]):
        write = functools.partial(_compile, source, variant, targets[0])
        return stored(keys[0]) or opened(cache.MODELS.store(keys[0], write))


def _compile(source: Source, variant: Variant, target: str | Cpu, output: Path) -> None:
    with compiler_installed():
        from tvm_ops.session import build
    if needs := build.compile_variant(source, variant, target, output):
        output.write_text(json.dumps(vars(needs)))


def _needs(file: BinaryIO) -> Needs | None:
    """None for an entry that is an artifact, or is damaged."""
    with contextlib.suppress(ValueError, TypeError):
        if file.read(1) == b"{":
            return Needs(**json.loads(b"{" + file.read()))
    return None
