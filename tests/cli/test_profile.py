import contextlib
import io
import itertools
import json
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

from tests.support import floats, ints, make_model
from tvm_ops.cli import main
from tvm_ops.cli.profile_views import text
from tvm_ops.profiling import roofline

HOSTILE = "</title></svg></style><script>alert(1)</script><img src=x onerror=alert(2)>\"'&amp;\x1b[31m"
KNOWN_ROOF = roofline.Roofline(100e9, 400e9, {1 << 10: 200e9, 1 << 15: 10e9})


def profile(folder, model, *arguments, name="model.onnx"):
    onnx.save(model, path := folder / name)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["profile", str(path), "--json", "--seconds", "0", *map(str, arguments)]) == 0
    return json.loads(printed.getvalue())


def kernel_of(report, name):
    """The one that is credited with the node's operations."""
    found = [each for each in report["kernels"] if any(node.startswith(f"node '{name}'") for node in each["nodes"])]
    return max(found, key=lambda each: each["operations"] or 0)


@pytest.fixture
def known_roof(monkeypatch):
    monkeypatch.setattr(roofline, "measure", lambda *_: KNOWN_ROOF)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """A run with the real roofline, and its folder."""
    body = """
        c = Conv<pads=[1,1,1,1]>(x, w)
        n = BatchNormalization(c, s, b, b, s)
        r = Relu(n)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        q = Conv(p, v)
        y = Softmax<axis=1>(q)
    """
    weights = {"w": floats(32, 3, 3, 3), "v": floats(16, 32, 1, 1), "s": floats(32) ** 2, "b": floats(32)}
    model = make_model(body, {"x": floats(1, 3, 16, 16)}, **weights)
    model.graph.node[3].name = HOSTILE
    folder = tmp_path_factory.mktemp("profile")
    outputs = ("--html", folder / "page.html", "--trace", folder / "trace.json")
    return profile(folder, model, *outputs, "--threads", 2, name="<b>.onnx"), folder


def test_a_kernel_names_the_nodes_that_were_folded_or_fused_into_it(measured):
    report, _ = measured
    assert kernel_of(report, "c")["nodes"] == ["node 'c' (Conv)", "node 'n' (BatchNormalization)", "node 'r' (Relu)"]
    assert kernel_of(report, "q")["nodes"] == ["node 'q' (Conv)"]
    assert sum(each["share"] for each in report["kernels"]) == pytest.approx(1)


def test_the_roofline_is_measured(measured):
    roof = measured[0]["roofline"]
    rates = [roof["float32_gflops"], roof["int8_gops"], *(each["gbps"] for each in roof["bandwidths"])]
    assert all(0 < rate < 1e5 for rate in rates)  # A loop that the compiler had removed would be far faster.


def test_tensors_that_are_alive_together_lie_apart(measured):
    (arena,) = measured[0]["arenas"]
    assert 32 * 16 * 16 * 4 in [each["bytes"] for each in arena["tensors"]]
    assert max(each["offset"] + each["bytes"] for each in arena["tensors"]) <= arena["bytes"]
    for a, b in itertools.permutations(arena["tensors"], 2):
        if a["first"] <= b["first"] <= a["last"]:
            assert a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]


