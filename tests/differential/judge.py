"""Whether our results for a case are right."""

import traceback
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

import tvm_ops
from tests import support
from tests.differential import undefined
from tests.differential.draft import Case
from tests.differential.nesting import nested
from tvm_ops.cli import reference, rounding

# It stops as soon as all is explained. Only a fault, or an element behind several ties, takes many.
_MOST_RUNS = 400


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str
    case: Case

    def __str__(self):
        return f"{self.kind}: {self.detail}\n{self.case}"


def all_values(case):
    """onnxruntime's value for each name, or None if it rejects the case."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    names = [name for node in model.graph.node for name in node.output]
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        results = reference.onnxruntime(model.SerializeToString(), 1, optimize=False)(case.feeds)
    except tvm_ops.Error:
        return None
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    return case.feeds | constants | dict(zip(names, results))


def _undefined_names(case, values):
    names = set()
    for node in case.model.graph.node:
        if names.intersection(node.input) or undefined.applies(node, values):
            names.update(node.output)
    return names


def first_fault(cases, target):
    """The cases share a model, which is compiled once."""
    compiled = None
    for case in cases:
        if (values := all_values(case)) is None:
            continue
        ignored = _undefined_names(case, values)
        model, feeds = nested(case)
        try:
            compiled = compiled or support.build(model, target=target)
            results, *guarded = support.guarded_calls(compiled, feeds)
        except tvm_ops.Error as error:
            if ignored:
                continue
            return Fault("refused", str(error), case)
        except Exception:
            return Fault("exception", traceback.format_exc(-3)[:1500], case)
        if not all(_is_same(each[name], results[name]) for each in guarded for name in results):
            return Fault("memory", "the results depend on where buffers lie, or on what they held", case)
        if fault := _compare(case, {name: each for name, each in results.items() if name not in ignored}, values):
            return fault
    return None


def _compare(case, results, values):
    unequal = {name: ours for name, ours in results.items() if not _is_same(ours, values[name])}
    if not unequal:
        return None
    for name, mask in rounding.unexplained(ir.from_proto(case.model), case.feeds, unequal, _MOST_RUNS).items():
        ours, theirs = unequal[name], values[name]
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return Fault("shape", f"{name} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}", case)
        counts = f"{np.count_nonzero(mask)} of {mask.size} elements of {name}"
        return Fault("values", f"{counts} are like {ours[mask][:4]}, not {theirs[mask][:4]}", case)
    return None


def _is_same(ours, theirs):
    return ours.dtype == theirs.dtype and np.array_equal(ours, theirs, equal_nan=True)
