"""`tvm_ops.tune`: setting up the model, the devices and the log for a campaign."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvm_ops import targets
from tvm_ops.codegen import float_mode, pipeline
from tvm_ops.errors import Error, file_errors
from tvm_ops.files import StrPath
from tvm_ops.graph import load, support
from tvm_ops.graph.load import ModelSource
from tvm_ops.runtime import samples
from tvm_ops.runtime.model import Signature, check_threads
from tvm_ops.targets.host import runnable
from tvm_ops.temporary import temporary_folder
from tvm_ops.tuning.campaign import Campaign
from tvm_ops.tuning.clock import Clock
from tvm_ops.tuning.devices import Devices, ThisMachine
from tvm_ops.tuning.farm import Farm
from tvm_ops.tuning.lab import Failure, Lab
from tvm_ops.tuning.report import Report
from tvm_ops.tuning.trials import Trials
from tvm_ops.tuning_logs import log
from tvm_ops.tuning_logs.decisions import decide

STARTS = ("default", "poor")


@float_mode.standard()
def tune(
    model: ModelSource,
    tuning_log: StrPath,
    budget: float = 300,
    target: str | targets.Cpu = "host",
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    precision: str = "fp32",
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
    start: str = "default",
    rpc_tracker: str | None = None,
    rpc_key: str | None = None,
    progress: bool = False,
) -> Report:
    """Measure other ways to run the model's kernels, and append them to a log that `compile` can be given.

    Args:
        model: As for `compile`, as are `target`, `shapes`, `dims` and `precision`.
        tuning_log: The log. If it has records, the search goes on from these.
        budget: About the most seconds to take. The search ends sooner if it has nothing promising left.
        inputs: An array for each input. The default is random data, which needs all sizes fixed.
        threads: The most that one call uses.
        start: `poor` starts from deliberately bad settings, which shows how well the search recovers.
        rpc_tracker: The `HOST:PORT` of TVM's RPC tracker, to measure on its servers of the key `rpc_key`.
        progress: Whether to show a progress bar on standard error.
    """
    _check_options(budget, threads, start, rpc_tracker, rpc_key)
    cpu = _one_target(target, precision, is_remote=rpc_tracker is not None)
    earlier = log.read(tuning_log) if Path(tuning_log).exists() else []
    loaded = load.load(model)
    support.require_supported(loaded)
    load.bind_inputs(loaded.graph, shapes or {}, dims or {})
    log.append(tuning_log, [])
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(temporary_folder()))
        clock = stack.enter_context(Clock(budget, progress))
        devices: Devices = ThisMachine(cpu, folder)
        defaults = decide(cpu, None, target == "host") if rpc_tracker is None else {}
        if rpc_tracker is not None and rpc_key is not None:
            devices = stack.enter_context(contextlib.closing(Farm(rpc_tracker, rpc_key, cpu, folder)))
        trials = Trials(loaded.graph, cpu, defaults, stack.enter_context(pipeline.workers()), folder)
        with file_errors("write in", folder):
            default = trials.write(trials.plan({}))
            signature = Signature(default.contents.description)
            arrays = signature.arrays(samples.random(signature.inputs, {}, {}) if inputs is None else inputs)
            signature.check_shapes([array.shape for array in arrays])
            try:
                lab = Lab(devices, cpu, folder, arrays, threads)
                campaign = Campaign(trials, lab, default, arrays, tuning_log, earlier)
                return campaign.run(clock, starts_poor=start == "poor")
            except Failure as failure:
                raise Error(f"the model fails on the device that is to time it: {failure}") from failure


def _check_options(budget: float, threads: int | None, start: str, tracker: str | None, key: str | None) -> None:
    check_threads(threads)
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise Error(f"the budget is {budget!r}, and must be a positive number of seconds")
    if start not in STARTS:
        raise Error(f"unknown start {start!r}; choose from {', '.join(STARTS)}")
    if (tracker is None) != (key is None):
        raise Error("measuring on other machines takes both a tracker and a key; give --rpc-tracker and --rpc-key")


def _one_target(choice: str | targets.Cpu, precision: str, is_remote: bool) -> targets.Cpu:
    target, *others = targets.find_all(choice)
    if others:
        raise Error("one run tunes one target; tune each in turn, into the same log")
    if not (is_remote or isinstance(target, targets.Gpu) or target in runnable()):
        raise Error(
            f"{target.name} is not a target of this machine, and a time under emulation says nothing about speed;"
            " tune on such a machine, or reach one with --rpc-tracker"
        )
    return targets.with_precision(target, precision)
