"""An ahead-of-time compiler from ONNX models to one shared library.

Importing this package and running an artifact never import TVM. The compiler is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tvm_ops.errors import Error, compiler_installed
from tvm_ops.runtime.model import Model, load

if TYPE_CHECKING:
    from tvm_ops.codegen.pipeline import compile

__version__ = "0.1.0"
__all__ = ["Error", "Model", "compile", "load"]

_HOMES = {"compile": "tvm_ops.codegen.pipeline"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tvm_ops' has no attribute {name!r}")
    with compiler_installed():
        return getattr(importlib.import_module(_HOMES[name]), name)
