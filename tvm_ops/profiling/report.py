"""A profile as plain data: the measured times, joined with what the program says of each launch."""

import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from tvm_ops.codegen import program as steps
from tvm_ops.codegen.program import Launch, Origin, Place, Program, Temporary, Weights
from tvm_ops.expr import dims
from tvm_ops.expr.dims import Dim
from tvm_ops.profiling import roofline
from tvm_ops.profiling.roofline import Roofline
from tvm_ops.profiling.sources import Sources
from tvm_ops.profiling.work import Work, work_of
from tvm_ops.runtime.model import Array, Model
from tvm_ops.targets import Cpu, Gpu

Report: TypeAlias = dict[str, Any]
Size: TypeAlias = Callable[[Dim], int | None]  # None for what depends on data.

_FEWEST_RUNS = 3
_CACHE_LINE = 64
_GIGA = 1e9


def profile(
    model: Model, feeds: Mapping[str, Array], original: ir.Graph, program: Program, target: Cpu, seconds: float
) -> Report:
    """`program` is what `model` was built from, and `original` the graph as its file has it."""
    times, call_seconds = _measure(model, feeds, seconds)
    size, launches = _sizes(program, feeds), list(steps.launches(program.steps))
    ran = [(launch, float(taken)) for launch, taken in zip(launches, np.median(times, axis=0), strict=True) if taken]
    sources = Sources(original, (launch.origin.group for launch in launches))
    loops = [step for step in steps.all_steps(program.steps) if isinstance(step, steps.Repeat)]
    repeated = {launch.origin for launch in steps.launches(loops)}
    total, kernels = sum(taken for _, taken in ran), list[dict[str, Any]]()
    for origin, run in itertools.groupby(ran, lambda pair: pair[0].origin):
        members, work = list(run), None if origin in repeated else work_of(origin.group)
        # The others copy or pack its operands.
        main = max((launch for launch, _ in members), key=lambda each: size(_modelled_work(each)) or 0)
        for launch, taken in members:
            facts = {
                "name": launch.kernel.result().name,
                "node": launch.label,
                "nodes": sources.of(origin.group),
                "implementation": launch.implementation,
                "seconds": taken,
                "share": taken / total,
            }
            kernels.append(facts | _counts(launch, launch is main, work, size))
    arenas = _arenas(program, [launch for launch, _ in ran], size)
    weights = sum(kernel["weight_bytes"] or 0 for kernel in kernels)
    footprint = max([weights, *(kernel["bytes"] or 0 for kernel in kernels)])
    roof = None if isinstance(target, Gpu) else roofline.measure(target, model.threads, footprint)
    return {
        "target": target.name,
        "threads": model.threads,
        "runs": len(times),
        "call_seconds": call_seconds,
        "kernel_seconds": total,
        "roofline": roof and _roof_facts(roof),
        "kernels": [kernel | _rates(kernel, roof, weights) for kernel in kernels],
        "arenas": arenas,
    }


def _measure(model: Model, feeds: Mapping[str, Array], seconds: float) -> tuple[list[Array], float]:
    """Each run's times by kernel, and the median of a plain call. They take turns, to see the same machine."""
    model(feeds)
    times: list[Array] = []
    calls, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_RUNS:
        model(feeds)
        calls.append(time.perf_counter() - start)
        times.append(model.kernel_seconds(feeds))
    return times, float(np.median(calls))


def _sizes(program: Program, feeds: Mapping[str, Array]) -> Size:
    symbols = program.sizes_given(feeds[port.name].shape for port in program.inputs)

    def size(dim: Dim) -> int | None:
        value = dims.replace(dim, symbols)
        return value if isinstance(value, int) else None

    return size


def _modelled_work(launch: Launch) -> Dim:
    return launch.kernel.result().needs(launch.sizes)[1]


def _counts(launch: Launch, is_main: bool, work: Work | None, size: Size) -> dict[str, int | None]:
    if work is None:
        return dict.fromkeys(("operations", "byte_operations", "bytes", "weight_bytes"))
    moved = [(place.buffer, _bytes_moved(place, launch.origin, work)) for place in launch.places]
    return {
        "operations": size(work.operations) if is_main else 0,
        "byte_operations": size(work.byte_operations) if is_main else 0,
        "bytes": size(sum(count for _, count in moved)),
        "weight_bytes": size(sum(count for buffer, count in moved if isinstance(buffer, Weights))),
    }


def _bytes_moved(place: Place, origin: Origin, work: Work) -> Dim:
    """Each element once: neither the copies of a broadcast count, nor the rows that a Gather leaves out."""
    info = place.info
    elements = dims.product(size for size, step in zip(info.shape, info.steps) if not dims.is_constant(step, 0))
    for value, given in zip(origin.group.inputs, origin.places):
        if given is place:
            elements = dims.minimum(elements, work.reads[value])
    return elements * info.itemsize


def _rates(kernel: Mapping[str, Any], roof: Roofline | None, all_weights: int) -> dict[str, Any]:
    operations, moved, seconds = kernel["operations"], kernel["bytes"], kernel["seconds"]
    rates = dict.fromkeys(("gflops", "gbps", "of_roofline", "bound"))
    if operations is None or moved is None:
        return rates
    rates |= {"gflops": operations / seconds / _GIGA, "gbps": moved / seconds / _GIGA}
    if roof is None:
        return rates
    of_bytes, weights = kernel["byte_operations"], kernel["weight_bytes"]
    least = {
        "compute": of_bytes / roof.byte_operations + (operations - of_bytes) / roof.float_operations,
        "memory": (moved - weights) / roof.bandwidth(moved - weights),
        # All other weights pass through the caches between two reads of these.
        "weights": weights / roof.bandwidth(all_weights),
    }
    bound = max(least, key=least.__getitem__)
    return rates | {"of_roofline": least[bound] / seconds, "bound": bound}


def _roof_facts(roof: Roofline) -> dict[str, Any]:
    return {
        "float32_gflops": roof.float_operations / _GIGA,
        "int8_gops": roof.byte_operations / _GIGA,
        "bandwidths": [{"working_set_bytes": size, "gbps": rate / _GIGA} for size, rate in roof.bandwidths.items()],
    }


def _arenas(program: Program, ran: list[Launch], size: Size) -> list[dict[str, Any]]:
    """Where each temporary lies, as the entry point puts it, and the first and last kernels that use it."""
    uses: dict[steps.Buffer, list[int]] = {}
    for index, launch in enumerate(ran):
        for place in launch.places:
            uses.setdefault(place.buffer, []).append(index)
    arenas = []
    for reserve in (step for step in steps.all_steps(program.steps) if isinstance(step, steps.Reserve)):
        start, tensors = 0, []
        for slot in reserve.slots:
            sizes: dict[Temporary, int] = {buffer: size(buffer.nbytes) or 0 for buffer in slot}
            room = -(-max(sizes.values()) // _CACHE_LINE) * _CACHE_LINE
            for buffer, nbytes in sizes.items():
                if nbytes and buffer in uses:
                    offset = start + ((room - nbytes) // 2 & -_CACHE_LINE)
                    tensors.append(
                        {"offset": offset, "bytes": nbytes, "first": uses[buffer][0], "last": uses[buffer][-1]}
                    )
            start += room
        if tensors:
            arenas.append({"bytes": start, "tensors": tensors})
    return arenas
