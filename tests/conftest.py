import os

import pytest

from tvm_ops.graph import optimize
from tvm_ops.graph.verify import verify

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def build_cache(request):
    """Keep out of the user's cache. This one lasts between runs, so only what changed is built again."""
    os.environ.setdefault("TVM_OPS_CACHE", str(request.config.cache.mkdir("tvm-ops")))


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    """Verify the graph after each pass of every model that a test compiles."""
    unverified = optimize.passes

    def passes(graph, *arguments):
        for name in unverified(graph, *arguments):
            verify(graph)
            yield name

    monkeypatch.setattr(optimize, "passes", passes)
