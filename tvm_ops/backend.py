"""ONNX's standard backend interface."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep

import tvm_ops
from tvm_ops.graph.calls import NeedsConstant


class Prepared(BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model

    def run(self, inputs: Sequence[Any], **_: Any) -> tuple[Any, ...]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        weights = {tensor.name for tensor in model.graph.initializer}
        feeds = dict(zip((each.name for each in model.graph.input if each.name not in weights), inputs))
        with tempfile.TemporaryDirectory() as folder:
            while True:
                try:
                    loaded = tvm_ops.load(tvm_ops.compile(model, Path(folder, "model.so")))
                    break
                except NeedsConstant as error:
                    if not error.inputs:
                        raise
                    for name in error.inputs:
                        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
        results = loaded(feeds)
        return tuple(results[port.name] for port in loaded.outputs)


class TvmOpsBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> Prepared:
        return Prepared(model)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"


prepare = TvmOpsBackend.prepare
run_model = TvmOpsBackend.run_model
supports_device = TvmOpsBackend.supports_device
