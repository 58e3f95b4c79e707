"""Goldens pass on a sound device, whatever the input, and half precision keeps what it cannot hold."""

import importlib
from functools import cache

import numpy as np
import onnx
import pytest

import cldnnc
import cldnnrt
from cldnnc.goldens.seeded import draw_inputs, seeded_inputs
from cldnnc.goldens.tolerances import reference_outputs
from cldnnrt import container
from cldnnrt.compare import mismatch
from tests.support import commands
from tests.support.commands import DIGITS, dense_chain, input_layout, layer, saved, topology
from tests.support.graphs import compiled, relative_error
from tests.support.layers import Net
from tests.support.lowering import prepare

X = {"x": np.random.default_rng(0).random((2, 8), np.float32)}


def self_test(bundle):
    with cldnnrt.load(bundle.to_bytes(), verify=False) as model:
        return model.self_test()


def run(bundle, inputs):
    with cldnnrt.load(bundle.to_bytes()) as model:
        return next(iter(model.run(inputs).values()))


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')


def digits_graph():
    return prepare(DIGITS / "topo.json", "generic").graphs[0]


def cancelling_sum():
    net = Net()
    return net.done(net.dense(net.image(1, 2000), 1))


@cache
def hundred_goldens(make_graph, precision):
    graph = make_graph()
    samples = [seeded_inputs(graph, seed) for seed in range(100)]
    return graph, [(inputs, reference_outputs(graph, inputs, precision)) for inputs in samples]


@pytest.mark.parametrize("precision", ["native", "f16"])
@pytest.mark.parametrize("make_graph", [digits_graph, cancelling_sum])
def test_no_false_alarm_in_100_random_inputs(make_graph, precision, target):
    graph, goldens = hundred_goldens(make_graph, precision)
    with cldnnrt.load(compiled(graph, target, precision=precision)) as model:
        for seed, (inputs, outputs) in enumerate(goldens):
            results = model.run(inputs)
            for name, golden in outputs.items():
                assert mismatch(results[name], golden.values, golden.rtol, golden.atol) is None, seed


@pytest.mark.parametrize("precision", ["native", "f16"])
def test_the_tolerance_covers_a_large_winograd_patch_twice(precision):
    net = Net()
    graph = net.done(net.relu(net.conv(net.bounded_image(1, 64, 24, 24), 64, 3)))
    inputs = seeded_inputs(graph)
    golden = reference_outputs(graph, inputs, precision)["y0"]
    with cldnnrt.load(compiled(graph, "auto", precision=precision)) as model:
        assert mismatch(model.run(inputs)["y0"], golden.values, golden.rtol / 2, golden.atol / 2) is None


def test_the_tolerance_follows_how_much_the_graph_amplifies_rounding():
    def tolerance(scale):
        model = dense_chain(scale)
        model["primitives"].append(layer("p", "softmax", "first.relu"))
        return reference_outputs(prepare(model, "generic").graphs[0], X, "native")["p"].rtol

    assert tolerance(0.1) < 5e-5 < tolerance(30) < 1e-3


def test_masked_elements_do_not_excuse_the_others():
    model = parse(
        "g (float[4, 50] x) => (float[4, 50] y) <float low = {-1e9}, float edge = {1}>"
        "{ far = Greater(x, edge) y = Where(far, low, x) }"
    )
    graph = prepare(model, "generic").graphs[0]
    assert reference_outputs(graph, seeded_inputs(graph), "native")["y"].atol < 1e-3


def test_goldens_go_to_the_plans_that_they_fit_and_the_others_get_random_ones():
    options = {"source": dense_chain(1, batch="batch"), "dims": {"batch": [2, 3]}}
    bundle = cldnnc.compile(**options, golden=X)
    assert self_test(bundle)
    contents = container.Container(bundle.to_bytes()).contents
    assert contents.blobs[contents.plans[0].golden.inputs["x"]] == X["x"].tobytes()
    assert bundle.to_bytes() == cldnnc.compile(**options, golden=[X, "random"]).to_bytes()


