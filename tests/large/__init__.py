"""Edge cases at sizes that reach the tiled, threaded and Winograd kernels. Small ones get simpler code."""

import re
from importlib import resources
from unittest import mock

from tests.support import check, kernels
from tvm_ops.codegen import program, writer
from tvm_ops.runtime import c

_WORK_PER_THREAD = int(re.search(r"WORK_PER_THREAD = (\d+)", resources.files(c).joinpath("context.c").read_text())[1])


def check_large(implementation, *arguments, **options):
    """Like `check`, and an implementation with that in its name must run a kernel that is worth two threads."""
    with mock.patch.object(writer, "write", wraps=writer.write) as write:
        compiled = check(*arguments, **options)
    (planned,) = write.call_args.args[1].values()
    launches = list(program.launches(planned.steps))
    retries = {id(each) for launch in launches for each in launch.retry}
    threaded = {
        name for name, each in zip(kernels(compiled), launches) if id(each) not in retries and _is_threaded(each)
    }
    assert any(implementation in name for name in threaded), kernels(compiled)


def _is_threaded(launch):
    tasks, work, _ = launch.kernel.result().needs(launch.sizes)
    return tasks > 1 and work >= 2 * _WORK_PER_THREAD