def test_the_trace_has_the_kernels_end_to_end(measured):
    report, folder = measured
    events = [each for each in json.loads((folder / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    assert [each["dur"] for each in events] == pytest.approx([1e6 * each["seconds"] for each in report["kernels"]])
    assert [each["ts"] for each in events[1:]] == pytest.approx([each["ts"] + each["dur"] for each in events[:-1]])


def test_names_stay_text_and_the_page_needs_no_other_file(measured):
    report, folder = measured
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((folder / "page.html").read_text(encoding="utf-8"))
    names = [tag for tag, _ in tags]
    assert not {"script", "img", "link", "b"} & set(names)
    assert f"{HOSTILE!r} (MaxPool)" in texts
    assert "Profile of <b>.onnx" in texts
    assert {each["href"] for _, each in tags if "href" in each} <= {
        f"#{each['id']}" for _, each in tags if "id" in each
    }
    assert names.count("circle") == sum(bool(each["operations"]) for each in report["kernels"])
    assert names.count("rect") == len(report["arenas"][0]["tensors"])
    assert "\x1b" not in text.text(report)


def test_counts_follow_the_operators_definitions(tmp_path, known_roof):
    body = """
        m = MatMul(x, w)
        product = Add(m, b)
        rows = Gather(table, indices)
        bytes = MatMulInteger(u, s)
        sums = CumSum(x, axis)
        chosen = NonZero(x)
    """
    inputs = {"x": floats(24, 64), "indices": ints(1, 0, 1), "u": np.ones((8, 32), np.uint8)}
    np.savez(tmp_path / "in.npz", **inputs)
    weights = {"w": floats(64, 128), "b": floats(128), "table": floats(1000, 16), "s": np.ones((32, 64), np.int8)}
    outputs = "product, rows, bytes, sums, chosen"
    model = make_model(body, inputs, outputs, shapes={"x": ["n", 64]}, axis=np.int64(0), **weights)
    report = profile(tmp_path, model, "--inputs", tmp_path / "in.npz")

    product = kernel_of(report, "m")
    assert (product["operations"], product["byte_operations"]) == (24 * 128 * (2 * 64 + 1), 0)
    assert product["bytes"] - product["weight_bytes"] == 4 * 24 * (64 + 128)
    assert 4 * 65 * 128 <= product["weight_bytes"] < 2 * 4 * 65 * 128  # Panels may be padded.
    assert product["gflops"] == pytest.approx(product["operations"] / product["seconds"] / 1e9)
    least = {"compute": product["operations"] / 100e9, "weights": product["weight_bytes"] / 10e9}
    assert product["bound"] == max(least, key=least.get)
    assert product["of_roofline"] == pytest.approx(max(least.values()) / product["seconds"])
    assert kernel_of(report, "rows")["weight_bytes"] == 3 * 16 * 4
    assert kernel_of(report, "bytes")["byte_operations"] == 2 * 8 * 32 * 64
    assert kernel_of(report, "chosen")["gflops"] is None


def test_a_loop_has_times_but_no_rates_and_a_branch_not_taken_has_no_row(tmp_path, known_roof):
    body = """
        y = Loop<body = step (int64 i, bool go, float[8] a) => (bool on, float[8] b) { on = Identity(go) b = Tanh(a) }>
            (count, yes, x)
        z = If<then_branch = t () => (float[8] e) { e = Exp(x) }, else_branch = f () => (float[8] g) { g = Sin(x) }>(c)
    """
    inputs = {"x": floats(8), "count": np.array(5), "c": np.array(True)}
    np.savez(tmp_path / "in.npz", **inputs)
    model = make_model(body, inputs, "y, z", yes=np.array(True))
    report = profile(tmp_path, model, "--inputs", tmp_path / "in.npz", "--html", tmp_path / "page.html")
    assert kernel_of(report, "b")["seconds"] > 0
    assert kernel_of(report, "b")["gflops"] is None
    assert kernel_of(report, "e")["operations"] == 8
    assert "Sin" not in text.text(report)


def test_a_gpu_has_rates_and_no_roofline(tmp_path, gpu):
    model = make_model("y = Relu(x)", {"x": floats(4, 8)})
    report = profile(tmp_path, model, "--target", gpu, "--html", tmp_path / "page.html")
    assert report["roofline"] is None
    assert [(each["bytes"], each["of_roofline"]) for each in report["kernels"]] == [(2 * 4 * 32, None)]


def test_a_model_with_no_kernel(tmp_path, known_roof):
    model = make_model("y = Relu(x)", {"x": floats(0, 4)})
    assert profile(tmp_path, model, "--html", tmp_path / "page.html")["kernels"] == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--html", "model.onnx"], "is the model itself"),
        (["--seconds", "inf"], "must be finite"),
        ([], "give --dim"),
        (["--dim", "n=2", "--trace", "missing/trace.json"], "cannot write"),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, known_roof, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    onnx.save(make_model("y = Relu(x)", {"x": floats(2)}, shapes={"x": ["n"]}), "model.onnx")
    assert main(["profile", "model.onnx", "--seconds", "0", *arguments]) == 1
    assert complaint in capsys.readouterr().err
