"""One operator as a compiled kernel, without an ONNX file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tvm_ops import targets
from tvm_ops.codegen import pipeline, validate
from tvm_ops.errors import Error
from tvm_ops.expr.tensor_info import TensorInfo
from tvm_ops.files import StrPath, replacing
from tvm_ops.graph.single import SingleOperator
from tvm_ops.graph.support import Refusal
from tvm_ops.runtime.model import Model, load
from tvm_ops.temporary import temporary_folder

Outputs: TypeAlias = TensorInfo | Sequence[TensorInfo | None] | None


class Kernel:
    """Call it with an array for each input that is a `TensorInfo`. It returns an array, or a tuple of several."""

    def __init__(self, artifact: bytes, threads: int | None) -> None:
        self._artifact, self._threads = artifact, threads
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        """It is loaded on first use, so that a kernel for another machine can still be saved."""
        if self._model is None:
            with temporary_folder() as folder:
                self._model = load(self.save(Path(folder, "kernel.so")), self._threads)
        return self._model

    def __call__(self, *arrays: Any) -> Any:
        model = self.model
        if len(arrays) != len(model.inputs):
            raise Error(f"the kernel takes {len(model.inputs)} arrays, and was given {len(arrays)}")
        first, *others = model({port.name: array for port, array in zip(model.inputs, arrays)}).values()
        return (first, *others) if others else first

    def save(self, path: StrPath) -> Path:
        """Write an artifact for `tvm_ops.load`, with the inputs `input_0`, ... and the outputs `output_0`, ..."""
        with replacing(path) as draft:
            draft.write_bytes(self._artifact)
        return Path(path)


def kernel(
    operator: str,
    /,
    *inputs: Any,
    output: Outputs = None,
    target: str | targets.Cpu = "host",
    threads: int | None = None,
    **attributes: Any,
) -> Kernel:
    """Compile one operator of the newest opset.

    Args:
        operator: Its name, with its domain unless that is the default one.
        inputs: A `TensorInfo` for each array that calls will pass, an array or numbers for a constant, and None
            for an optional input that is left out. Those at the end may be given by name, as `axes=[1]`.
        output: The result's padding and quantization. For several results, a sequence, with None for a plain one.
        target: The name of a target, or `host` for the best one that this machine runs.
        threads: The most that one call uses.
    """
    single = SingleOperator(operator, inputs, _listed(output), attributes)
    if refusals := _refusals(single, _listed(output), target):
        raise Error("\n".join(map(str, refusals)))
    with temporary_folder() as folder:
        return Kernel(pipeline.compile(single.model(), Path(folder, "kernel.so"), target).read_bytes(), threads)


def validate_kernel(
    operator: str,
    /,
    *inputs: Any,
    output: Outputs = None,
    target: str | targets.Cpu = "host",
    threads: int | None = None,
    **attributes: Any,
) -> list[Refusal]:
    """Why `kernel` would refuse the same arguments. The list is empty if it would not. Nothing is built."""
    try:
        return _refusals(SingleOperator(operator, inputs, _listed(output), attributes), _listed(output), target)
    except Error as error:
        return [Refusal("kernel", operator, str(error))]


def _listed(output: Outputs) -> Sequence[TensorInfo | None]:
    return output if isinstance(output, Sequence) and output else [output]  # type: ignore[list-item]


def _refusals(single: SingleOperator, wanted: Sequence[TensorInfo | None], target: str | targets.Cpu) -> list[Refusal]:
    refusals, results = validate.examine(single.model(padded=False), target)
    for result, info in zip(results, wanted):
        if result is not None and info is not None and not _agree(result, info):
            refusals.append(Refusal(None, None, f"the operator gives {result}, and the output is {info}"))
    return refusals


def _agree(result: TensorInfo, info: TensorInfo) -> bool:
    """An open size of the output stands for whatever comes out."""
    sizes = zip(result.shape, info.shape)
    fits = all(not isinstance(wanted, int) or (isinstance(size, int) and size == wanted) for size, wanted in sizes)
    return fits and (result.rank, result.dtype) == (info.rank, info.dtype)
