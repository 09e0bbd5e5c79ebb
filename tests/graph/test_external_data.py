import tracemalloc

import numpy as np
import onnx
import pytest

import tvm_ops
from tests.support import assert_matches, build, floats, make_model
from tvm_ops.graph import load, outline

INPUTS = {"x": floats(2, 8)}
BODY = """
    shape = Shape(x)
    fill = ConstantOfShape<value=float[1] {3}>(shape)
    shifted = Add(x, fill)
    product = MatMul(shifted, w)
    y = Add(product, b)
"""


def small_model():
    model = make_model(BODY, INPUTS, w=floats(8, 5), b=floats(5))
    model.graph.node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([3]), "value"))
    return model


def saved(folder, edit=None, **options):
    """`edit` changes the entries that say where the first weight is."""
    folder.mkdir(exist_ok=True)
    model, path = small_model(), folder / "model.onnx"
    onnx.save(
        model, path, save_as_external_data=True, location="data", size_threshold=0, convert_attribute=True, **options
    )
    for entry in model.graph.initializer[0].external_data:
        entry.value = (edit or {}).get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("one_file", [True, False])
def test_weights_and_attributes_are_read(tmp_path, one_file):
    assert_matches(build(saved(tmp_path, all_tensors_to_one_file=one_file)), small_model(), INPUTS)


def test_a_cache_of_links_is_followed(tmp_path):
    saved(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(f"../blobs/{name}")
    assert_matches(build(snapshot / "model.onnx"), small_model(), INPUTS)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ({"location": "absent"}, "the constant 'w' from .*absent: No such file"),
        ({"location": "."}, "not a regular file"),
        ({"location": "../other"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "a\0b"}, "not a file's name"),
        ({"offset": "100"}, "cut short.*'w' ends at 260"),
        ({"offset": "-4"}, "damaged|not a valid graph"),
        ({"offset": "four"}, "not a valid graph"),
        ({"length": "12"}, "'w' needs 160 bytes"),
    ],
)
def test_bad_references_are_errors(tmp_path, edit, complaint):
    path = saved(tmp_path / "model", edit)
    (tmp_path / "other").write_bytes(bytes(1000))
    (tmp_path / "model" / "link").symlink_to("../other")
    with pytest.raises(tvm_ops.Error, match=complaint):
        build(path)


def test_a_model_in_memory_reads_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tvm_ops.Error, match="give the model by its path"):
        build(saved(tmp_path).read_bytes())


def test_a_file_that_changes_is_noticed(tmp_path):
    model = load.load(saved(tmp_path))
    (tmp_path / "data").write_bytes(b"")
    with pytest.raises(tvm_ops.Error, match="changed while"):
        model.graph.initializers["w"].const_value.numpy()


def large_model():
    """With a large initializer and a large Constant node."""
    model = make_model("c = Constant<value_float=0.0>() p = MatMul(x, w) y = Add(p, c)", INPUTS, w=floats(8, 1 << 18))
    model.graph.node[0].attribute[0].CopyFrom(
        onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(floats(1 << 18)))
    )
    model.graph.initializer[0].doc_string = "comes after the elements"
    return model


def test_weights_in_the_file_stay_there(tmp_path):
    onnx.save(model := large_model(), path := tmp_path / "model.onnx")
    tracemalloc.start()
    light = outline.read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert max(peak, light.ByteSize()) < 100_000
    assert light.graph.initializer[0].doc_string == model.graph.initializer[0].doc_string
    assert_matches(build(path), model, INPUTS)


def test_a_large_file_that_is_cut_short_is_no_model(tmp_path):
    contents = large_model().SerializeToString()
    for length in (len(contents) - 1, len(contents) // 2):
        (path := tmp_path / "model.onnx").write_bytes(contents[:length])
        with pytest.raises(tvm_ops.Error, match="cut short"):
            load.load(path)
