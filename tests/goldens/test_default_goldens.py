"""Every bundle tests itself: cheaply, the same each time, and never raising a false alarm over a near tie."""

import math
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.bundle import writer
from cldnnc.goldens.crop import last_item
from cldnnc.goldens.seeded import draw_inputs
from cldnnrt.container import Container
from tests.frontends.onnx.models import floats, ints, normal, parse
from tests.support.commands import input_layout, layer, topology
from tests.support.lowering import prepare


def contents_of(bundle):
    return Container(bundle.to_bytes()).contents


def golden_of(bundle):
    return contents_of(bundle).plans[0].golden


def with_wrong_weights(bundle, spoil=lambda data: np.roll(data, 4)):
    contents = contents_of(bundle)
    places = [place for launch in contents.plans[0].launches for place in launch.arguments]
    largest = max(
        (place.index for place in places if place.space == "weight"), key=lambda at: contents.blobs[at].nbytes
    )
    blobs = list(contents.blobs)
    blobs[largest] = memoryview(spoil(np.frombuffer(blobs[largest], np.uint8)))
    return writer.to_bytes(replace(contents, blobs=tuple(blobs)))


def images(batch):
    return parse(
        f"g (float[{batch}, 8, 48, 48] x) => (float[{batch}, 16, 46, 46] y) {{ c = Conv(x, w) y = Relu(c) }}",
        w=normal(16, 8, 3, 3),
    )


@pytest.mark.parametrize("batch", [1, 32])
def test_the_default_self_test_is_small_and_finds_a_fault(batch, target):
    bundle, bare = (cldnnc.compile(images(batch), target, **options) for options in ({}, {"golden": "none"}))
    assert golden_of(bare) is None
    assert len(bundle.to_bytes()) - len(bare.to_bytes()) < 60_000
    cldnnrt.load(bundle.to_bytes()).close()
    with pytest.raises(cldnnrt.DeviceError, match="self-test"):
        cldnnrt.load(with_wrong_weights(bundle))


def test_many_plans_share_one_budget():
    def size(golden):
        return len(cldnnc.compile(images("n"), "generic", dims={"n": range(1, 13)}, golden=golden).to_bytes())

    assert size("random") - size("none") < 60_000


def test_the_bytes_do_not_depend_on_the_number_of_threads():
    model = parse("g (float[200, 999] x) => (float[200, 300] y) { y = MatMul(x, w) }", w=normal(999, 300))
    found = set()
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            found.add(cldnnc.compile(model, "generic").to_bytes())
    assert len(found) == 1


@pytest.mark.parametrize(
    ("body", "computed"),
    [
        ("p = MatMul(x, w) s = Softmax(p) y = Concat<axis = 2>(s, x)", 1),
        ("r = Reshape(x, rows) p = MatMul(r, w) q = CumSum(p, one) y = Reshape(q, back)", 1),
        ("v, at = TopK(x, two) y = GatherElements<axis = 2>(x, at)", 1),
        ("c = Conv<pads = [1, 1]>(x, taps) y = MaxPool<kernel_shape = [2]>(c)", 1),
        ("m = ReduceMean(x, zero) y = Sub(x, m)", 6),
        ("y = Softmax<axis = 0>(x)", 6),
        ("y = Slice(x, last, before, zero, last)", 1),
    ],
)
def test_the_last_item_is_computed_from_just_what_it_depends_on(body, computed):
    model = parse(
        f"g (float[6, 3, 4] x) => (float[a, b, c] y) {{ {body} }}",
        w=normal(4, 4), taps=normal(2, 3, 3), rows=ints(18, 4), back=ints(6, 3, 4), one=np.int64(1),
        two=ints(2), zero=ints(0), last=ints(-1), before=ints(-9),
    )  # fmt: skip
    graph = prepare(model, "generic").graphs[0]
    crop, inputs = last_item(graph), draw_inputs(graph)
    (source,), result = crop.graph.inputs.values(), crop.graph.outputs["y"]
    assert source.shape[0] == computed
    part = reference.run(crop.graph, {"x": crop.part_of(source, inputs["x"])})["y"]
    whole = reference.run(graph, inputs)["y"]
    np.testing.assert_allclose(
        part.ravel(),
        whole.flat[crop.in_whole(result, np.arange(part.size), part.shape, whole.shape)],
        atol=1e-6,
    )
    np.testing.assert_allclose(part[-1], whole[-1], atol=1e-6)


