"""The engines that `bench` and `verify` compare with."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tvm_ops.errors import Error
from tvm_ops.runtime.model import Array

Engine = Callable[[Mapping[str, Array]], list[Any]]


def onnxruntime(model: Path | bytes, threads: int, optimize: bool = True) -> Engine:
    session = onnxruntime_session(model, threads, optimize)
    return lambda feeds: list(_blaming_onnxruntime(session.run, None, feeds))


def onnxruntime_session(model: Path | bytes, threads: int, optimize: bool = True) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime as ort
    except ModuleNotFoundError as error:
        raise Error("comparing needs onnxruntime; install it with `pip install onnxruntime`") from error
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _blaming_onnxruntime(ort.InferenceSession, model, options, ["CPUExecutionProvider"])


def _blaming_onnxruntime(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Its exceptions have no common base.
        raise Error(f"onnxruntime cannot run this model: {error}") from error
