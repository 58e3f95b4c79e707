"""Models with `precision="int8"`, against ONNX Runtime's float results."""

import logging
import re

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from tests.calibration.models import (
    calibrated,
    compiled,
    convolutional,
    error_in_numpy,
    error_of,
    perceptron,
    plans_of,
    samples,
    weights,
)
from tests.frontends.onnx.models import in_onnx_runtime, normal, parse, relative_error


@pytest.fixture(autouse=True)
def _messages(caplog):
    caplog.set_level(logging.INFO, "cldnnc")


def integer_layers(graph):
    products = (node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.MatMul))
    return {node.layers[-1] for node in products if next(node.op.expressions()).dtype is DType.i32}


def test_a_network_keeps_its_results_and_reports_their_error(target, caplog):
    model = convolutional()
    bundle = compiled(model, iter(samples(1, 3, 16, 16)), target)
    error = error_of(bundle, model, {"x": normal(1, 3, 16, 16)})
    assert 1e-3 < error < 0.02
    assert "quantised 8 of 8 layers" in caplog.text
    reported = re.search(r"output 'y' .* on 3 held-out samples: relative error (\S+)", caplog.text)
    assert error / 3 < float(reported[1]) < error * 3
    (plan,) = plans_of(bundle)
    assert plan.precision == "int8"
    floats = {group.result.name for group in plan.groups if group.result and group.result.data_type == "f32"}
    assert floats <= {"r", "y"}


def test_listed_and_ranged_sizes_share_their_integers(on_a_cpu):
    model, x = perceptron("n, 32"), normal(9, 32)
    bundle = compiled(model, {"x": normal(200, 32, seed=1)}, dims={"n": [4, "1..64"]})
    assert error_of(bundle, model, {"x": x}) < 0.03
    loaded = cldnnrt.load(bundle)
    np.testing.assert_allclose(loaded.run({"x": x[:4]})["y"], loaded.run({"x": x})["y"][:4], atol=1e-6)


def test_a_float_layer_before_a_quantiser_takes_f16_on_tensor_cores():
    options = {"persistent": False, "golden": "none"}
    text = """g (float[256, 64] x, float[64, 64] u) => (float[256, 64] y) {
        [first] a = MatMul(x, u)  y = MatMul(a, v)
    }"""
    given = [x | {"u": weights(64, 64)} for x in samples(256, 64, count=8)]
    (plan,) = plans_of(compiled(parse(text, v=weights(64, 64)), given, "nvidia-sm80", **options))
    group = next(group for group in plan.groups if "first" in group.layers and group.flops > 1 << 20)
    assert plan.launches[group.end_launch - 1].template.startswith("tensor")


def test_channels_in_any_units_keep_their_digits():
    units = np.float32(10) ** np.linspace(-4, 4, 32, dtype=np.float32)
    model = parse(
        "g (float[8, 32] x) => (float[8, 16] y) { y = MatMul(x, w) }", w=(weights(16, 32) / units).T
    )
    graph = calibrated(model, [{"x": x["x"] * units} for x in samples(8, 32, count=30)])
    assert integer_layers(graph) == {"y"}
    assert error_in_numpy(graph, model, {"x": normal(8, 32) * units}) < 0.03


def test_layers_with_the_same_pruned_features_have_their_own_scales():
    matrices = {name: weights(32, 32, seed=seed) for seed, name in enumerate("uv")}
    for matrix in matrices.values():
        matrix[:, [0, 16, 31]] = 0
    text = "g (float[8, 32] x) => (y) { a = MatMul(x, u)  b = Mul(a, gain)  y = MatMul(b, v) }"
    model = parse(text, gain=np.float32(8), **matrices)
    graph = calibrated(model, samples(8, 32))
    assert integer_layers(graph) == {"a", "y"}
    assert error_in_numpy(graph, model, {"x": normal(8, 32)}) < 0.03


