"""Tensors whose elements are in files. They are checked at once, and mapped only while they are being used."""

import os
import stat
from pathlib import Path

import onnx_ir as ir

from tvm_ops.errors import Error, file_errors
from tvm_ops.graph import outline

# Smaller tensors may be kept for the whole build, and each mapping holds a file descriptor.
_LEAST_MAPPED_BYTES = 1 << 20


def attach(main: ir.Graph, folder: Path | None, model: Path | None) -> None:
    """Let the external tensors be read from `folder`. `model` is the model's own file, if it has one."""
    for graph in (main, *main.subgraphs()):
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = _on_demand(value.const_value, f"the constant {value.name!r}", folder, model)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    owner = f"the attribute {name!r} of node {node.name!r} ({node.op_type})"
                    node.attributes[name] = ir.AttrTensor(name, _on_demand(attribute.value, owner, folder, model))


def _locate(location: str, folder: Path, model: Path | None) -> Path:
    """The file that a model names. A model must not be able to put the user's other files into its artifact."""
    if location == outline.OWN_FILE and model is not None:
        return model.absolute()
    if "\0" in location:
        raise Error(f"the location {location!r} of the model's external data is not a file's name")
    path = Path(os.path.realpath(folder / location))
    # A download cache, such as Hugging Face's, links the model and its data to files that share another folder.
    homes = [Path(os.path.realpath(folder)), *([Path(os.path.realpath(model)).parent] if model else [])]
    if Path(location).is_absolute() or not any(map(path.is_relative_to, homes)):
        raise Error(
            f"the external data {location!r} is outside the model's folder {folder}, or is named by an absolute path; "
            "copy the file there, and save the model with its relative path"
        )
    return path


def _on_demand(tensor: ir.ExternalTensor, owner: str, folder: Path | None, model: Path | None) -> ir.TensorProtocol:
    location, offset = os.fspath(tensor.location), tensor.offset or 0
    if folder is None:
        raise Error(f"{owner} is in the external file {location!r}; give the model by its path, so that it is found")
    if tensor.dtype in (ir.DataType.UNDEFINED, ir.DataType.STRING) or any(size < 0 for size in tensor.shape.numpy()):
        raise Error(f"{owner} is external data of the type {tensor.dtype} and the shape {tensor.shape}: not supported")
    if offset < 0 or (tensor.length or tensor.nbytes) != tensor.nbytes:
        raise Error(
            f"{owner} needs {tensor.nbytes} bytes, and is given {tensor.length} from byte {offset} of {location!r}; "
            "the model is damaged"
        )
    path, action = _locate(location, folder, model), f"read {owner} from"

    def identify() -> tuple[int, int, int]:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        return status.st_size, status.st_ino, status.st_mtime_ns

    try:
        original = identify()
    except OSError as error:
        raise Error(
            f"cannot {action} {path}: {error.strerror or error}; put the model's data files beside it"
        ) from error
    if original[0] < offset + tensor.nbytes:
        raise Error(
            f"{path} is cut short: it has {original[0]} bytes, and {owner} ends at {offset + tensor.nbytes}; "
            "download or export it again"
        )

    def read() -> ir.TensorProtocol:
        with file_errors(action, path):
            if identify() != original:
                raise OSError("it changed while the model was being compiled")
            # A tensor of its own, whose mapping ends with the array.
            mapped = ir.ExternalTensor(path, offset, None, tensor.dtype, shape=tensor.shape, name=owner).numpy()
        return ir.Tensor(mapped if tensor.nbytes >= _LEAST_MAPPED_BYTES else mapped.copy(), tensor.dtype)

    return ir.LazyTensor(read, tensor.dtype, tensor.shape, cache=False, name=tensor.name)
