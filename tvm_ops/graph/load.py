"""Reading an ONNX model into the graph IR, and giving its inputs their shapes."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tvm_ops.errors import Error, NotAModel, file_errors
from tvm_ops.expr import dims, dtypes
from tvm_ops.expr.dims import Dim
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.files import StrPath
from tvm_ops.graph import external_data, inlining, limits, messages, outline, sparse, values
from tvm_ops.ops.build import require_addressable


@dataclass(frozen=True)
class InFolder:
    """A model in memory, and the folder that its external data is in."""

    proto: onnx.ModelProto
    folder: Path
    file: Path | None = None  # The one that it was read from.


ModelSource: TypeAlias = StrPath | bytes | onnx.ModelProto | InFolder


def read_proto(source: ModelSource, name: str = "the given bytes", *, keep_weights: bool = True) -> onnx.ModelProto:
    """The model without its external data. Without `keep_weights`, a file's own large tensors count as that too."""
    if isinstance(source, InFolder):
        proto, name = source.proto, str(source.file or "the ModelProto")
    elif isinstance(source, onnx.ModelProto):
        proto, name = source, "the ModelProto"
    elif isinstance(source, bytes | str | os.PathLike):
        name = name if isinstance(source, bytes) else os.fspath(source)
        try:
            with file_errors("read", name):
                if isinstance(source, bytes):
                    proto = onnx.load_model_from_string(source)
                elif keep_weights or not Path(source).is_file():
                    proto = onnx.load_model_from_string(Path(source).read_bytes())
                else:
                    proto = outline.read(Path(source))
        except DecodeError as error:
            raise NotAModel(f"{name} is not an ONNX model, or is cut short or damaged") from error
    else:
        raise Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not proto.graph.output or not proto.opset_import:
        raise NotAModel(f"{name} is not an ONNX model: it has no graph with outputs, or names no opset")
    return messages.with_valid_text(proto)


def load(source: ModelSource) -> ir.Model:
    """A model whose functions are inlined, whose nodes are in order and know their opsets."""
    proto = read_proto(source, keep_weights=False)
    limits.require_within(proto)
    try:
        with _without_warnings():
            model = ir.from_proto(sparse.densified(proto))
        inlining.Inliner()(model)
        model.graph.sort()
    except (RuntimeError, ValueError, ir.passes.PreconditionError) as error:
        raise Error(f"the model is not a valid graph: {_root_cause(error)}") from error
    if isinstance(source, str | os.PathLike):
        external_data.attach(model.graph, Path(source).absolute().parent, Path(source))
    elif isinstance(source, InFolder):
        external_data.attach(model.graph, source.folder, source.file)
    else:
        external_data.attach(model.graph, None, None)
    opsets = {"" if domain == "ai.onnx" else domain: version for domain, version in model.opset_imports.items()}
    for node in model.graph.all_nodes():
        node.domain = "" if node.domain == "ai.onnx" else node.domain
        node.version = opsets.get(node.domain, 1)
    model.graph.meta["is_main"] = True
    # Old files list their weights as inputs too.
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    return model


@contextmanager
def _without_warnings() -> Iterator[None]:
    """onnx-ir logs a paragraph for each value that nothing computes. Inference refuses those that matter."""

    def refuse(_: logging.LogRecord) -> bool:
        return False

    ir.serde.logger.addFilter(refuse)
    try:
        yield
    finally:
        ir.serde.logger.removeFilter(refuse)


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error


def element_type(dtype: ir.DataType | None, owner: str) -> str:
    if dtype is None or dtype == ir.DataType.UNDEFINED:
        raise Error(f"{owner} has no element type")
    if str(dtype.numpy()) not in dtypes.SUPPORTED:
        raise Error(f"{owner} has the element type {dtype.name.lower()}, which is not supported")
    return str(dtype.numpy())


