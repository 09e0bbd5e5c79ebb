"""Memory for large results, which is used again once the caller has let go of every view of it.

Fresh memory comes from the kernel as pages that must each be faulted in and cleared. For a result that is merely
copied together, such as a cache of keys, that takes longer than the model.
"""

import weakref
from typing import Any

import numpy as np
import numpy.typing as npt

# The allocator keeps smaller blocks by itself.
LEAST_RECYCLED_BYTES = 128 << 10
# In a loop, one call's result is still alive while the next is computed.
_BLOCKS = 2
_CACHE_LINE = 64


class Recycler:
    """Serves one output of one context."""

    def __init__(self) -> None:
        self._blocks: list[tuple[npt.NDArray[np.uint8], weakref.ref[Any]]] = []

    def take(self, nbytes: int) -> npt.NDArray[np.uint8]:
        for position, (block, lent) in enumerate(self._blocks):
            if lent() is None and nbytes <= block.size <= 2 * nbytes:
                del self._blocks[position]
                break
        else:
            # With room to spare for a result that grows from call to call. Pages that stay untouched cost nothing.
            block = np.empty(nbytes + nbytes // 8 + _CACHE_LINE, np.uint8)
            block = block[-block.ctypes.data % _CACHE_LINE :]
        # NumPy makes any view of a view refer to the last array on the way to the memory. Past a memoryview that is
        # this one, so it lives exactly as long as some view does.
        result = np.frombuffer(block.data, np.uint8, nbytes)
        self._blocks = [*self._blocks, (block, weakref.ref(result))][-_BLOCKS:]
        return result