def test_a_window_whose_outer_taps_meet_only_padding():
    text = "g (float[1, 16, 4, 9] x) => (y) { y = Conv<dilations = [6, 6], pads = [6, 6, 6, 6]>(x, w) }"
    model = parse(text, w=weights(16, 16, 3, 3))
    graph = calibrated(model, samples(1, 16, 4, 9))
    assert integer_layers(graph) == {"y"}
    assert error_in_numpy(graph, model, {"x": normal(1, 16, 4, 9)}) < 0.03


def test_the_layer_that_does_the_most_harm_stays_float(caplog):
    """One row is far larger than the rest until the norm, so no scale suits them all."""
    text = """g (float[8, 32] x) => (float[8, 32] y) {
        [first] a = MatMul(x, u)  b = Mul(a, rows)  [second] c = MatMul(b, v)
        d = LayerNormalization(c, ones)  [third] y = MatMul(d, w)
    }"""
    matrices = {name: weights(32, 32, seed=seed) for seed, name in enumerate("uvw")}
    model = parse(text, rows=np.float32([[300]] + [[1]] * 7), ones=np.ones(32, np.float32), **matrices)
    graph = calibrated(model, samples(8, 32))
    assert integer_layers(graph) == {"first", "third"}
    assert re.search(r"left 1 layer in float \(they do the most harm\):\n  'second'", caplog.text)
    assert error_in_numpy(graph, model, {"x": normal(8, 32)}) < 0.03


def test_kept_and_fragile_layers_stay_float(caplog):
    text = """g (float[8, 32] x) => (int64[8] y) {
        [first] a = MatMul(x, u)  [second] b = MatMul(a, v)  [third] c = MatMul(b, w)
        y = ArgMax<axis = 1, keepdims = 0>(c)
    }"""
    model = parse(text, **{name: weights(32, 32, seed=seed) for seed, name in enumerate("uvw")})
    assert integer_layers(calibrated(model, samples(8, 32), keep_f32=["sec*"])) == {"first"}
    assert "(named by --keep-f32): 'second'" in caplog.text
    assert "depends on them): 'third'" in caplog.text
    assert re.search(r"output 'y' .*% of the values differ", caplog.text)


