import pytest

import tvm_ops
from tests.runtime.dense import dense_model


@pytest.fixture(scope="package")
def dense_path(tmp_path_factory):
    return tvm_ops.compile(dense_model(), tmp_path_factory.mktemp("artifacts") / "dense.so")
