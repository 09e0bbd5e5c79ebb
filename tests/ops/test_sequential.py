from tests.support import build, ints, make_model
from tvm_ops.ops import registry
from tvm_ops.ops.sequential import bind, loop, sequential

STEPS = 100


def test_a_long_chain_of_names_that_are_each_used_thrice(monkeypatch):
    monkeypatch.setattr(registry, "OPERATORS", dict(registry.OPERATORS))

    def step(value):
        return (value // 3 + value % 7 * value) % 1009

    @registry.operator("Chain", domain="own")
    def chain(x):
        def fill(y):
            with loop(x.shape[0]) as index:
                value = bind(index + 100)
                for _ in range(STEPS):
                    value = bind(step(value))
                y[index] = value + x(index)

        return sequential(fill, (x.shape, "int64"))

    inputs, wanted = {"x": ints(1, 2, 3)}, ints(100, 101, 102)
    for _ in range(STEPS):
        wanted = step(wanted)
    got = build(make_model("y = own.Chain(x)", inputs, domains={"own": 1}))(inputs)["y"]
    assert got.tolist() == (wanted + inputs["x"]).tolist()
