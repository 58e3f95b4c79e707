"""Models and files that cannot be compiled get one message that names every cause."""

import random
import time
import tracemalloc

import numpy as np
import onnx
import pytest
import safetensors.numpy

from cldnnc import CompileError
from cldnnc.frontends.reading import read_model
from tests.frontends.onnx.models import (
    assert_same,
    in_numpy,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    one_node,
    parse,
    refusal,
)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add(x, n)", "must have one type, not f32 and i64"),
        ("y = MatMul(x, x)", "[2, 3] and [2, 3] cannot be multiplied"),
        ("y = Add(x)", "its input 'B' is missing"),
        ("y = Concat(x, x)", "the attribute 'axis' is missing"),
        ("y = Softmax<axis = 1.5>(x)", "'axis' must be of the type int"),
        ("y = Relu(ghost)", "nothing in the graph provides its input 'ghost'"),
        ("a = Relu(y)  y = Relu(a)", "cycle"),
        ("y = Relu(x)  y = Neg(x)", "both write 'y'"),
        ("y = Gelu(x)", "does not exist in opset 18"),
        ("y = ReduceSum(x, n)", "--const n=VALUE"),
        ("a = Constant<value_int = 7>()  y = Gather(x, a)", "lies outside"),
        ("a = Constant<value_ints = [1000000, 1000000]>()  y = ConstantOfShape(a)", "exceeds the limit"),
        (f"a = Constant<value_ints = {[1] * 40}>()  y = Expand(x, a)", "40 axes; the limit is 16"),
        (
            "a = Constant<value_ints = [99999999, 1, 1]>()  b = Expand(x, a)  c = SplitToSequence(b)"
            "  d = SequenceErase(c)  y = SequenceLength(d)",
            "the limit of 16,384",
        ),
    ],
)
def test_an_invalid_graph_names_its_fault(nodes, cause):
    assert cause in refusal(parse(f"g (float[2, 3] x, int64[1] n) => (float[?] y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("opset", "cause"), [(5, "convert the model to 7 or later"), (999, "uses opset 999")]
)
def test_opsets_out_of_range(opset, cause):
    assert cause in refusal(parse("g (float[2] x) => (float[2] y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("last", "cause"), [("custom.F0", "recursive"), ("Relu", "limit of 1,000,000 nodes")]
)
def test_functions_that_expand_without_bound_are_refused_at_once(last, cause):
    callees = [*(f"custom.F{level}" for level in range(1, 40)), last]
    functions = "".join(
        f'<domain: "custom", opset_import: ["": 18]>'
        f"F{level} (x) => (y) {{ t = {callee}(x)  y = {callee}(t) }}"
        for level, callee in enumerate(callees)
    )
    start = time.process_time()
    assert cause in refusal(parse(f"g (float[2] x) => (float[2] y) {{ y = custom.F0(x) }} {functions}"))
    assert time.process_time() - start < 2


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (POINTER, "Git LFS pointer"),
        (b"PK\x03\x04archive/data.pkl", "zip archive"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (safetensors.numpy.save({"weight": normal(3)}), "safetensors"),
        (b"some notes\n", "is not an ONNX model"),
    ],
)
def test_a_file_of_another_kind(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(CompileError, match=cause):
        read_model(tmp_path / "model.onnx")


def test_a_missing_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "model.onnx")


def test_a_file_cut_short_anywhere(tmp_path):
    whole = one_node("Gemm", [normal(2, 3), normal(3, 2)])[0].SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "model.onnx").write_bytes(whole[:length])
        assert "truncated" in refusal(tmp_path / "model.onnx")


def test_a_damaged_file_is_compiled_or_refused_but_never_crashes(tmp_path):
    models = [
        one_node(
            "Conv", [normal(1, 1, 4, 4), normal(1, 1, 2, 2)], pads=[1] * 4, strides=[1, 2], auto_pad="NOTSET"
        ),
        one_node("Resize", [normal(1, 2, 2), None, None, ints(1, 3, 3)], mode="linear"),
        one_node("LSTM", [normal(2, 1, 1), normal(1, 4, 1), normal(1, 4, 1)], hidden_size=1),
        one_node("Slice", [normal(4, 4), ints(1), ints(3), ints(1), ints(1)]),
        one_node("Mish", [normal(2)]),
    ]
    generator, refused = random.Random(0), 0
    for model, _ in models * 400:
        damaged = bytearray(model.SerializeToString())
        damaged[generator.randrange(len(damaged))] = generator.choice([0, 1, 2, 3, generator.randrange(256)])
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            lowered(tmp_path / "model.onnx")
        except CompileError:
            refused += 1
    assert 500 < refused < 2000


