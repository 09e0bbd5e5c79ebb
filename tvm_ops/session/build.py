"""Compiling one variant of a model."""

from pathlib import Path

import onnx

from tvm_ops.codegen import pipeline, toolchain
from tvm_ops.errors import Error
from tvm_ops.graph import load, support
from tvm_ops.graph.calls import NeedsConstant, NeedsShape
from tvm_ops.session.describe import declared
from tvm_ops.session.source import Source
from tvm_ops.session.variant import Needs, Variant
from tvm_ops.targets import Cpu


def compile_variant(source: Source, variant: Variant, target: str | Cpu, output: Path) -> Needs | None:
    """Write the artifact, or say what more the variant must fix."""
    try:
        return _compile(source, variant, target, output)
    finally:
        source.require_unchanged()


def _compile(source: Source, variant: Variant, target: str | Cpu, output: Path) -> Needs | None:
    proto = load.read_proto(source.contents, source.name, keep_weights=False)
    _specialize(proto.graph, variant)
    model = proto if source.folder is None else load.InFolder(proto, source.folder, source.path)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [declared(each) for each in proto.graph.input if each.name not in weights]
    if rankless := [each.name for each in inputs if each.dtype and each.shape is None]:
        support.require_supported(load.load(model))
        return Needs(f"the inputs {rankless} have no declared rank", ranks=rankless)
    try:
        log = variant.tuning_log
        with toolchain.workshop({log.name: log.contents} if log else {}) as folder:
            pipeline.compile(model, output, target, tuning_log=folder / log.name if log else None)
    except NeedsShape as error:
        return Needs(f"the sizes of the inputs {error.inputs} matter: {error}", shapes=error.inputs)
    except NeedsConstant as error:
        if error.inputs:
            return Needs(f"the values of the inputs {error.inputs} matter: {error}", values=[*map(str, error.inputs)])
        if sized := [each.name for each in inputs if not all(isinstance(size, int) for size in each.shape or ())]:
            return Needs(f"the sizes of the inputs {sized} matter: {error}", shapes=sized)
        raise
    return None


def _specialize(graph: onnx.GraphProto, variant: Variant) -> None:
    known = {each.name for each in (*graph.input, *graph.initializer)}
    if unknown := [fixed.name for fixed in variant.values if fixed.name not in known]:
        raise Error(f"the model has no initializer named {unknown[0]!r}")
    values = {fixed.name: fixed.array for fixed in variant.values}
    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in values or name in variant.overridden:
            del graph.initializer[index]
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in values.items())
    shapes = dict(variant.shapes)
    for value in (each for each in graph.input if each.name in shapes):
        shape, written = shapes[value.name], declared(value).shape or []
        names = written if len(written) == len(shape) else shape
        sizes = [name if size is None else size for name, size in zip(names, shape)]
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))
    for value in graph.input if variant.ignores_names else ():
        for size in value.type.tensor_type.shape.dim:
            size.ClearField("dim_param")
