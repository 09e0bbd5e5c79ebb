"""An ahead-of-time compiler from ONNX models to one shared library.

Importing this package and running an artifact never import TVM. The compiler is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tvm_ops.errors import Error, compiler_installed
from tvm_ops.runtime.model import Model, load

if TYPE_CHECKING:
    from tvm_ops.codegen.pipeline import compile
    from tvm_ops.codegen.single import Kernel, kernel, validate_kernel
    from tvm_ops.codegen.validate import validate
    from tvm_ops.expr.tensor_info import Quantization, TensorInfo
    from tvm_ops.onnxruntime import InferenceSession
    from tvm_ops.operators import c_operator, operator
    from tvm_ops.plugins import load_plugin
    from tvm_ops.tuning import tune

__version__ = "0.1.0"
__all__ = [
    "Error",
    "InferenceSession",
    "Kernel",
    "Model",
    "Quantization",
    "TensorInfo",
    "c_operator",
    "compile",
    "kernel",
    "load",
    "load_plugin",
    "operator",
    "tune",
    "validate",
    "validate_kernel",
]

_HOMES = {
    **dict.fromkeys(("Kernel", "kernel", "validate_kernel"), "tvm_ops.codegen.single"),
    **dict.fromkeys(("Quantization", "TensorInfo"), "tvm_ops.expr.tensor_info"),
    "InferenceSession": "tvm_ops.onnxruntime",
    "c_operator": "tvm_ops.operators",
    "compile": "tvm_ops.codegen.pipeline",
    "load_plugin": "tvm_ops.plugins",
    "operator": "tvm_ops.operators",
    "tune": "tvm_ops.tuning",
    "validate": "tvm_ops.codegen.validate",
}
_MODULES = ("backend", "onnxruntime", "operators")


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_MODULES):
        raise AttributeError(f"module 'tvm_ops' has no attribute {name!r}")
    with compiler_installed():
        if name in _MODULES:
            return importlib.import_module(f"{__name__}.{name}")
        return getattr(importlib.import_module(_HOMES[name]), name)
