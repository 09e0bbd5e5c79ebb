import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import tvm_ops
from tests.runtime.dense import W, X, expected
from tests.support import assert_close


def in_new_process(path, program):
    prelude = (
        f"import os, threading, numpy as np, tvm_ops\npath = {str(path)!r}\nx = {{'x': np.ones({X.shape}, 'f')}}\n"
    )
    command = [sys.executable, "-W", "ignore", "-c", prelude + textwrap.dedent(program)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True, timeout=120
    ).stdout.split()


def test_many_threads_call_one_model(dense_path):
    model, inputs = tvm_ops.load(dense_path, threads=4), [X * scale for scale in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda turn: model({"x": inputs[turn % 8]})["y"], range(400)))
    for turn, wanted in enumerate(expected(x, W) for x in inputs):
        assert_close(results[turn], wanted)
        assert all((later == results[turn]).all() for later in results[turn::8])


def test_a_fork_works_even_in_the_middle_of_a_call(dense_path):
    program = """
        model = tvm_ops.load(path, threads=2)
        wanted = model(x)["y"]
        def keep_calling():
            while True:
                model(x)
        threading.Thread(target=keep_calling, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                is_right = (model(x)["y"] == wanted).all()
                os._exit(len(os.listdir("/proc/self/task")) if is_right else 0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert in_new_process(dense_path, program) == ["2"] * 10


def test_models_share_one_pool_and_leave_nothing_behind(dense_path):
    program = """
        def census():
            libraries = {line.split()[4] for line in open("/proc/self/maps") if "memfd:tvm-ops" in line}
            print(len(os.listdir("/proc/self/task")), len(libraries), len(os.listdir("/proc/self/fd")))
        tvm_ops.load(path, threads=3)(x)
        census()
        models = [tvm_ops.load(path, threads=3) for _ in range(5)]
        [model(x) for model in models]
        census()
        del models
        census()
    """
    threads, libraries, descriptors = (in_new_process(dense_path, program)[column::3] for column in range(3))
    assert (threads, libraries, len(set(descriptors))) == (["3"] * 3, ["1", "6", "1"], 1)


def test_the_default_follows_the_affinity(dense_path):
    program = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(tvm_ops.load(path).threads)
    """
    assert in_new_process(dense_path, program) == ["1"]


@pytest.mark.parametrize(("quota", "cores"), [("100000 100000", 1), ("50000 100000", 1), ("max 100000", None)])
def test_the_default_follows_the_quota_of_a_container(dense_path, quota, cores):
    """A private mount stands in for the container's control group."""
    script = (
        f"mount -t tmpfs none /sys/fs/cgroup && echo {quota} > /sys/fs/cgroup/cpu.max && "
        f'"$0" -c "import sys, tvm_ops; print(tvm_ops.load(sys.argv[1]).threads)" "$1"'
    )
    if subprocess.run("unshare -rm mount -t tmpfs none /sys/fs/cgroup", shell=True, capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    printed = subprocess.check_output(["unshare", "-rm", "sh", "-c", script, sys.executable, dense_path])
    assert int(printed) == (cores or len(os.sched_getaffinity(0)))


def test_running_imports_no_compiler(dense_path):
    program = """
        import sys
        tvm_ops.load(path)(x)
        print(*sorted({"tvm", "tvm_ffi", "onnx", "onnx_ir", "ml_dtypes"} & set(sys.modules)))
    """
    assert in_new_process(dense_path, program) == []
