"""Each implementation in the table, against an independent reference on seeded random shapes."""

import dataclasses
import os

import numpy as np
import pytest

from tests.strategy.cases import CASES
from tests.support import check, require_arm
from tvm_ops import emulation, strategy
from tvm_ops.targets import CPUS, GPUS
from tvm_ops.targets.host import runnable

ALL_KINDS = list(dict.fromkeys(kind for kinds in strategy.TABLE.values() for kind in kinds))
KINDS = [kind for kind in ALL_KINDS if not kind.is_for_gpu]
SEEDS = int(os.environ.get("TVM_OPS_TEST_SEEDS", 8))

# Emulation is slow, so these take a few seeds each. The last has open shapes.
FEW_SEEDS = range(1, SEEDS // 2)

each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def check_case(kind, seed, target, force):
    rng = np.random.default_rng(seed)
    case = CASES[kind](rng)
    if seed % 4 == 3:
        case.setdefault("shapes", case.get("open_shapes"))
    case.pop("open_shapes", None)
    used = force(kind, rng)
    check(**case, target=target)
    assert used, f"{kind.name} declined its own case"


@pytest.mark.parametrize("seed", range(SEEDS))
@each_kind
def test_implementation(kind, seed, force):
    targets = runnable()
    check_case(kind, seed, targets[seed % len(targets)], force)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("target", emulation.CORES)
@each_kind
def test_on_arm(kind, target, seed, force):
    require_arm(target)
    check_case(kind, seed + 4 * list(emulation.CORES).index(target), target, force)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
@pytest.mark.parametrize("kind", [kind for kind in ALL_KINDS if kind.is_for_gpu], ids=lambda kind: kind.name)
def test_on_gpu(kind, seed, force, gpu):
    check_case(kind, seed, GPUS[gpu], force)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@each_kind
def test_with_the_tiles_of_avx512(kind, seed, force):
    """Schedules see the facts of AVX-512. LLVM splits their vectors for the oldest CPU of this architecture."""
    oldest = runnable()[-1]
    machine = {fact: getattr(oldest, fact) for fact in ("architecture", "llvm_cpu", "features", "llvm_features")}
    check_case(kind, seed, dataclasses.replace(CPUS["x86-avx512"], name="split-avx512", **machine), force)
