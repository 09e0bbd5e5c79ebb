"""What a model's file declares: all that a session must know of it when its artifacts are in the cache."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Declared:
    """An input or an output. A dimension is a size, a name, or None."""

    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    denotations: list[str]

    def fits(self, shape: tuple[int, ...]) -> bool:
        """As in onnxruntime, what is declared a scalar may have any rank."""
        if not self.shape:
            return True
        return len(shape) == len(self.shape) and all(n == m for n, m in zip(self.shape, shape) if isinstance(n, int))


@dataclass(frozen=True)
class Interface:
    inputs: list[Declared]
    overridable: list[Declared]  # Initializers that are inputs too.
    outputs: list[Declared]
    metadata: dict[str, Any]
    external_files: list[str]

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @staticmethod
    def from_json(text: bytes) -> "Interface":
        fields = json.loads(text)
        for side in ("inputs", "overridable", "outputs"):
            fields[side] = [Declared(**each) for each in fields[side]]
        return Interface(**fields)
