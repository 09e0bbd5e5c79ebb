"""Loading native code from memory, so that nothing done to its file later can reach it."""

import _ctypes
import ctypes
import itertools
import os
import weakref
from typing import Any

from tvm_ops.errors import Error, file_errors

_loads = itertools.count()


class Library:
    """A shared library that is unloaded with this object."""

    def __init__(self, code: bytes) -> None:
        with file_errors("load", "the library"), os.fdopen(os.memfd_create("tvm-ops"), "wb") as file:
            file.write(code)
            file.flush()
            # The loader would take a path that it has seen for the same library, and descriptors are reused.
            unique = f"{next(_loads):b}".replace("1", "./").replace("0", "/")
            try:
                self._library = ctypes.CDLL(f"/proc/self/fd/{unique}{file.fileno()}")
            except OSError as error:
                raise Error(f"cannot load the library: {error}") from error
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        """A call of it releases the GIL. It is valid only while this object lives."""
        return ctypes.CFUNCTYPE(result, *parameters)((name, self._library))
