"""Normalising rows that hardly differ from their mean, against numpy in f64."""

import numpy as np
import pytest

from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import build_plan, lay_out
from cldnnc.backend.plan.pool import Pool
from cldnnc.backend.plan.ports import interface
from cldnnc.backend.targets import find_target
from cldnnc.ir import ops
from tests.frontends.onnx.models import (
    assert_same,
    check,
    floats,
    in_numpy,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    on_device,
    parse,
)
from tests.support import graphs
from tests.support.gpu import runnable

CONSTANTS = (0.1, -1234.567, 7e9, 1e30)
CENTRED = "mean = ReduceMean(x, last)  centred = Sub(x, mean)"
DIVIDED = "spread = ReduceMean(squares, last)  sum = Add(spread, tiny)  root = Sqrt(sum)"
FORMS = {
    "layer": "y = LayerNormalization<epsilon = 1e-12>(x, gains)",
    "instance": "y = InstanceNormalization<epsilon = 1e-12>(x, one, zero)",
    "group": "y = GroupNormalization<epsilon = 1e-12, num_groups = 1>(x, one, zero)",
    "mvn": "y = MeanVarianceNormalization<axes = [2]>(x)",
    "pow": f"{CENTRED}  squares = Pow(centred, two)  {DIVIDED}  y = Div(centred, root)",
    "mul": f"{CENTRED}  squares = Mul(centred, centred)  {DIVIDED}  twin = Sub(x, mean)  y = Div(twin, root)",
}


def model_of(nodes, shape):
    weights = {"one": floats(1), "zero": floats(0), "two": np.float32(2), "tiny": np.float32(1e-12)}
    text = f"g (float{list(shape)} x) => (float[?, ?, ?] y) {{ {nodes} }}"
    return parse(text, 21, gains=np.ones(shape[-1], np.float32), last=ints(-1), **weights)


def hard_rows(length):
    noise = normal(length)
    rows = [np.full(length, value) for value in CONSTANTS] + [noise, 1000 + noise / 1000, noise / 100 - 3e4]
    rows += [np.r_[first, noise[1:]] for first in (1e9, np.inf, np.nan)]
    return np.array(rows, np.float32)[:, None]


def assert_normalised(result, x, form="layer"):
    with np.errstate(invalid="ignore"):
        centred = x - x.mean(-1, np.float64, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True)
        expected = centred / (np.sqrt(variance) + 1e-9 if form == "mvn" else np.sqrt(variance + 1e-12))
    assert not result[: len(CONSTANTS)].any()
    np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("form", FORMS)
def test_flat_rows(target, form):
    x = hard_rows(768)
    model = model_of(FORMS[form], x.shape)
    assert_normalised(on_device(model, {"x": x}, target=target)["y"], x, form)
    assert_normalised(in_numpy(model, {"x": x})["y"], x, form)


@pytest.mark.parametrize("length", [5, 1001, 20_000])
def test_flat_rows_with_a_tail_or_in_chunks(target, length):
    x = hard_rows(length)
    assert_normalised(on_device(model_of(FORMS["layer"], x.shape), {"x": x}, target=target)["y"], x)


@pytest.mark.parametrize("length", [96, 3000])
def test_flat_rows_with_nvidias_shuffles(length):
    x = hard_rows(length)
    graph = lowered(model_of(FORMS["layer"], x.shape))
    assert_normalised(graphs.run(graph, runnable("nvidia-sm80"), {"x": x})["y"], x)


def test_the_mean_that_a_layer_norm_returns():
    x = hard_rows(768)
    model = model_of("z, y = LayerNormalization(x, gains)", x.shape)
    expected = x.mean(-1, np.float64, keepdims=True)
    np.testing.assert_allclose(in_numpy(model, {"x": x})["y"], expected, rtol=2e-7, atol=1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_the_correction_costs_no_launch_and_no_pass(form):
    graph = lowered(model_of(FORMS[form], (64, 1, 768)))
    laid_out = lay_out(graph, find_target("cpu-avx2"), Options())
    (row,) = (node for node in laid_out.nodes if not node.is_view)
    assert isinstance(row.op, ops.Row)
    pool = Pool()
    build_plan(laid_out, interface(graph, {}), pool)
    assert sum(program.source.count("run = 0;") for program in pool.programs) == 2


@pytest.mark.parametrize(
    "nodes",
    [
        f"{CENTRED}  squares = Pow(centred, two)  y = ReduceMean(squares)",
        f"{CENTRED}  squares = Pow(centred, two)  y = ReduceSum(squares, last)",
        f"{CENTRED}  squares = Mul(centred, x)  y = ReduceMean(squares, last)",
        f"{CENTRED}  squares = Pow(centred, one)  y = ReduceMean(squares, last)",
        f"{CENTRED}  squares = Mul(centred, centred)  y = ReduceMean<keepdims = 0>(squares, last)",
        "mean = ReduceMean<keepdims = 0>(x, last)  y = Sub(x, mean)",
        "mean = ReduceMean(x, last)  y = Sub(mean, x)",
    ],
)
def test_what_only_resembles_a_normalisation(nodes):
    check(model_of(nodes, (4, 4, 4)), {"x": normal(4, 4, 4)})


def test_every_layer_of_a_spelled_out_norm_can_be_kept_in_f32():
    model, feeds = model_of(FORMS["pow"], (2, 1, 8)), {"x": normal(2, 1, 8)}
    for node in model.graph.node:
        node.name = f"layer of {node.output[0]}"
    results = on_device(model, feeds, precision="f16", keep_f32=[node.name for node in model.graph.node])
    assert_same(results, in_onnx_runtime(model, feeds))
