"""`weights=` and `activations=`."""

import logging

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.api.quantization import Quantization
from cldnnc.ir import ops
from cldnnc.ir.blocks import blocks_of, holds_codes
from cldnnc.ir.verify import verify
from cldnnc.passes.quantization.scales import in_blocks
from cldnnc.reference.blocks import decoded
from tests.frontends.onnx.models import (
    in_numpy,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    parse,
    relative_error,
)

ERRORS = {"int4": 0.12, "int8": 0.01}
X = {"x": normal(5, 70)}


def quantized(model, weights="int4", activations=None, keep=()):
    (graph,), _ = Quantization(weights, activations, keep).applied([lowered(model)])
    verify(graph)
    return graph


def packed_names(graph):
    return sorted(tensor.name for tensor in graph.readers if holds_codes(tensor))


def on_x(body, **weights):
    return parse(f"g (float[5, 70] x) => (float[?, ?] y) {{ {body} }}", **weights)


def matrix_of(weights, like):
    return decoded(weights).T[: len(like), : like.shape[1]]


def test_the_search_beats_rounding_to_the_peak():
    matrix = normal(64, 256)
    blocks = matrix.reshape(-1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = relative_error(np.rint(blocks / steps).clip(-8, 7) * steps, blocks)
    assert relative_error(matrix_of(in_blocks("w", matrix, 4, None), matrix), matrix) < 0.92 * plain


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("size", "scales"), [(1, "f16"), (1e-20, "f32"), (1e20, "f32")])
def test_every_column_keeps_its_precision_and_its_zeros(bits, size, scales):
    matrix = normal(20, 70) * (normal(20, 70, seed=1) > -1)
    matrix[3] *= size
    matrix[4] = 0
    weights = in_blocks("w", matrix, bits, None)
    found = matrix_of(weights, matrix)
    assert weights.scales.dtype.name == scales
    assert relative_error(found[3], matrix[3].astype(np.float64)) < ERRORS[f"int{bits}"]
    assert not found[matrix == 0].any()


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = MatMul(x, w)", (70, 40)),
        ("y = Gemm<transB=1, alpha=0.5>(x, w)", (40, 70)),
        ('y = Einsum<equation="mk,nk->mn">(x, w)', (40, 70)),
        ("t = Transpose(x) y = MatMul(w, t)", (40, 70)),
        ("v = Concat<axis=1>(w, w) y = MatMul(x, v)", (70, 20)),
        ("h = Cast<to=10>(x) v = Cast<to=10>(w) p = MatMul(h, v) y = Cast<to=1>(p)", (70, 40)),
        ("h = Cast<to=16>(x) v = Cast<to=16>(w) p = MatMul(h, v) y = Cast<to=1>(p)", (70, 40)),
    ],
)
def test_products(weights, body, shape):
    model = on_x(body, w=normal(*shape))
    graph = quantized(model, weights)
    (op,) = (node.op for node in graph.nodes if isinstance(node.op, ops.MatMul))
    assert blocks_of(op).bits == int(weights[3:])
    assert not op.may_round
    assert 0 < relative_error(reference.run(graph, X)["y"], in_numpy(model, X)["y"]) < ERRORS[weights]


def language_model(tail="y = Identity(logits)"):
    table = normal(300, 64)
    return parse(
        f"""g (int64[9] ids) => (y) {{
            x = Gather(table, ids)
            cosines = Gather(angles, ids)
            query = MatMul(x, inner)
            turned = Mul(query, cosines)
            logits = MatMul(turned, head)
            {tail}
        }}""",
        table=table,
        angles=np.cos(table),
        inner=normal(64, 64) / 8,
        head=table.T.copy(),
    )


def test_tied_weights_are_held_once_and_rotary_tables_stay_exact(caplog):
    with caplog.at_level(logging.INFO, "cldnnc"):
        graph = quantized(model := language_model(), "int8")
    assert packed_names(graph) == ["inner", "table"]
    assert "stored 2 weight tensors as int8 in blocks of 32" in caplog.text
    assert "(a table of factors, not an embedding): 'angles'" in caplog.text
    feeds = {"ids": ints(*range(-4, 5))}
    assert relative_error(reference.run(graph, feeds)["y"], in_onnx_runtime(model, feeds)["y"]) < 0.02


@pytest.mark.parametrize(("keep", "left"), [("in*", ["table"]), ("query", ["table"]), ("head", ["inner"])])
def test_kept_layers_and_weights(keep, left):
    assert packed_names(quantized(language_model(), keep=(keep,))) == left


