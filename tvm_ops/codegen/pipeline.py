"""The way of a model, from an ONNX file to a library."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from tvm_ops import targets
from tvm_ops.codegen import float_mode, library_source, toolchain, writer
from tvm_ops.codegen.dump import Dump
from tvm_ops.codegen.evaluate import Evaluator
from tvm_ops.codegen.kernels import KernelBuilder
from tvm_ops.codegen.planner import Planner
from tvm_ops.codegen.program import Program
from tvm_ops.codegen.routine import Routines
from tvm_ops.errors import require_linux
from tvm_ops.files import StrPath, replacing, require_apart
from tvm_ops.graph import load, optimize, support, text
from tvm_ops.graph.load import ModelSource
from tvm_ops.progress import Bar
from tvm_ops.tuning_logs.decisions import Logs, decide
from tvm_ops.tuning_logs.log import notice

# A build that is over sooner shows no progress bar.
_PATIENCE_SECONDS = 1.0


@float_mode.standard()
def compile(
    model: ModelSource,
    output: StrPath,
    target: targets.Choice = "host",
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    precision: str = "fp32",
    header: bool = False,
    tuning_log: Logs = None,
    dump_ir: StrPath | None = None,
    progress: bool = False,
    on_programs: Callable[[Mapping[targets.Cpu, Program]], None] | None = None,
) -> Path:
    """Compile an ONNX model to one shared library, and return its path.

    Args:
        model: A path, the bytes of a file, or an `onnx.ModelProto`.
        output: The library's path. A file that is there is replaced only once the new one is whole.
        target: The name of a target, or `host` for the best one that this machine runs. Several, as a list or
            with commas between them, make one library that picks the best when it is loaded.
        shapes: The shapes of inputs, by name.
        dims: The sizes of open dimensions, by name. Those that neither argument fixes stay open.
        precision: On a GPU, `tf32` or `fp16` rounds the factors of float32 products, to run them on tensor cores.
        header: Whether to write a C header beside the library, with its name and the suffix `.h`.
        tuning_log: A log that `tune` wrote, or several, of which the first counts most.
        dump_ir: A folder for each level of the IR, as text.
        progress: Whether to show a progress bar on standard error.
        on_programs: For this package's own tools. It is given each target's steps, once the library is written.
    """
    require_linux()
    cpus = [targets.with_precision(each, precision) for each in targets.find_all(target)]
    routines = {cpu: Routines(cpu, decide(cpu, tuning_log, is_host=target == "host")) for cpu in cpus}
    dump = Dump(None if dump_ir is None else Path(dump_ir))
    c_name = library_source.name_of(Path(output)) if header else ""
    loaded = load.load(model)
    if isinstance(model, str | os.PathLike):
        require_apart(output, model)
    support.require_supported(loaded)
    load.bind_inputs(loaded.graph, shapes or {}, dims or {})
    output_names = [value.name or "" for value in loaded.graph.outputs]
    with replacing(output) as draft, workers() as pool:
        linker = pool.submit(toolchain.warm_up, cpus[0])
        builder = KernelBuilder(pool, dump)
        evaluator = Evaluator(builder)
        for number, name in enumerate(optimize.passes(loaded.graph, evaluator.fold, isinstance(cpus[0], targets.Gpu))):
            dump.write(f"graph.{number:02}.{name}.txt", lambda: text.graph_text(loaded.graph))
        dump.write("groups.txt", lambda: text.groups_text(loaded.graph))
        planners = {cpu: Planner(cpu, builder, evaluator, routines[cpu]) for cpu in cpus}
        programs = {cpu: planner.program(loaded.graph, output_names) for cpu, planner in planners.items()}
        if tuning_log and not any(each.follows_decisions for each in routines.values()):
            notice("no tuning record fits this model: tuning had other shapes, did not finish, or found no gain")
        jobs: list[Future[Any]] = [linker, *builder.started]
        bar = Bar(
            as_completed(jobs),
            desc="compiling",
            total=len(jobs),
            leave=False,
            unit="kernel",
            delay=_PATIENCE_SECONDS,
            disable=not progress,
        )
        for job in bar:
            job.result()
        writer.write(draft, programs, _metadata(loaded), c_name, dump)
        if header:
            with replacing(Path(output).with_suffix(".h")) as header_draft:
                header_draft.write_text(library_source.header_source(programs[cpus[0]], c_name), encoding="ascii")
    if on_programs:
        on_programs(programs)
    return Path(output)


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """A pool that drops the jobs that have not started if the build fails or is interrupted."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "tvm-ops")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _metadata(model: ir.Model) -> dict[str, Any]:
    return {
        "producer_name": model.producer_name or "",
        "graph_name": model.graph.name or "",
        "domain": model.domain or "",
        "description": model.doc_string or "",
        "graph_description": model.graph.doc_string or "",
        "version": model.model_version or 0,
        "properties": dict(model.metadata_props),
    }
