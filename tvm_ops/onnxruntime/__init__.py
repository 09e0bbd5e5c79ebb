"""A drop-in for the `onnxruntime` package, whose sessions run compiled code."""

import sys
import warnings

import tvm_ops
from tvm_ops.onnxruntime import capi
from tvm_ops.onnxruntime.binding import IOBinding, OrtValue
from tvm_ops.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tvm_ops.onnxruntime.session import PROVIDER, InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release of onnxruntime whose interface this follows. Applications compare it with the least that they need.
__version__ = "1.32.0"


def install() -> None:
    """Make each later `import onnxruntime` in this process give this package."""
    if sys.modules.get("onnxruntime", sys.modules[__name__]) is not sys.modules[__name__]:
        warnings.warn("modules that have imported onnxruntime already keep it; call install() earlier", stacklevel=2)
    for name, module in list(sys.modules.items()):
        if name == __name__ or name.startswith(f"{__name__}."):
            sys.modules[name.removeprefix("tvm_ops.")] = module
    sys.modules["onnxruntime.capi._pybind_state"] = capi._pybind_state


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"tvm-ops {tvm_ops.__version__}"


def _nothing_to_set(*_: object, **__: object) -> None:
    """There is no log, no telemetry and no library to preload."""


get_all_providers = get_available_providers
set_default_logger_severity = set_default_logger_verbosity = _nothing_to_set
disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing_to_set
