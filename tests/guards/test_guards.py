"""The guards catch what they are there for."""

import multiprocessing
import signal

import pytest

from tests.support import build, floats, guarded_calls, make_model
from tvm_ops.codegen.entry import Entry
from tvm_ops.codegen.kernels import Kernel
from tvm_ops.codegen.program import Argument, Temporary, Weights

INPUTS = {"x": floats(3, 700)}


def exit_code(compiled, inputs):
    def call():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        list(guarded_calls(compiled, inputs))

    (child := multiprocessing.get_context("fork").Process(target=call)).start()
    child.join()
    return child.exitcode


@pytest.mark.parametrize("shift", [-4, 4])
@pytest.mark.parametrize("misplaced", [Argument(0), Argument(1), Weights, Temporary], ids=str)
def test_a_buffer_that_is_off_by_one_element_crashes(misplaced, shift, monkeypatch):
    right = Entry._address

    def address(self, code, place):
        is_wrong = type(place.buffer) is misplaced or repr(place.buffer) == repr(misplaced)
        return f"{right(self, code, place)} + {shift * is_wrong}"

    monkeypatch.setattr(Entry, "_address", address)
    model = make_model("s = Softmax(x) t = Softmax<axis=0>(s) y = Add(t, w)", INPUTS, w=floats(700))
    assert exit_code(build(model), INPUTS) == -signal.SIGSEGV


@pytest.mark.parametrize("is_short", [False, True])
def test_too_little_scratch_crashes(is_short, monkeypatch):
    right = Kernel.needs
    monkeypatch.setattr(Kernel, "needs", lambda *both: [*right(*both)[:2], right(*both)[2] // (1 + is_short)])
    inputs = {"x": floats(1, 32, 20, 20)}
    model = make_model("y = Conv<pads=[1,1,1,1]>(x, w)", inputs, w=floats(32, 32, 3, 3))
    assert exit_code(build(model), inputs) == -signal.SIGSEGV * is_short
