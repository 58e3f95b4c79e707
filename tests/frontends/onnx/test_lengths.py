"""Sizes that depend on the data, and their maximum lengths."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.bundle.debug import run_poisoned
from cldnnc.frontends.source import Range
from tests.frontends import ranged
from tests.frontends.onnx.models import (
    assert_same,
    floats,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    parse,
    refusal,
)

PICKED = "keep = Greater(x, zero)  picked = Compress<axis = 0>(x, keep)"
FILLED = "g (int64[1] n) => (y) { y = ConstantOfShape(n) }"


def picking(nodes, length=12):
    return parse(
        f"g (float[{length}] x) => (y) {{ {PICKED}  {nodes} }}", zero=np.float32(0), i0=ints(0), i1=ints(1)
    )


def with_positives(count, length=12):
    return {"x": np.random.default_rng(count).permutation(count - 0.5 - np.arange(length, dtype=np.float32))}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum(picked)",
        "y = Softmax(picked)",
        "y = Concat<axis = 0>(picked, x, picked)",
        "rows = Unsqueeze(picked, i1)  y = Mul(rows, picked)",
        "n = Shape(picked)  y, places = TopK(x, n)",
        "n = Shape(picked)  y = Tile(picked, n)",
        "places = NonZero(keep)  t = Transpose(places)  minus = Neg(picked)  y = ScatterND(x, t, minus)",
        'boxes = Unsqueeze(picked, i0)  y = Einsum<equation = "ai,aj->ij">(boxes, boxes)',
    ],
)
def test_a_length_flows_on(nodes):
    model = picking(nodes)
    ours = ranged.in_numpy(lowered(model))
    for count in (12, 5, 1, 0):
        assert_same(ours.run(with_positives(count)), in_onnx_runtime(model, with_positives(count)))


@pytest.mark.parametrize("name", ["*", "picked"])
def test_a_maximum_holds_where_the_size_arises_and_derived_sizes_follow(name):
    graph = lowered(picking("y = Concat<axis = 0>(picked, picked)"), max_lengths={name: 4})
    assert graph.outputs["y"].shape == (8,)


def test_a_name_wins_over_the_maximum_for_all():
    assert lowered(picking("y = Neg(picked)"), max_lengths={"*": 3, "picked": 7}).outputs["y"].shape == (7,)


@pytest.mark.parametrize("name", ["*", "y"])
def test_a_maximum_also_lowers_the_bound_that_a_type_gives(name):
    model = parse("g (uint8[1] n) => (y) { wide = Cast<to = 7>(n)  y = ConstantOfShape(wide) }")
    assert lowered(model).outputs["y"].shape == (255,)
    assert lowered(model, max_lengths={name: 9}).outputs["y"].shape == (9,)


def test_a_name_at_which_no_size_arises_is_refused():
    model = picking("y = Neg(picked)")
    assert "did you mean 'picked'" in refusal(model, max_lengths={"pickd": 4})
    assert "the choices are 'picked'" in refusal(model, max_lengths={"y": 4})


def test_a_size_with_no_bound_asks_for_one():
    message = refusal(parse(FILLED))
    assert "has no bound; pass --max-length y=N" in message and "ConstantOfShape" in message


def test_a_bound_too_large_to_be_of_use_asks_for_another():
    model = picking("rows = Unsqueeze(picked, i1)  y = Mul(rows, picked)", 100_000)
    message = refusal(model)
    assert "would take" in message and "pass --max-length picked=N" in message
    assert lowered(model, max_lengths={"picked": 100}).outputs["y"].shape == (100, 100)


def test_a_run_past_the_maximum_raises_and_the_model_stays_usable(target):
    model = picking("y = Softmax(picked)")
    ours = ranged.on_device(model, max_length=4, target=target)
    for count in (4, 0, 2):
        with pytest.raises(cldnnrt.InputError, match=r"'picked'.*maximum length of 4"):
            ours.run(with_positives(5))
        assert_same(ours.run(with_positives(count)), in_onnx_runtime(model, with_positives(count)))


@pytest.mark.parametrize(("count", "cause"), [(-1, "negative size"), (1 << 40, "maximum length")])
def test_a_size_that_no_tensor_can_have_raises(count, cause):
    with pytest.raises(cldnnrt.InputError, match=cause):
        ranged.in_numpy(lowered(parse(FILLED), max_lengths={"*": 8})).run({"n": ints(count)})


@pytest.mark.parametrize(
    ("declared", "nodes", "given", "wrong"),
    [
        ("int64[2] s", "y = Reshape(x, s)", [ints(6, 4), ints(-1, 3), ints(0, -1), ints(24, 1)], ints(5, 5)),
        ("int64[1] s", "y = Reshape(x, s)", [ints(24), ints(-1)], ints(23)),
        ("int64[1] s", "y, places = TopK(x, s)", [ints(6), ints(1), ints(0)], ints(7)),
        ("int64[2] s", "y = Tile(x, s)", [ints(2, 3), ints(0, 1)], ints(25, 1)),
        ("int64[4] s", "y = Pad(x, s)", [ints(1, 0, 2, 3), ints(0, -2, -1, 1)], ints(0, 0, 0, 99)),
        ("int64[2] s", 'y = Resize(x, "", "", s)', [ints(9, 5), ints(3, 24)], ints(25, 1)),
        (
            "float[2] s",
            'y = Resize<mode = "linear">(x, "", s)',
            [floats(2, 0.7), floats(1, 3.3)],
            floats(0, 1),
        ),
    ],
)
def test_sizes_that_an_input_gives(declared, nodes, given, wrong):
    model, x = parse(f"g (float[4, 6] x, {declared}) => (y) {{ {nodes} }}"), normal(4, 6)
    ours = ranged.in_numpy(lowered(model, max_lengths={"*": 24}))
    for sizes in given:
        assert_same(ours.run({"x": x, "s": sizes}), in_onnx_runtime(model, {"x": x, "s": sizes}))
    with pytest.raises(cldnnrt.InputError, match="'y'"):
        ours.run({"x": x, "s": wrong})


def test_what_the_model_clips_needs_no_maximum_length():
    """As the boxes into which a detector pastes its masks."""
    source = parse(
        """g (float[100] x, int64[1] which) => (y) {
            shape = Shape(x)  most = Cast<to = 1>(shape)
            above = Max(x, zero)  inside = Min(above, most)  doubled = Add(inside, inside)
            both = Concat<axis = 0>(inside, doubled)  side = Gather(both, which)
            n = Cast<to = 7>(side)  y = ConstantOfShape(n)
        }""",
        zero=np.float32(0),
    )
    graph = lowered(source)
    assert 200 <= graph.outputs["y"].size <= 201
    for value, which in ((7.5, 103), (1e9, 199), (-4, 0)):
        feeds = {"x": np.full(100, value, np.float32), "which": ints(which)}
        assert_same(ranged.in_numpy(graph).run(feeds), in_onnx_runtime(source, feeds))


def test_more_lengths_than_a_kernel_has_arguments():
    """As SSD joins the boxes of each class."""
    count = 70
    picks = " ".join(f"k{n} = Greater(x, t{n})  p{n} = Compress<axis = 0>(x, k{n})" for n in range(count))
    parts = ", ".join(f"p{n}" for n in range(count))
    source = parse(
        f"g (float[4] x) => (y) {{ {picks}  all = Concat<axis = 0>({parts})  y = Neg(all) }}",
        **{f"t{n}": np.float32(n / 20 - 2) for n in range(count)},
    )
    model = ranged.on_device(source)
    for feeds in ({"x": floats(3, -1, 0.5, 1)}, {"x": floats(-3, -1.5, -2, -9)}):
        assert_same(model.run(feeds), in_onnx_runtime(source, feeds))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ArgMax(picked)",
        *(f'both = Concat<axis = 0>(i1, i0)  y = Pad<mode = "{x}">(picked, both)' for x in ("edge", "wrap")),
    ],
)
def test_an_empty_axis_has_no_element_to_give(nodes):
    ours = ranged.in_numpy(lowered(picking(nodes)))
    assert_same(ours.run(with_positives(3)), in_onnx_runtime(picking(nodes), with_positives(3)))
    with pytest.raises(cldnnrt.InputError, match="an empty axis"):
        ours.run(with_positives(0))


def test_an_empty_batch_may_be_padded_and_ranked():
    model = parse(
        'g (float[n, 3] x) => (y, z) { y = Pad<mode = "edge">(x, widths)  z = ArgMax<axis = 1>(x) }',
        widths=ints(0, 1, 0, 1),
    )
    graph = lowered(model, dims={"n": Range(0, 4, 2)})
    assert not graph.checks
    assert ranged.in_numpy(graph).run({"x": normal(0, 3)})["y"].shape == (0, 5)


def test_range_counts_exactly_however_large_its_ends(target):
    model = parse(
        """g (int64 a, int64 b, int64 step, float end) => (ones, thousands, any, tenths) {
        near = Add(a, five)  ones = Range(a, near, one)  thousands = Range(zero, b, giga)
        any = Range(a, b, step)  tenths = Range(nought, end, tenth)
        }""",
        zero=np.int64(0), one=np.int64(1), five=np.int64(5), giga=np.int64(10**9),
        nought=np.float32(0), tenth=np.float32(0.1),
    )  # fmt: skip
    ours = ranged.on_device(model, target=target, max_length=20)
    for a, b, step in [(3, 9, 2), (2**40, 10**10, -(2**38)), (-(2**40), -(2**40) + 3, 1), (2**31 - 3, 0, 1)]:
        feeds = {"a": np.array(a), "b": np.array(b), "step": np.array(step), "end": np.array(0.3, np.float32)}
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))
    with pytest.raises(cldnnrt.InputError, match="maximum length"):
        ours.run(feeds | {"a": np.array(-(2**63)), "b": np.array(10**10)})


def test_a_suppression_sorts_only_the_many_boxes_that_pass(target):
    model = parse(
        "g (float[b, n, 4] boxes, float[b, 3, n] scores, float[1] least) => (y) {"
        " y = NonMaxSuppression(boxes, scores, most, iou, least) }",
        most=ints(30), iou=floats(0.3),
    )  # fmt: skip
    bundle = cldnnc.compile(model, target, dims={"b": "1..2", "n": "0..3000"}, max_length=180)
    with cldnnrt.load(bundle.to_bytes()) as ours:
        for batch, count, least in [(2, 3000, 1.5), (1, 50, -9), (2, 700, 2.9), (1, 9, 9), (2, 0, 0)]:
            scores = np.round(normal(batch, 3, count), 1)
            feeds = {"boxes": normal(batch, count, 4), "scores": scores, "least": floats(least)}
            assert_same(run_poisoned(ours, feeds), in_onnx_runtime(model, feeds))
