"""ONNX's standard backend interface, on `InferenceSession`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tvm_ops.codegen.validate import validate
from tvm_ops.errors import Error
from tvm_ops.onnxruntime import InferenceSession


class Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._overridable = [port.name for port in session.get_overridable_initializers()]
        self._outputs = namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a mapping, a sequence, or the array of a model with one input."""
        if not isinstance(inputs, Mapping):
            values, names = inputs if isinstance(inputs, list | tuple) else [inputs], self._inputs + self._overridable
            if len(values) > len(names):
                raise Error(f"{len(values)} inputs are given, and the model has {names}")
            inputs = dict(zip(names, values))
        outputs: tuple[Any, ...] = self._outputs(*self._session.run(None, inputs))
        return outputs


class TvmOpsBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
        return cls.supports_device(device) and not validate(model)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> Prepared:
        if not cls.supports_device(device):
            raise Error(f"the device is {device!r}, and the backend runs on 'CPU'")
        return Prepared(InferenceSession(model))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Run one node, of the opset `opset_version` or else the newest. The outputs' types are inferred."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) not in (len(names), len(set(names))):
            raise Error(f"{len(inputs)} inputs are given, and the node has {names}")
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(names if len(inputs) == len(names) else dict.fromkeys(names), inputs))
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, options.get("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device).run(feeds)


is_compatible = TvmOpsBackend.is_compatible
prepare = TvmOpsBackend.prepare
run_model = TvmOpsBackend.run_model
run_node = TvmOpsBackend.run_node
supports_device = TvmOpsBackend.supports_device
