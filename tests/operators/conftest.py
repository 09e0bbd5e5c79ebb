import sys

import pytest

from tvm_ops import plugins, strategy
from tvm_ops.ops import registry


@pytest.fixture(autouse=True)
def restored_registry(monkeypatch):
    """What a test registers ends with it."""
    import tvm_ops.operators  # noqa: F401  The built-in operators stay.

    saved = [
        (table, {key: list(each) for key, each in table.items()}) for table in (registry.OPERATORS, strategy.TABLE)
    ]
    monkeypatch.setattr(plugins, "_registered", [])
    yield
    for table, contents in saved:
        table.clear()
        table.update(contents)
    for name in [name for name in sys.modules if name.startswith("tvm_ops_plugin_")]:
        del sys.modules[name]
