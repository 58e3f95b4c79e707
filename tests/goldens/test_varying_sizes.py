"""Goldens of plans with ranges, and with sizes that depend on data."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.goldens.crop import last_item
from cldnnc.goldens.sample_sizes import sample_sizes, size_values
from cldnnc.goldens.seeded import draw_inputs
from cldnnc.goldens.trials import Trials
from tests.frontends.onnx.models import floats, ints, normal, parse
from tests.goldens.test_default_goldens import contents_of, with_wrong_weights
from tests.support.lowering import prepare

WEIGHTS = normal(8, 6)
DENSE = parse("g (float[n, 8] x) => (float[n, 6] y) { y = MatMul(x, w) }", w=WEIGHTS)
IMAGES = parse(
    "g (float[n, 8, h, w] x) => (float[n, 16, a, b] y) { c = Conv(x, taps) y = Relu(c) }",
    taps=normal(16, 8, 3, 3),
)


def goldens_of(bundle):
    return contents_of(bundle).plans[0].goldens


def passes(bundle):
    with cldnnrt.load(bundle.to_bytes(), verify=False) as model:
        return model.self_test()


def test_a_range_is_tried_at_two_small_sizes_in_the_usual_bytes(target):
    dims = {"n": "1..8", "h": "3..512", "w": "3..512"}
    bundle, bare = (cldnnc.compile(IMAGES, target, dims=dims, golden=kind) for kind in ("random", "none"))
    larger, smallest = (golden.sizes for golden in goldens_of(bundle))
    assert smallest == (1, 3, 3)
    assert len(set(larger)) == 3
    assert all(size % 2 and 1 < size < 200 for size in larger)
    assert len(bundle.to_bytes()) - len(bare.to_bytes()) < 60_000
    assert passes(bundle)
    with pytest.raises(cldnnrt.DeviceError, match=r"at 'n'=\d+, 'h'=\d+, 'w'=\d+: output 'y' differs"):
        cldnnrt.load(with_wrong_weights(bundle)).warmup()  # which builds every tier


@pytest.mark.parametrize(
    ("body", "is_valid"),
    [
        ("r = Reshape(x, fourteens) y = Relu(r)", lambda n, m: n % 14 == 0),
        ("y = Concat<axis = 0>(u, v)", lambda n, m: n == m),
        ("y = Gather(x, twenty)", lambda n, m: n > 20),
    ],
)
def test_the_sizes_are_ones_that_the_model_takes(body, is_valid):
    model = parse(
        f"g (float[n] x, float[m] z) => (float[a, b] y)"
        f" {{ u = Unsqueeze(x, zero) v = Unsqueeze(z, zero) {body} }}",
        fourteens=ints(-1, 14), zero=ints(0), twenty=np.array([[20]]),
    )  # fmt: skip
    choices = sample_sizes(prepare(model, "generic", dims={"n": "1..100", "m": "2..90"}).graphs[0])
    assert len(set(choices)) == 2
    assert all(is_valid(*sizes) for sizes in choices)


def test_random_indices_stay_within_the_actual_size(target):
    model = parse("g (float[n, 4] x, int64[50] at) => (float[50, 4] y) { y = Gather(x, at) }")
    inputs = draw_inputs(prepare(model, "generic", dims={"n": "1..99"}).graphs[0], sizes=(3,))
    assert set(inputs["at"]) == {0, 1, 2}
    bundle = cldnnc.compile(model, target, dims={"n": "1..99"})
    assert [list(golden.outputs) for golden in goldens_of(bundle)] == [["y"], ["y"]]
    assert passes(bundle)


def test_what_follows_a_wrong_index_is_not_compared(target):
    model = parse(
        "g (float[n, 4] x, int64[5] at) => (float[5, 4] y, float[n, 4] z)"
        " { far = Add(at, many) y = Gather(x, far) z = Exp(x) }",
        many=ints(80),
    )
    bundle = cldnnc.compile(model, target, dims={"n": "1..99"})
    assert [list(golden.outputs) for golden in goldens_of(bundle)] == [["z"], ["z"]]
    assert passes(bundle)


def test_a_large_batch_is_computed_for_its_last_item():
    graph = prepare(IMAGES, "generic", dims={"n": "1..8", "h": "3..20", "w": 9}).graphs[0]
    sizes, inputs = size_values(graph, (3, 7)), draw_inputs(graph, sizes=(3, 7))
    crop = last_item(graph, sizes)
    part = crop.part_of(crop.graph.inputs["x"], inputs["x"])
    assert part.shape == (1, 8, 7, 9)
    trials = Trials(crop.graph, {"x": part}, "native", sizes)
    list(trials.steps())
    found = trials.value(crop.graph.outputs["y"])
    np.testing.assert_allclose(found, reference.run(graph, inputs)["y"][2:], atol=1e-5)


def test_given_goldens_of_any_size_are_all_kept(target, caplog):
    samples = [{"x": normal(n, 8)} for n in (7, 0, 2)]
    answers = [{"y": sample["x"] @ WEIGHTS} for sample in samples]
    options = {"source": DENSE, "target": target, "dims": {"n": "0..9"}}
    bundle = cldnnc.compile(**options, golden=samples, expected=answers)
    assert [golden.sizes for golden in goldens_of(bundle)] == [(7,), (0,), (2,)]
    assert passes(bundle)
    assert not caplog.messages
    answers[2]["y"] += 0.1
    assert "at 'n'=2" in str(passes(cldnnc.compile(**options, golden=samples, expected=answers)))
    with pytest.raises(cldnnc.CompileError, match=r"has shape \(7, 6\), but the output has \(2, 6\)"):
        cldnnc.compile(**options, golden=samples[2], expected=answers[0])
    with pytest.raises(cldnnc.CompileError, match=r"0\.\.9"):
        cldnnc.compile(**options, golden={"x": normal(10, 8)})


def test_one_given_golden_gets_a_random_one_of_another_size():
    bundle = cldnnc.compile(DENSE, "generic", dims={"n": "1..9"}, golden={"x": normal(1, 8)})
    given, seeded = goldens_of(bundle)
    assert given.sizes == (1,) != seeded.sizes


def test_a_clear_count_is_compared_with_what_follows(target):
    model = parse(
        "g (float[n, 8] x) => (float[k] y) { p = MatMul(x, w) g = Greater(p, zero) r = Reshape(g, all)"
        " kept = Compress(p, r) y = Exp(kept) }",
        w=WEIGHTS, zero=floats(0), all=ints(-1),
    )  # fmt: skip
    x = normal(3, 8)
    bundle = cldnnc.compile(model, target, dims={"n": "1..9"}, golden={"x": x})
    assert goldens_of(bundle)[0].outputs["y"].shape == ((x @ WEIGHTS > 0).sum(),)
    assert passes(bundle)


@pytest.mark.parametrize("precision", ["native", "f16"])
@pytest.mark.parametrize(
    "count",
    [
        "m = ReduceMean(scores, one) g = Greater(scores, m) at = NonZero(g) size = Size(at)",
        "q = Div(scores, first) h = Mul(q, half) r = Round(h)"
        " s = ReduceSum<keepdims = 0>(r) size = Cast<to = 7>(s)",
    ],
    ids=["comparison", "rounding"],
)
def test_a_count_in_doubt_leaves_out_what_follows_and_probes_what_varies(count, precision, target):
    rng = np.random.default_rng(0)
    tied = np.stack([rng.permutation(normal(64)) for _ in range(40)], 1)
    model = parse(
        "g (float[n, 1] x) => (float[k] y, float[1] total) { wide = Expand(x, row) scores = MatMul(wide, w)"
        f" first = Gather<axis = 1>(scores, zero) {count} steps = Range(start, size, step)"
        " y = Cast<to = 1>(steps) total = ReduceSum(y) }",
        w=tied, row=ints(1, 64), one=ints(1), zero=ints(0), half=floats(0.5),
        start=np.int64(0), step=np.int64(1),
    )  # fmt: skip
    bundle = cldnnc.compile(model, target, precision, dims={"n": "1..9"}, max_length=1000)
    assert [(bool(x.outputs), bool(x.probes)) for x in goldens_of(bundle)] == [(False, True)] * 2
    assert passes(bundle)
    with pytest.raises(cldnnrt.DeviceError, match="self-test"):
        cldnnrt.load(with_wrong_weights(bundle, np.zeros_like))


def test_a_random_sample_past_the_maximum_length_still_passes(target):
    model = parse("g (float[200] x) => (int64[1, k] y) { y = NonZero(x) }")
    bundle = cldnnc.compile(model, target, max_length=10)
    assert goldens_of(bundle)[0].outputs["y"].shape == (1, 10)
    assert passes(bundle)