def tied(ending, **weights):
    """Columns that are equal but for the order of their sums, so that every device ranks them its own way."""
    rng = np.random.default_rng(0)
    spread = np.stack([rng.permutation(normal(64)) for _ in range(40)], 1)
    return parse(
        "g (float[3, 1] x) => (int64[a, b] y)"
        f" {{ wide = Expand(x, size) scores = MatMul(wide, w) {ending} }}",
        w=spread, size=ints(3, 64), **weights,
    )  # fmt: skip


TIES = {
    "sort": tied("top, y = TopK(scores, five)", five=ints(5)),
    "arg max": tied("y = ArgMax<axis = 1>(scores)"),
    "count": tied("m = ReduceMean(scores, one) g = Greater(scores, m) y = NonZero(g)", one=ints(1)),
    "suppression": tied(
        "s = Unsqueeze(scores, zero) y = NonMaxSuppression(boxes, s, five, half)",
        zero=ints(0), five=ints(5), half=floats(0.5), boxes=normal(1, 40, 4),
    ),
}  # fmt: skip


@pytest.mark.parametrize("precision", ["native", "f16"])
@pytest.mark.parametrize("name", TIES)
def test_what_comes_before_a_near_tie_is_compared(name, precision, target):
    bundle = cldnnc.compile(TIES[name], target, precision)
    assert not golden_of(bundle).outputs
    assert golden_of(bundle).probes
    with cldnnrt.load(bundle.to_bytes()) as model:
        assert list(model.outputs) == ["y"]
    contents = contents_of(bundle)
    plan = contents.plans[0]
    silent = replace(plan, golden=replace(plan.golden, inputs={"x": len(contents.blobs)}))
    other_inputs = replace(
        contents, plans=(silent,), blobs=(*contents.blobs, memoryview(floats(7).tobytes()))
    )
    with pytest.raises(cldnnrt.DeviceError, match="self-test"):
        cldnnrt.load(writer.to_bytes(other_inputs))


def test_a_clear_ranking_is_compared_itself():
    model = parse(
        "g (float[3, 8] x) => (int64[3, 2] y) { p = MatMul(x, w) top, y = TopK(p, two) }",
        w=normal(8, 6),
        two=ints(2),
    )
    golden = golden_of(cldnnc.compile(model, "generic"))
    assert (list(golden.outputs), golden.outputs["y"].atol, golden.probes) == (["y"], 0, {})


def test_a_clear_arg_max_is_compared_itself():
    model = parse(
        "g (float[3, 8] x) => (int64[3, 1] y) { p = MatMul(x, w) y = ArgMax<axis = 1>(p) }", w=normal(8, 6)
    )
    golden = golden_of(cldnnc.compile(model, "generic"))
    assert (golden.outputs["y"].positions, golden.probes) == (None, {})


def test_a_mask_is_compared_except_near_its_threshold(target):
    model = parse(
        "g (float[200, 64] x) => (bool[200, 64] y) { p = MatMul(x, w) y = Greater(p, zero) }",
        w=normal(64, 64),
        zero=floats(0),
    )
    bundle = cldnnc.compile(model, target, "f16")
    assert golden_of(bundle).outputs["y"].positions is not None
    assert not golden_of(bundle).probes
    with pytest.raises(cldnnrt.DeviceError, match="self-test"):
        cldnnrt.load(with_wrong_weights(bundle))


