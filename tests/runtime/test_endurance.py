"""A short form of benchmarks/endurance.py."""

import pytest

from benchmarks import endurance


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return list(endurance.compile_all(tmp_path_factory.mktemp("artifacts"), 6))


def test_calls_from_eight_threads_leave_nothing(paths):
    early, late = endurance.in_new_process(endurance.many_calls, paths[0], 40_000)
    assert (late.threads, late.descriptors) == (early.threads, early.descriptors)
    # A thread's first call beside all the others makes a context, and that may come late.
    assert late.kibibytes - early.kibibytes < 2048 and late.mappings - early.mappings < 4 * endurance.THREADS


def test_models_that_are_loaded_and_dropped_leave_nothing(paths):
    early, late = endurance.in_new_process(endurance.many_loads, paths, 1000)
    assert (late.threads, late.descriptors) == (early.threads, early.descriptors)
    assert late.kibibytes - early.kibibytes < 256 and late.mappings - early.mappings <= 2
