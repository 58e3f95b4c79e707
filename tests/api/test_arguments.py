"""`cldnnc.compile` refuses bad arguments with the cause, and finds the kind of a file."""

import json
import logging

import numpy as np
import onnx
import pytest

import cldnnc
import cldnnrt
from cldnnc.api.arguments import byte_count
from cldnnc.bundle import debug
from cldnnrt import container
from cldnnrt.container import Container
from tests.frontends.onnx.models import ints, parse
from tests.support.commands import dense_chain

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
        ({"dims": {"batch": "8..1"}}, "must rise"),
        ({"dims": {"batch": "1..9..4"}}, "must rise"),
        ({"dims": {"batch": "0..0"}}, "must rise"),
        ({"dims": {"batch": "1..2000000000"}}, "end from 1 to"),
        ({"dims": {"batch": "1.."}}, "needs a range such as"),
        ({"dims": {"batch": "-1..4"}}, "needs a range such as"),
        ({"shapes": {"x": ("a..b", 8)}}, "the shape of 'x' needs a range"),
        ({"max_length": 0}, "must be from 1"),
        ({"max_length": {"frist": 5}}, "names 'frist', but no size depends on the data there"),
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


ROWS = parse(
    "g (float[?, length] x) => (float[a, b] twice, float[a, 1] least)"
    " { twice = Concat<axis = 1>(x, x) least = ReduceMin(x, one) }",
    one=ints(1),
)


def plans_of(**options):
    return Container(cldnnc.compile(ROWS, "generic", golden="none", **options).to_bytes()).contents.plans


def test_pad_takes_shorter_inputs_exactly():
    bundle = cldnnc.compile(ROWS, dims={"length": 8}, shapes={"x": (4, 8)}, pad="length")
    x = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
    with cldnnrt.load(bundle.to_bytes()) as loaded:
        results = loaded.run({"x": x})
    np.testing.assert_array_equal(results["twice"], np.hstack([x, x]))
    np.testing.assert_array_equal(results["least"].ravel(), x[:, 0])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"shapes": {"x": ("0..3", "2..5..9")}}, {"x[0]": "0..2..3", "length": "2..5..9"}),
        ({"shapes": {"x": (1, "2..9")}, "dims": {"length": "2..3..9"}}, {"length": "2..3..9"}),
        ({"shapes": {"x": ("2..2", 4)}, "dims": {"length": "4..4"}}, {"length": 4}),
        ({"shapes": {"x": (1, 9)}, "dims": {"length": [9, 2, 4]}, "pad": "length"}, {"length": "1..4..9"}),
    ],
)
def test_the_ways_to_give_a_range(options, sizes):
    (plan,) = plans_of(**options)
    assert plan.sizes == sizes


def test_a_list_may_hold_ranges_and_the_narrowest_plan_runs():
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    with cldnnrt.load(cldnnc.compile(model, dims={"n": ["1..64", "1..8", 8, 1]}).to_bytes()) as loaded:
        for size, taken in ((1, 1), (7, "1..4..8"), (8, 8), (9, "1..32..64")):
            assert loaded.run({"x": np.ones(size)})["y"].tolist() == [-1] * size
            assert debug.current_plan(loaded).sizes == {"n": taken}
