"""Where applications look for onnxruntime's exceptions."""

from tvm_ops.onnxruntime.capi import onnxruntime_pybind11_state as _pybind_state

__all__ = ["_pybind_state"]