def test_expected_outputs_replace_the_reference(caplog):
    model = dense_chain(1, batch="batch")
    weights = np.reshape(model["primitives"][1]["values"], (8, 8))
    right = np.maximum(X["x"].astype(np.float64) @ weights.T, 0)
    options = {"source": model, "dims": {"batch": "1..3"}, "golden": X}
    assert self_test(cldnnc.compile(**options, expected={"first.relu": right}))
    assert not caplog.messages
    assert not self_test(cldnnc.compile(**options, expected={"first.relu": right + 0.01}))
    assert "--expected disagrees" in caplog.text
    assert self_test(cldnnc.compile(**options, expected={"first.relu": right + 0.01}, atol=0.02))
    assert not self_test(cldnnc.compile(**options, expected={"first.relu": right * np.nan}, atol=1e30))


def test_random_inputs_respect_indices_masks_and_domains():
    lookup = parse(
        "g (int64[2, 200] ids, int64[2, 200] attention_mask) => (float[2, 200] y)"
        "<float[5] table = {1, 2, 3, 4, 5}> { narrow = Cast<to = 6>(ids) found = Gather(table, narrow)"
        " weight = Cast<to = 1>(attention_mask) y = Mul(found, weight) }"
    )
    inputs = draw_inputs(prepare(lookup, "generic").graphs[0])
    assert set(inputs["ids"].flat) == set(range(5))
    assert set(inputs["attention_mask"].flat) == {0, 1}
    assert inputs["attention_mask"][:, 0].all()
    root = prepare(parse("g (float[50] x) => (float[50] y) { y = Sqrt(x) }"), "generic").graphs[0]
    assert (seeded_inputs(root)["x"] > 0).all()


def test_a_self_test_that_proves_little_is_called_out(caplog):
    model = topology(input_layout("x", 2, 8), layer("y", "activation", "x", function="log"))
    cldnnc.compile(model, "generic", golden={"x": -X["x"]})
    assert "holds NaN" in caplog.text


@pytest.mark.parametrize("scales", [(3e4, 1e-3, 1), (1e-7, 1e4, 1e3)], ids=["overflow", "underflow"])
def test_tensors_beyond_half_precision_stay_f32(scales, target, caplog):
    model, inputs = dense_chain(*scales), {"x": X["x"] * 4}
    expected = reference_outputs(prepare(model, "generic").graphs[0], inputs, "native")["third.relu"].values
    bundle = cldnnc.compile(model, target, "f16", golden=inputs)
    assert "first.relu" in bundle.kept_f32
    assert "second.relu" not in bundle.kept_f32
    assert "'first.relu' reaches" in caplog.text
    assert relative_error(run(bundle, inputs), expected) < 2e-3
    assert self_test(bundle)
    by_hand = cldnnc.compile(model, target, "f16", keep_f32="first*")
    assert relative_error(run(by_hand, inputs), expected) < 2e-3


def test_an_overflowing_tensor_that_fusion_renames_stays_f32():
    model = parse(
        "g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] up = {3e4, 3e4, 3e4, 1},"
        " float[2, 2] down = {1e-3, 0, 0, 1e-3}>"
        " { big = MatMul(x, up) turned = Transpose(big) kept = Relu(turned) y = MatMul(kept, down) }"
    )
    bundle = cldnnc.compile(model, precision="f16", golden={"x": np.full((2, 2), 2, np.float32)})
    assert bundle.kept_f32 == ["kept"]
    assert self_test(bundle)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["native", "f16"])
@pytest.mark.parametrize("sample", ["resnet50", "inception_v4"])
def test_the_large_samples_pass_their_self_test(sample, precision, target, tmp_path):
    if sample == "resnet50":
        pytest.importorskip("huggingface_hub")
    source = importlib.import_module(f"samples.{sample}.network").write(tmp_path)
    report = self_test(cldnnc.compile(source, target, precision, {"batch": 1}, golden="random"))
    assert report, str(report)


def test_verify_without_goldens_does_not_pass(tmp_path):
    commands.cldnnc(
        "compile", saved(tmp_path / "m.json", dense_chain(1)), "-o", tmp_path / "m.pkg", "--golden", "none"
    )
    assert "has no goldens" in commands.cldnnc("verify", tmp_path / "m.pkg", status=1).err