def test_products_of_every_form(target):
    """Weights on the left, shared, transposed and grouped; a source behind views, and in a branch."""
    text = """g (float[2, 8, 6, 6] x, bool flag) => (float[2, 16, 36] a, float[2, 16] b,
            float[2, 8, 12, 12] c, float[2, 36, 8] d, float[2, 8, 2, 2] e, float[2, 36, 8] f) {
        flat = Reshape(x, rows)  a = MatMul(left, flat)
        all = Flatten(x)  b = Gemm<transB = 1, alpha = 0.5>(all, wide)
        c = ConvTranspose<strides = [2, 2]>(x, up)
        tokens = Transpose<perm = [0, 2, 1]>(flat)  once = MatMul(tokens, square)  d = MatMul(once, square)
        e = Conv<group = 2, dilations = [2, 2]>(x, grouped)
        f = If(flag) <then_branch = yes () => (float[2, 36, 8] p) { p = MatMul(tokens, other) },
                      else_branch = no () => (float[2, 36, 8] q) { q = MatMul(once, unreached) }>
    }"""
    shapes = {"left": (16, 8), "wide": (16, 288), "up": (8, 8, 2, 2), "grouped": (8, 4, 3, 3)}
    shapes |= dict.fromkeys(("square", "other", "unreached"), (8, 8))
    constants = {name: weights(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    model = parse(text, rows=np.array([2, 8, 36]), **constants)
    given = [x | {"flag": np.array(True)} for x in samples(2, 8, 6, 6)]
    assert integer_layers(calibrated(model, given)) >= {"a", "b", "c", "once", "d", "e"}
    bundle = compiled(model, given, target)
    for flag in (True, False):
        assert error_of(bundle, model, {"x": normal(2, 8, 6, 6), "flag": np.array(flag)}) < 0.03


def test_an_embedding_and_the_last_position(caplog):
    text = """g (int64[1, tokens] ids) => (float[1, tokens, 48] y) {
        a = Gather(table, ids)  b = MatMul(a, u)  c = Relu(b)  y = MatMul(c, v)
    }"""
    model = parse(text, table=normal(100, 32), u=weights(32, 32), v=weights(32, 48))
    rng = np.random.default_rng(0)
    given = [{"ids": rng.integers(0, 100, (1, length))} for length in range(4, 17)]
    bundle = compiled(model, given[1:], dims={"tokens": "1..16"}, last=["y"])
    assert "stored 1 weight tensor as int8" in caplog.text
    expected = in_onnx_runtime(model, given[0])["y"][:, -1:]
    assert relative_error(cldnnrt.load(bundle).run(given[0])["y"], expected) < 0.04


def test_samples_are_steps_of_a_model_with_state():
    """The state grows far beyond what one step makes of zeros."""
    text = """g (float[4, 32] x, float[4, 32] total) => (float[4, 16] y, float[4, 32] next) {
        size = Abs(x)  next = Add(total, size)  y = MatMul(next, w)
    }"""
    model = parse(text, w=weights(32, 16))
    loaded = cldnnrt.load(compiled(model, samples(4, 32), state={"next": "total"}))
    state = np.zeros((4, 32), np.float32)
    for feeds in samples(4, 32, count=8, first=50):
        result, expected = loaded.run(feeds), in_onnx_runtime(model, feeds | {"total": state})
        state = expected["next"]
    assert relative_error(result["y"], expected["y"]) < 0.03


def test_a_cache_starts_again_where_a_sample_does_not_continue_it():
    text = """g (float[1, new, 32] x, float[1, old, 32] past, float[1, all, 1] mask)
            => (float[1, 1, 16] y, float[1, all, 32] present) {
        rows = MatMul(x, u)  present = Concat<axis = 1>(past, rows)  masked = Mul(present, mask)
        mean = ReduceMean(masked, one)  y = MatMul(mean, v)
    }"""
    model = parse(text, u=weights(32, 32), v=weights(32, 16), one=np.array([1]))
    steps = [(3, 3), (1, 4), (1, 5), (2, 2), (1, 3)] * 2
    given = [
        {"x": normal(1, new, 32, seed=n), "mask": np.ones((1, length, 1), np.float32)}
        for n, (new, length) in enumerate(steps)
    ]
    dims = {"new": "1..4", "old": "0..8"}
    loaded = cldnnrt.load(compiled(model, given, dims=dims, state={"present": "past"}))
    expected = in_onnx_runtime(model, given[0] | {"past": normal(1, 0, 32)})
    assert relative_error(loaded.run(given[0])["y"], expected["y"]) < 0.05


def test_weights_fit_the_fastest_sums_where_the_source_has_digits_to_spare():
    units = np.float32([40] + [1] * 63).reshape(1, 64, 1, 1)
    text = "g (float[1, 64, 32, 32] x) => (float[1, 64, 32, 32] y) { y = Conv(x, w) }"
    model = parse(text, w=weights(64, 64, 1, 1) / units)
    graph = calibrated(model, [{"x": x["x"] * units} for x in samples(1, 64, 32, 32, count=8)])
    codes = reference.evaluate_operand(graph.producers[graph.outputs["y"]].op.weights, {})
    sums = codes.reshape(64, -1, 4, 2, 2)
    assert max(np.maximum(sign * sums, 0).sum((2, 4)).max() for sign in (1, -1)) <= 128
    assert error_in_numpy(graph, model, {"x": normal(1, 64, 32, 32) * units}) < 0.03


def test_a_pytorch_module_takes_tensors():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).eval()
    x, given = torch.randn(8, 32), ((torch.randn(8, 32),) for _ in range(20))
    bundle = cldnnc.compile(module, precision="int8", calibration=given, example_inputs=(x,))
    (result,) = cldnnrt.load(bundle).run({"input": x.numpy()}).values()
    assert 1e-3 < relative_error(result, module(x).detach().numpy()) < 0.03
