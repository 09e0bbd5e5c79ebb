"""Each behaviour is checked on the real onnxruntime too, by running the same test on both."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import tvm_ops
from tests.support import floats, ints, make_model
from tvm_ops import onnxruntime as drop_in

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 20], producer_name: "maker", doc_string: "about", metadata_props: ["k": "v"]>
    graph (float[n, ?, -1] x, int64[] k, float[2] w, double s) => (float[a, b, c] y, z, float[?] v, double t)
    <float[2] w = {1, 2}> {
        y = Neg(x) z = Neg(k) v = Neg(w) t = Neg(s)
    }""").SerializeToString()
SIMPLE = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 20]>
    graph (float[n, 2] x, int64[1] i) => (y, float[?, ?] z) { y = Neg(x) z = Gather(x, i) }""").SerializeToString()
FEEDS = {"x": floats(1, 2, 3), "k": ints(3, 4), "s": np.array(2.0)}
X = floats(3, 2)


@pytest.fixture(params=[onnxruntime, drop_in], ids=["onnxruntime", "drop_in"])
def ort(request):
    return request.param


def raises(ort, name):
    return pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, name))


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def test_describes_the_model(ort):
    session = ort.InferenceSession(MODEL)
    inputs = [("x", "tensor(float)", ["n", None, None]), ("k", "tensor(int64)", []), ("s", "tensor(double)", [])]
    assert described(session.get_inputs()) == inputs
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [2])]
    assert described(session.get_outputs())[0] == ("y", "tensor(float)", ["a", "b", "c"])
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.description) == ("maker", "graph", "about")
    assert (meta.custom_metadata_map, meta.version) == ({"k": "v"}, 2**63 - 1)
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_infers_what_the_file_leaves_out_of_outputs(ort):
    outputs = ort.InferenceSession(SIMPLE).get_outputs()
    assert described(outputs) == [("y", "tensor(float)", ["n", 2]), ("z", "tensor(float)", [1, 2])]


def test_spells_and_numbers_each_type_as_onnx_does():
    for code in onnx.helper.get_all_tensor_dtypes() - {onnx.TensorProto.STRING}:
        value = drop_in.OrtValue.ortvalue_from_shape_and_type([1], code)
        assert value.numpy().dtype == onnx.helper.tensor_dtype_to_np_dtype(code)
        assert value.element_type() == code
        assert value.data_type() == f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def test_takes_lists_and_values_and_chooses_outputs(ort):
    session = ort.InferenceSession(SIMPLE)
    z, y = session.run(["z", "y"], {"x": [[1, 2], [3, 4]], "i": [1], "absent": None})
    assert_array_equal(z, np.float32([[3, 4]]), strict=True)
    assert_array_equal(y, -np.float32([[1, 2], [3, 4]]), strict=True)
    assert_array_equal(session.run([], {"x": ort.OrtValue.ortvalue_from_numpy(X), "i": ints(0)})[0], -X)
    assert_array_equal(session.run(None, {"x": X[::-1], "i": ints(0)})[0], -X[::-1])


def test_initializers_can_be_overridden_call_by_call(ort):
    session = ort.InferenceSession(MODEL)
    for given in ({}, {"w": np.float32([5, 6])}, {"w": np.float32([7, 8])}, {}):
        assert_array_equal(session.run(["v"], FEEDS | given)[0], np.negative(given.get("w", [1, 2])))


def test_inputs_without_a_rank_and_scalars_take_any(ort):
    session = ort.InferenceSession(MODEL)
    for k, s in ((np.array(3), np.ones(1)), (ints(1, 2, 3), np.array(2.0)), (ints(), np.ones((2, 3)))):
        z, t = session.run(["z", "t"], FEEDS | {"k": k, "s": s})
        assert_array_equal(z, -k, strict=True)
        assert_array_equal(t, -s, strict=True)


def test_raises_the_same_classes(ort, tmp_path):
    session, good = ort.InferenceSession(SIMPLE), {"x": X, "i": ints(0)}
    for bad in ({"x": X.astype(np.float64)}, {"x": X[0]}, {"x": X.T}, {"other": X}):
        with raises(ort, "InvalidArgument"):
            session.run(None, good | bad)
    with raises(ort, "InvalidArgument"):
        session.run(["other"], good)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {"x": X})
    with raises(ort, "NoSuchFile"):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with raises(ort, "InvalidProtobuf"):
        ort.InferenceSession(b"not a model")
    options = ort.RunOptions()
    options.terminate = True
    with raises(ort, "Fail"):
        session.run(None, good, options)


def test_a_failed_run_names_the_node_and_leaves_the_session_usable():
    session = tvm_ops.InferenceSession(SIMPLE)
    for index in (ints(3), [3]):
        with pytest.raises(tvm_ops.Error, match=r"node 'z' \(Gather\)"):
            session.run(None, {"x": X, "i": index})
    with pytest.raises(tvm_ops.Error, match="'x' cannot be read as an array"):
        session.run(None, {"x": [[1], [1, 2]], "i": [0]})
    assert_array_equal(session.run(["z"], {"x": X, "i": [2]})[0], X[2:])


def test_providers_fall_back_to_the_cpu(ort):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        assert ort.InferenceSession(SIMPLE, providers=providers).get_providers() == ["CPUExecutionProvider"]
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert ort.get_device() == "CPU"


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(kind):
    theirs, ours = getattr(onnxruntime, kind)(), getattr(drop_in, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(value := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(value, "value", value)


@pytest.mark.parametrize("kind", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_the_same_members(kind):
    theirs = {name: each.value for name, each in getattr(onnxruntime, kind).__members__.items()}
    assert dict(getattr(drop_in, kind).__members__) == theirs


def test_options_fix_dimensions_and_initializers(ort, tmp_path):
    options, weight = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([8, 9]))
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(tmp_path / "saved.onnx")
    options.add_free_dimension_override_by_name("n", 1)
    options.add_initializer("w", weight)
    session = ort.InferenceSession(MODEL, sess_options=options)
    assert session.get_inputs()[0].shape == [1, None, None]
    assert_array_equal(session.run(["v"], FEEDS)[0], [-8, -9])
    assert_array_equal(session.run(["v"], FEEDS | {"w": np.float32([3, 4])})[0], [-3, -4])
    with raises(ort, "InvalidArgument"):
        session.run(None, FEEDS | {"x": floats(2, 2, 2)})
    assert_array_equal(ort.InferenceSession(tmp_path / "saved.onnx").run(["y"], FEEDS)[0], -FEEDS["x"])


def test_io_binding_reads_and_writes_the_callers_memory(ort):
    session, x, y = ort.InferenceSession(SIMPLE), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("i", ints(1))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_array_equal(y, -x)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], x[1:2])
    assert [value.shape() for value in binding.get_outputs()] == [[1, 2], [3, 2]]


def test_io_binding_refuses_memory_that_does_not_fit():
    session = tvm_ops.InferenceSession(SIMPLE)
    binding = session.io_binding()
    with pytest.raises(tvm_ops.Error, match="null pointer"):
        binding.bind_input("x", "cpu", 0, np.float32, [3, 2], 0)
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("i", ints(1))
    binding.bind_ortvalue_output("y", drop_in.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32))
    with pytest.raises(tvm_ops.Error, match=r"'y' is float32\[3, 2\]"):
        session.run_with_iobinding(binding)


def test_runs_from_many_threads_and_asynchronously():
    session, done = tvm_ops.InferenceSession(MODEL), queue.Queue()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: session.run(["z"], FEEDS | {"k": np.arange(n)})[0], range(20)))
    assert [each.tolist() for each in results] == [[-i for i in range(n)] for n in range(20)]
    session.run_async(["y"], FEEDS, lambda *arguments: done.put(arguments), "mine")
    (y,), data, message = done.get(timeout=60)
    assert (y.tolist(), data, message) == ((-FEEDS["x"]).tolist(), "mine", "")


def test_an_unmodified_program_gets_the_drop_in(tmp_path):
    (script := tmp_path / "program.py").write_text(
        "import sys, onnxruntime\n"
        "from onnxruntime.capi.onnxruntime_pybind11_state import Fail\n"
        "import onnxruntime.capi._pybind_state\n"
        "print(onnxruntime.InferenceSession.__module__, Fail.__base__.__name__, sys.argv[1:])"
    )
    printed = subprocess.check_output([sys.executable, "-m", "tvm_ops.onnxruntime", script, "a"], text=True)
    assert printed == "tvm_ops.onnxruntime.session Error ['a']\n"


def test_a_dimension_of_1_broadcasts_against_another_of_its_name():
    x, z = floats(4, 3), floats(1, 3)
    model = make_model("y = Sub(x, z)", {"x": x, "z": z}, shapes={"x": ["n", 3], "z": ["n", 3]})
    session = drop_in.InferenceSession(model.SerializeToString())
    for a, b in ((x, x[::-1]), (x, z), (z, x)):
        assert_array_equal(session.run(None, {"x": a, "z": b})[0], a - b)
    with pytest.raises(tvm_ops.Error):
        session.run(None, {"x": x, "z": x[:2]})
