"""When two results count as the same: for `verify`, for the tuner's check of a candidate, and for benchmarks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_ops.runtime.model import Array

# As parts of the reference's largest element.
_TOLERANCE = 1e-4
_NARROW_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Difference:
    error: float  # The largest one, over the reference's largest finite element. Infinite if that does not apply.
    allowed: float
    remark: str = ""

    @property
    def is_allowed(self) -> bool:
        return self.error <= self.allowed

    def as_json(self) -> dict[str, Any]:
        return {"agrees": self.is_allowed, "error": self.error if math.isfinite(self.error) else None}

    def __str__(self) -> str:
        return f"{'agrees' if self.is_allowed else 'DIFFERS'}, {self.remark or f'error {self.error:.1e}'}"


def difference(ours: Array, theirs: Array, precision: str = "fp32", tolerance: float | None = None) -> Difference:
    """Only floats have a tolerance, and their NaNs and infinities must match."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return Difference(math.inf, 0, f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}")
    if "float" not in ours.dtype.name:
        unequal = int(np.count_nonzero(ours != theirs))
        return Difference(math.inf if unequal else 0, 0, f"{unequal} of {ours.size} elements are unequal")
    if tolerance is None:
        tolerance = _TOLERANCE if ours.itemsize >= 4 and precision == "fp32" else _NARROW_TOLERANCE
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Difference(math.inf, tolerance, "NaN or infinity stands in other places")
    scale = max(np.abs(theirs[finite]).max(initial=0), np.finfo(np.float32).tiny)
    return Difference(float(np.abs(ours[finite] - theirs[finite]).max(initial=0) / scale), tolerance)