def test_what_a_decision_depends_on_stays_float():
    graph = quantized(language_model("y = Floor(logits)"), activations="int8")
    assert packed_names(graph) == ["inner"]
    assert [node.op.may_round for node in graph.nodes if isinstance(node.op, ops.MatMul)] == [True, False]


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (np.where(np.eye(70, 40), np.float32("inf"), normal(70, 40)), "not finite"),
        (np.where(np.eye(70, 40), np.float32("nan"), normal(70, 40)), "not finite"),
        (normal(70, 40) * np.logspace(0, -5, 70, dtype=np.float32)[:, None], "very unevenly"),
        (normal(70, 4), "small"),
    ],
)
def test_weights_that_are_left_alone(weights, cause, caplog):
    with caplog.at_level(logging.INFO, "cldnnc"):
        assert not packed_names(quantized(on_x("y = MatMul(x, w)", w=weights)))
    assert cause in caplog.text
    assert "--weights int4 changed nothing" in caplog.text


def test_terms_with_large_activations_get_the_smaller_errors():
    gains = np.where(np.arange(70) % 32 == 5, np.float32(30), np.float32(1))
    model = on_x("t = Tanh(x) h = Mul(t, gains) y = MatMul(h, w)", gains=gains, w=normal(70, 200))
    expected, graphs = in_onnx_runtime(model, X)["y"], [lowered(model)]
    (plain,), _ = Quantization("int4", importance={}).applied(graphs)
    (weighed,), settings = Quantization("int4").applied(graphs)
    (again,), _ = Quantization.from_record(settings.record()).applied(graphs)
    plain, weighed, again = (reference.run(graph, X)["y"] for graph in (plain, weighed, again))
    assert relative_error(weighed, expected) < 0.6 * relative_error(plain, expected)
    np.testing.assert_array_equal(again, weighed)


def test_convolutions_take_bytes_but_for_the_first_and_the_depthwise(target):
    model = parse(
        """g (float[1, 16, 9, 9] x) => (y) {
            a = Conv(x, first)
            b = Conv<group=128>(a, depthwise)
            y = Conv<pads=[1, 1, 1, 1]>(b, dense, bias)
        }""",
        first=normal(128, 16, 1, 1),
        depthwise=normal(128, 1, 5, 5),
        dense=normal(64, 128, 3, 3),
        bias=normal(64),
    )
    assert [x.name for x in quantized(model).readers if x.dtype.name == "i8"] == ["dense"]
    feeds = {"x": normal(1, 16, 9, 9)}
    with cldnnrt.load(cldnnc.compile(model, target, weights="int4").to_bytes()) as loaded:
        assert relative_error(loaded.run(feeds)["y"], in_onnx_runtime(model, feeds)["y"]) < ERRORS["int8"]


def test_weights_inside_a_loop_with_rows_that_vary(target):
    model = parse(
        """g (float[n, 64] x) => (y) {
            y = Loop(count, , x)<body = step (int64 i, bool go, float[n, 64] h) => (bool on, next) {
                on = Identity(go)
                product = MatMul(h, w)
                next = Tanh(product)
            }>
        }""",
        count=np.int64(3),
        w=normal(64, 64) / 8,
    )
    feeds, bundle = {"x": normal(3, 64)}, cldnnc.compile(model, target, dims={"n": "1..9"}, weights="int4")
    with cldnnrt.load(bundle) as loaded:
        assert 0.02 < relative_error(loaded.run(feeds)["y"], in_onnx_runtime(model, feeds)["y"]) < 0.2


def test_a_topology():
    weights = normal(40, 70)
    primitives = [
        {"type": "input_layout", "id": "x", "shape": [5, 70]},
        {"type": "data", "id": "w", "values": weights},
        {"type": "fully_connected", "id": "y", "inputs": ["x", "w"]},
    ]
    bundle = cldnnc.compile({"primitives": primitives}, weights="int4", activations="int8")
    with cldnnrt.load(bundle.to_bytes()) as model:
        assert 0.02 < relative_error(model.run(X)["y"], X["x"] @ weights.T) < ERRORS["int4"]


@pytest.mark.parametrize(("option", "known"), [("weights", "int4 or int8"), ("activations", "int8 or float")])
def test_unknown_settings(option, known):
    with pytest.raises(cldnnc.CompileError, match=f"{option} must be {known}, not 'q4'"):
        cldnnc.compile(language_model(), **{option: "q4"})
