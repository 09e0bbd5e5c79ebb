"""Sparse constants and initializers, which are made dense as the model is loaded."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from tvm_ops.errors import Error


def densified(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if nothing in it is sparse, and else a copy."""
    if not any(map(_holds_sparse, _scopes(model))):
        return model
    dense = onnx.ModelProto()
    dense.CopyFrom(model)
    for scope in _scopes(dense):
        if isinstance(scope, onnx.GraphProto):
            scope.initializer.extend(map(_dense, scope.sparse_initializer))
            scope.ClearField("sparse_initializer")
        for attribute in _sparse_values(scope):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return dense


def _scopes(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        yield (scope := pending.pop())
        pending += [each.g for node in scope.node for each in node.attribute if each.HasField("g")]


def _sparse_values(scope: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.AttributeProto]:
    constants = (node for node in scope.node if node.op_type == "Constant")
    return [each for node in constants for each in node.attribute if each.HasField("sparse_tensor")]


def _holds_sparse(scope: onnx.GraphProto | onnx.FunctionProto) -> bool:
    return bool(_sparse_values(scope) or getattr(scope, "sparse_initializer", ()))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    owner = f"the sparse tensor {sparse.values.name!r}"
    if any(map(onnx.external_data_helper.uses_external_data, (sparse.values, sparse.indices))):
        raise Error(f"{owner} has external data, which is not supported; store it in the model")
    try:
        elements = numpy_helper.to_array(sparse.values)
        dense = np.zeros(tuple(sparse.dims), elements.dtype)
        if elements.size:
            indices = numpy_helper.to_array(sparse.indices)
            dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = elements
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise Error(f"{owner} is not valid: {error}") from error
    return numpy_helper.from_array(dense, sparse.values.name)
