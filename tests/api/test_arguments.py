"""`cldnnc.compile` refuses bad arguments with the cause, and finds the kind of a file."""

import json
import logging

import numpy as np
import onnx
import pytest

import cldnnc
import cldnnrt
from cldnnc.api.arguments import byte_count
from cldnnrt import container
from tests.support.commands import dense_chain, input_layout, layer, topology

MODEL = dense_chain(1, batch="batch")
RELU = '<ir_version: 10, opset_import: ["": 18]> g (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }'
X = {"x": np.ones((2, 8), np.float32)}


def plans(bundle):
    return container.Container(bundle.to_bytes()).contents.plans


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"precision": "fp16"}, "Did you mean 'f16'"),
        ({"precision": None}, "unknown precision None"),
        ({"target": "cpu-avx"}, "Did you mean 'cpu-avx2'"),
        ({"target": []}, "list of targets is empty"),
        ({"target": 3}, "target must be a string"),
        ({"dims": {"Batch": 1}}, "no dimension 'Batch' \\(did you mean 'batch'"),
        ({"dims": {}}, "--dim batch=N"),
        ({"dims": [1, 8]}, "dims must be a dict"),
        *(({"dims": {"batch": bad}}, "positive integers") for bad in (0, -1, 1.5, "8", True, [], [1, None])),
        ({"dims": {"batch": range(1, 10**12)}}, "limit of 256"),
        ({"dims": {"batch": range(1, 10**30)}}, "limit of 256"),
        ({"dims": {"batch": list(range(1, 300))}}, "299 plans, over the limit"),
        ({"shapes": {"image": (2, 8)}}, "no input 'image'.*inputs are 'x'"),
        ({"shapes": {"x": "2x8"}}, "must be integers"),
        ({"shapes": {"x": (3, 8)}}, "has to be"),
        ({"outputs": []}, "outputs is empty"),
        ({"outputs": ["frist"]}, "'first'"),
        ({"keep_f32": "head*"}, "no layer 'head\\*'"),
        ({"max_memory": "lots"}, "512MB"),
        ({"max_memory": 100}, "formed by these tensors"),
        ({"conversions": "y:u8"}, "the inputs are"),
        ({"pad": "sequence"}, "cannot pad 'sequence'"),
        ({"pad_values": {"x": 1}}, "which --pad does not pad"),
        ({"pad": "batch", "pad_values": {"x": 1e60}}, "does not fit"),
        ({"golden": {"y": np.ones((2, 8))}}, "missing input 'x'"),
        ({"golden": {"x": np.ones((3, 8))}}, "has shape \\(3, 8\\)"),
        ({"golden": "nowhere.npz"}, "cannot read 'nowhere.npz'"),
        ({"golden": 1}, "golden must be a dict"),
        ({"golden": "random", "expected": {"first.relu": X["x"]}}, "needs the --golden inputs"),
        ({"golden": X, "expected": {"y": X["x"]}}, "no output 'y'"),
        ({"golden": X, "expected": {"first.relu": np.ones(8)}}, "has shape \\(8,\\)"),
        ({"golden": X, "rtol": {"y": 1}}, "no output 'y'"),
        ({"golden": X, "atol": float("nan")}, "must be finite"),
        ({"atol": 0.1, "golden": "none"}, "--golden none omits"),
        ({"golden": ["none", "random"]}, "together with other goldens"),
        ({"tuning": "nowhere.json"}, "No such file"),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(cldnnc.CompileError, match=cause):
        cldnnc.compile(MODEL, **{"target": "generic", "dims": {"batch": 2}, **arguments})


@pytest.mark.parametrize("source", [None, 3, b"\x08\x07", [MODEL]])
def test_a_source_of_another_type_is_refused(source):
    with pytest.raises(cldnnc.CompileError, match="a model is a path"):
        cldnnc.compile(source, "generic")


def test_arguments_may_be_spelled_loosely():
    bundle = cldnnc.compile(
        MODEL, ["Generic", "generic", "CPU-NEON"], "F16", {"batch": np.array([4, 1, 4])}, outputs="first"
    )
    assert [(plan.target, plan.dims["batch"]) for plan in plans(bundle)] == [
        ("generic", 4), ("generic", 1), ("cpu-neon", 4), ("cpu-neon", 1),
    ]  # fmt: skip
    assert list(plans(bundle)[0].outputs) == ["first"]


def test_a_dimension_that_no_input_keeps_cannot_have_several_sizes():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[n] a, float[m] b) => (float[n] y, float[m] z)'
        "{ y = Relu(a) z = Relu(b) }"
    )
    with pytest.raises(cldnnc.CompileError, match="dimension 'm'"):
        cldnnc.compile(model, "generic", dims={"n": 2, "m": [1, 2]}, outputs=["y"])


@pytest.mark.parametrize("name", ["model.JSON", "model", "model.txt", "model.onnx"])
def test_a_topology_is_known_by_its_content(tmp_path, name):
    (tmp_path / name).write_text(json.dumps(dense_chain(1)), encoding="utf-8-sig")
    expected = cldnnc.compile(dense_chain(1), "generic").to_bytes()
    assert cldnnc.compile(tmp_path / name, "generic").to_bytes() == expected


@pytest.mark.parametrize("name", ["model.ONNX", "model", "model.json"])
def test_an_onnx_model_is_known_by_its_content(tmp_path, name):
    model = onnx.parser.parse_model(RELU)
    (tmp_path / name).write_bytes(model.SerializeToString())
    assert (
        cldnnc.compile(str(tmp_path / name), "generic").to_bytes()
        == cldnnc.compile(model, "generic").to_bytes()
    )


def test_a_bundle_is_not_a_model(tmp_path):
    cldnnc.compile(dense_chain(1), "generic").save(tmp_path / "model.pkg")
    with pytest.raises(cldnnc.CompileError, match="is a compiled bundle"):
        cldnnc.compile(tmp_path / "model.pkg", "generic")


def test_auto_says_what_it_took(caplog):
    with caplog.at_level(logging.INFO, "cldnnc"):
        (target,) = cldnnc.compile(dense_chain(1)).targets
    assert caplog.messages == [f"target auto: took {target}"]


@pytest.mark.parametrize(
    ("text", "size"),
    [(7, 7), ("4096", 4096), ("1.5 kB", 1500), ("2MiB", 2 << 20), ("1G", 1 << 30), ("512mb", 512_000_000)],
)
def test_sizes(text, size):
    assert byte_count(text) == size


def test_padding_trims_the_axes_that_follow_the_dimension():
    model = topology(
        input_layout("x", 4, "length"),
        layer("doubled", "eltwise", "x", "x", mode="sum"),
        layer("least", "reduce", "x", mode="min", axes=[1]),
    )
    bundle = cldnnc.compile(model, dims={"length": 4}, pad="length", pad_values={"x": np.inf})
    x = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
    with cldnnrt.load(bundle.to_bytes()) as loaded:
        results = loaded.run({"x": x})
    np.testing.assert_array_equal(results["doubled"], 2 * x)
    np.testing.assert_array_equal(results["least"].ravel(), x[:, 0])


def test_padding_is_refused_where_an_output_cannot_be_trimmed():
    model = topology(input_layout("x", 1, "length"), layer("twice", "concatenation", "x", "x", axis=1))
    with pytest.raises(cldnnc.CompileError, match=r"'twice' is \[1, 8\] at length=4 and \[1, 16\]"):
        cldnnc.compile(model, "generic", dims={"length": [4, 8]}, pad="length")