@pytest.mark.parametrize(("places", "shape"), [([2], (1,)), ([1, 0], (1, 2))])
def test_sparse_weights_and_their_indices(places, shape):
    def model(indices):
        made = parse("g (float[2, 2] x) => (y) { y = Add(x, w) }")
        parts = map(onnx.numpy_helper.from_array, (np.float32([5]), indices.reshape(shape)), ("w", "places"))
        made.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
        return made

    assert in_numpy(model(ints(*places)), {"x": np.ones((2, 2))})["y"].tolist() == [[1, 1], [6, 1]]
    assert "weight 'w': its sparse indices do not fit" in refusal(model(ints(*places) + 9))


def test_weights_inside_a_file(tmp_path):
    model = parse(
        "g (float[3] x) => (y) { all = Concat<axis = 0>(none, w)  y = Where(flags, x, all) }",
        none=normal(0), w=normal(3, seed=1), flags=[True, False, False],
    )  # fmt: skip
    path, feeds = tmp_path / "model.onnx", {"x": normal(3)}
    onnx.save(model, path)
    assert_same(in_numpy(path, feeds), in_onnx_runtime(model, feeds))
    model.graph.initializer[1].raw_data = b"1234"
    onnx.save(model, path)
    assert "weight 'w': its data does not fill its shape [3]" in refusal(path)


@pytest.fixture
def external(tmp_path):
    """A model with 16 MB of weights in a file of their own."""
    model, feeds = one_node("MatMul", [normal(1, 2048), normal(2048, 2048) / 64])
    path = tmp_path / "my models" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path, feeds


def test_external_data_is_not_copied(external):
    path, feeds = external
    assert_same(in_numpy(path, feeds), in_onnx_runtime(path, feeds))
    tracemalloc.start()
    graph = lowered(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(tensor.nbytes for tensor in graph.nodes[0].inputs) == 16 << 20
    assert peak < 1 << 20


def test_a_download_cache_of_links(external, tmp_path):
    path, feeds = external
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(path.parent / name)
    np.testing.assert_array_equal(
        in_numpy(tmp_path / "snapshot" / "model.onnx", feeds)["out0"], in_numpy(path, feeds)["out0"]
    )


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "is missing"), (b"1234", "is truncated"), (POINTER, "is a Git LFS")]
)
def test_external_data_that_is_not_there(external, content, cause):
    path, _ = external
    data = path.with_name("weights.bin")
    data.unlink()
    if content:
        data.write_bytes(content)
    assert f"'weights.bin' {cause}" in refusal(path)


def test_external_data_must_lie_beside_a_model_that_has_a_path(external, tmp_path):
    path, _ = external
    model = onnx.load(path, load_external_data=False)
    assert "pass the model's path" in refusal(model)
    path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("length", str((16 << 20) + 4), "is 16,777,220 bytes, but f32[2048, 2048] takes 16,777,216"),
        ("length", "4", "is 4 bytes, but"),
        ("offset", "-4", "the offset of its external data must be a number of bytes, not '-4'"),
        ("offset", "start", "must be a number of bytes"),
        ("offset", "8", "is truncated"),
        ("location", "{folder}/weights.bin", "must be named relative to the model's folder"),
        ("location", "C:\\weights.bin", "must be named relative"),
        ("location", "../my models/weights.bin", "outside the model's folder"),
        ("location", "link.bin", "outside the model's folder"),
        ("location", "loop.bin", "is missing"),
        ("location", "", "has no location"),
    ],
)
def test_external_data_that_breaks_the_specification(external, tmp_path, key, value, cause):
    path, _ = external
    with path.with_name("weights.bin").open("ab") as file:
        file.write(bytes(4))
    (tmp_path / "other.bin").touch()
    path.with_name("link.bin").symlink_to(tmp_path / "other.bin")
    path.with_name("loop.bin").symlink_to("loop.bin")
    model = onnx.load(path, load_external_data=False)
    (entry,) = (entry for entry in model.graph.initializer[0].external_data if entry.key == key)
    entry.value = value.format(folder=path.parent)
    path.write_bytes(model.SerializeToString())
    assert cause in refusal(path)


@pytest.mark.parametrize("threshold", [-0.1, 1.5, np.nan])
def test_a_suppression_threshold_outside_0_to_1(threshold):
    inputs = [normal(1, 5, 4), normal(1, 1, 5), np.int64([3]), np.float32([threshold])]
    model, _ = one_node("NonMaxSuppression", inputs, fed=(0, 1))
    assert f"its iou_threshold must be from 0 to 1, not {threshold}" in refusal(model)
