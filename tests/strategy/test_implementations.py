"""Each implementation in the table, against an independent reference on seeded random shapes."""

import os

import numpy as np
import pytest

from tests.strategy.cases import CASES
from tests.support import check
from tvm_ops import strategy
from tvm_ops.targets.host import runnable

KINDS = list(dict.fromkeys(kind for kinds in strategy.TABLE.values() for kind in kinds))
SEEDS = int(os.environ.get("TVM_OPS_TEST_SEEDS", 8))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_implementation(kind, seed, force):
    rng, targets = np.random.default_rng(seed), runnable()
    case = CASES[kind](rng)
    if seed % 4 == 3:
        case.setdefault("shapes", case.get("open_shapes"))
    case.pop("open_shapes", None)
    used = force(kind, rng)
    check(**case, target=targets[seed % len(targets)])
    assert used, f"{kind.name} declined its own case"
