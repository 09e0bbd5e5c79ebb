"""The engines that `bench` and `verify` compare with."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from tvm_ops.errors import Error
from tvm_ops.runtime.model import Array

Engine = Callable[[Mapping[str, Array]], list[Any]]
Source = Path | bytes | ir.Model


def onnxruntime(model: Source, threads: int, optimize: bool = True) -> Engine:
    session = onnxruntime_session(model, threads, optimize)
    return lambda feeds: list(_blaming_onnxruntime(session.run, None, feeds))


def types(model: ir.Model) -> dict[str, str]:
    """The type of each node's results, such as `tensor(float)`. ONNX's own inference stops at other domains."""
    graph, outputs = model.graph, list(model.graph.outputs)
    graph.outputs[:] = [value for node in graph for value in node.outputs if value.name]
    try:
        session = onnxruntime_session(model, 1, optimize=False)
    finally:
        graph.outputs[:] = outputs
    return {port.name: port.type for port in (*session.get_inputs(), *session.get_outputs())}


def onnxruntime_session(model: Source, threads: int, optimize: bool = True) -> Any:
    if isinstance(model, ir.Model):
        with tempfile.TemporaryDirectory() as folder:
            return onnxruntime_session(save(model, Path(folder)), threads, optimize)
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


def save(model: ir.Model, folder: Path) -> Path:
    ir.save(model, path := folder / "model.onnx", external_data="model.data", size_threshold_bytes=1 << 16)
    return path


def _blaming_onnxruntime(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Its exceptions have no common base.
        raise Error(f"onnxruntime cannot run this model: {error}") from error