@pytest.mark.parametrize(
    "ending",
    ["y = Tan(p)", "r = Reciprocal(p) y = ReduceSum(r, last)", "y = Sqrt(p)", "s = Softmax(big) y = Log(s)"],
)
def test_poles_and_the_ends_of_domains_raise_no_alarm(ending, target):
    for seed in range(12):
        model = parse(
            "g (float[24, 64] x) => (float[a, b] y) { h = MatMul(x, v) t = Tanh(h) p = MatMul(t, w)"
            f" big = Mul(p, by) {ending} }}",
            v=normal(64, 64, seed=seed + 50) / 8, w=normal(64, 64, seed=seed + 99) / 4, last=ints(-1),
            by=floats(30),
        )  # fmt: skip
        with cldnnrt.load(cldnnc.compile(model, target, "f16").to_bytes(), verify=False) as loaded:
            assert loaded.self_test(), seed


def test_a_custom_kernel_gets_no_self_test_and_says_so(caplog):
    source = [
        "__kernel void twice(__global float *x, __global float *y)",
        "{ y[get_global_id(0)] = 2 * x[get_global_id(0)]; }",
    ]
    kernel = layer(
        "y", "custom_gpu_primitive", "x", source=source, entry_point="twice", output_layout={"shape": [1, 2]}
    )
    bundle = cldnnc.compile(topology(input_layout("x", 1, 2), kernel), "generic")
    assert "no self-test: a custom kernel" in caplog.text
    with cldnnrt.load(bundle.to_bytes()) as model:
        assert model.run({"x": [[1.0, 2.0]]})["y"].tolist() == [[2, 4]]


def test_a_model_too_large_to_evaluate_says_so(caplog):
    model = parse(
        "g (float[1] x) => (float[1] y) { big = Expand(x, size) s = Exp(big) y = ReduceSum(s) }",
        size=ints(1 << 32),
    )
    assert golden_of(cldnnc.compile(model, "generic")) is None
    assert "no self-test: the model is too large" in caplog.text


def test_the_reference_has_an_exact_erf():

    x = np.concatenate(
        [np.linspace(-5, 5, 99_991), np.geomspace(1e-30, 1, 999), [np.inf, -np.inf, np.nan]]
    ).astype(np.float32)
    graph = prepare(parse(f"g (float[{x.size}] x) => (float[n] y) {{ y = Erf(x) }}"), "generic").graphs[0]
    np.testing.assert_allclose(reference.run(graph, {"x": x})["y"], list(map(math.erf, x)), rtol=2.5e-7)


def test_bf16_compares_early_residual_sums_where_a_large_feature_widens_the_outputs_tolerance():
    layers = " ".join(
        f"p{n} = MatMul(x{n}, w{n})  t{n} = Tanh(p{n})  x{n + 1} = Add(x{n}, t{n})" for n in range(3)
    )
    model = parse(
        f"""g (float[4, 64] x0) => (float[4, 64] y) {{ {layers}
            large = Add(x3, offsets)  y = MatMul(large, head) }}""",
        offsets=np.tile(floats(1000, -1000), 32), head=np.repeat(normal(32, 64), 2, 0),
        **{f"w{n}": normal(64, 64, seed=n) / 8 for n in range(3)},
    )  # fmt: skip
    contents = contents_of(cldnnc.compile(model, precision="bf16"))
    assert cldnnrt.load(writer.to_bytes(contents)).self_test()
    weights = (x.index for x in contents.plans[0].launches[0].arguments if x.space == "weight")
    blobs, first = list(contents.blobs), next(weights)
    blobs[first] = memoryview(np.roll(np.frombuffer(blobs[first], np.uint8), 4))
    report = cldnnrt.load(writer.to_bytes(replace(contents, blobs=tuple(blobs))), verify=False).self_test()
    assert not report and "tensor 'x1'" in str(report)