def bind_tensor(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    """Make a value the constant `tensor`. Its elements are read when they are needed, and not kept."""
    owner = f"the constant {value.name!r}"
    values.set_constant(value, tensor_info(tensor, owner), lambda: elements(tensor, owner))


def tensor_info(tensor: ir.TensorProtocol, owner: str) -> TensorInfo:
    shape = tuple(tensor.shape.numpy())
    if any(size < 0 for size in shape):
        raise Error(f"{owner} has a negative size in its shape {tensor.shape}; the file is damaged")
    return _within_limits(shape, element_type(tensor.dtype, owner), owner)


def elements(tensor: ir.TensorProtocol, owner: str) -> values.Array:
    try:
        return np.asarray(tensor.numpy())
    # onnx-ir asserts that the elements are in the field of their type.
    except (OSError, ValueError, AssertionError) as error:
        raise Error(f"cannot read {owner}: {error}") from error


def _within_limits(shape: tuple[Dim, ...], dtype: str, owner: str) -> TensorInfo:
    limits.require_rank(len(shape), owner)
    require_addressable(shape, owner)
    return TensorInfo(shape, dtype)


def bind_inputs(graph: ir.Graph, shapes: Mapping[str, Sequence[int]], sizes: Mapping[str, int]) -> None:
    """Fix the inputs that `shapes` names and the dimensions that `sizes` names. Each other one is a symbol."""
    _require_known(shapes, [value.name for value in graph.inputs], "input")
    declared = [dim.value for value in graph.inputs for dim in value.shape or () if isinstance(dim, ir.SymbolicDim)]
    _require_known(sizes, declared, "open dimension")
    for value in graph.inputs:
        if fault := input_fault(value, shapes):
            raise Error(fault)
        shape = _given_shape(value, shapes[str(value.name)]) if value.name in shapes else _declared_shape(value, sizes)
        owner = f"the input {value.name!r}"
        values.set_info(value, _within_limits(shape, element_type(value.dtype, owner), owner))


def input_fault(value: ir.Value, shapes: Mapping[str, Sequence[int]]) -> str | None:
    """Why an input cannot be given a type and a shape."""
    if not isinstance(value.type, ir.TensorType):
        return f"the input {value.name!r} is not a tensor; sequences and optionals are not supported there"
    if value.shape is None and value.name not in shapes:
        return f"the input {value.name!r} has no rank in the file; give its shape with --shape or shapes="
    try:
        element_type(value.dtype, f"the input {value.name!r}")
    except Error as error:
        return str(error)
    return None


def _require_known(given: Mapping[str, object], known: Sequence[str | None], what: str) -> None:
    for name in given:
        if name not in known:
            choices = ", ".join(repr(each) for each in dict.fromkeys(known) if each) or "none"
            raise Error(f"the model has no {what} named {name!r}; it has {choices}")


def _size(size: object, owner: str) -> int:
    if not isinstance(size, Integral) or int(size) < 0:
        raise Error(f"the size {size!r} given for {owner} is not a whole number of 0 or more")
    return int(size)


def _given_shape(value: ir.Value, given: Sequence[int]) -> tuple[int, ...]:
    shape = tuple(_size(size, f"the input {value.name!r}") for size in given)
    if value.shape is not None:
        fixed = [(dim, size) for dim, size in zip(value.shape, shape) if isinstance(dim, int) and dim >= 0]
        if len(value.shape) != len(shape) or any(dim != size for dim, size in fixed):
            raise Error(f"the shape {list(shape)} does not fit the input {value.name!r}, whose shape is {value.shape}")
    return shape


def _declared_shape(value: ir.Value, sizes: Mapping[str, int]) -> tuple[Dim, ...]:
    assert value.shape is not None

    def size_of(axis: int, dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int) and dim >= 0:
            return dim
        name = "" if isinstance(dim, int) else dim.value or ""
        if name in sizes:
            return _size(sizes[name], f"the dimension {name!r}")
        # Each dimension is a symbol of its own, as files put one name on unequal ones. "?" and "-1" are no names.
        return dims.size_symbol(name if name[:1].isalpha() else f"{value.name}.shape[{axis}]")

    return tuple(size_of(axis, dim) for axis, dim in enumerate(value.shape))
