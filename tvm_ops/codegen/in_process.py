"""Running one kernel in the compiler's own process, with no artifact around it."""

import ctypes
from collections.abc import Sequence

import numpy as np

from tvm_ops.codegen import toolchain
from tvm_ops.codegen.kernels import Kernel
from tvm_ops.runtime.library import Library


class LoadedKernel:
    def __init__(self, kernel: Kernel) -> None:
        word, address = ctypes.c_int64, ctypes.c_void_p
        self._library = Library(toolchain.link_bare(kernel.object_file))
        self._function = self._library.function(kernel.name, None, address, word, word, address, address)

    def run(self, arguments: Sequence[int], tasks: int, scratch_bytes: int = 0) -> int:
        """Run that many tasks in this thread, without the GIL, and return the status."""
        words, scratch, status = np.array(arguments, np.int64), np.empty(scratch_bytes, np.uint8), ctypes.c_uint8()
        if tasks:
            self._function(words.ctypes.data, 0, tasks, scratch.ctypes.data, ctypes.byref(status))
        return status.value
