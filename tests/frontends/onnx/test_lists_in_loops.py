"""Sequences whose length varies, as TorchScript exports a loop over `unbind` that appends to a list."""

import numpy as np
import pytest

import cldnnrt
from cldnnc.frontends.source import Range
from tests.frontends import ranged
from tests.frontends.onnx.models import (
    assert_same,
    check,
    in_onnx_runtime,
    ints,
    lowered,
    normal,
    parse,
    refusal,
)
from tests.frontends.onnx.test_control_flow import check_runs, number

DIMS = {"t": Range(1, 6, 3)}


def scanning(after, start="SequenceEmpty()", item="Neg(g)", outputs="y"):
    return parse(
        f"""g (float[2, t, 3] x, float[2, 3] h0) => ({outputs}) {{
        steps = SplitToSequence<axis = 1, keepdims = 0>(x)  count = SequenceLength(steps)  start = {start}
        list, last, sums = Loop(count, yes, start, h0) <
            body = b (int64 i, bool c, seq(float[?, ?]) sofar, float[2, 3] h) => (c, more, g, sum) {{
                step = SequenceAt(steps, i)  mixed = Add(step, h)  g = Tanh(mixed)  sum = ReduceSum(g)
                end = Unsqueeze(i, zero)  item = {item}  more = SequenceInsert(sofar, item)
            }}>
        {after}
        }}""",
        yes=True, zero=ints(0), back=number(-1), third=number(2),
    )  # fmt: skip


def feeds_of(steps):
    return {"x": normal(2, steps, 3), "h0": normal(2, 3)}


def test_a_list_grows_in_a_loop_along_a_range(target):
    model = scanning("y = ConcatFromSequence<axis = 1, new_axis = 1>(list)", outputs="y, last, sums")
    assert len(check_runs(model, target, list(map(feeds_of, (6, 1, 4))), dims={"t": (1, 6)}).regions) == 1


@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(h0, h0)"])
@pytest.mark.parametrize(
    "after",
    [
        "y = ConcatFromSequence<axis = -1>(list)",
        "y = ConcatFromSequence<axis = -1, new_axis = 1>(list)",
        "longer = SequenceInsert(list, h0)  y = ConcatFromSequence<axis = 0>(longer)",
        "longer = SequenceInsert(list, h0)  y = SequenceAt(longer, back)",
        "y = SequenceAt(list, back)",
        "y = SequenceLength(list)",
    ],
)
def test_what_follows_takes_any_length(start, after):
    model = scanning(after, start)
    ours = ranged.in_numpy(lowered(model, dims=DIMS))
    for feeds in map(feeds_of, (6, 1)):
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))


def test_a_position_past_the_end_raises():
    with pytest.raises(cldnnrt.InputError, match="outside"):
        ranged.in_numpy(lowered(scanning("y = SequenceAt(list, third)"), dims=DIMS)).run(feeds_of(2))


def test_a_fixed_length_is_no_longer_a_program_and_may_be_edited():
    joined = "y = ConcatFromSequence<axis = 0>(list)"
    assert len(lowered(scanning(joined), dims={"t": 20000}).nodes) < 40
    model = scanning("fewer = SequenceErase(list, third)  y = ConcatFromSequence<axis = 0>(fewer)")
    ours = ranged.in_numpy(lowered(model, dims={"t": 4}))
    assert_same(ours.run(feeds_of(4)), in_onnx_runtime(model, feeds_of(4)))


def test_items_that_differ_on_one_axis_are_joined_along_it(target):
    model = scanning("y = ConcatFromSequence<axis = 0>(list)", item="Slice(g, zero, end)")
    check_runs(model, target, list(map(feeds_of, (6, 1, 2))), dims={"t": (1, 6)})
    assert lowered(model, dims={"t": 4}).outputs["y"].sizes == (5, 3)
    other = scanning("y = SequenceAt(list, back)", item="Slice(g, zero, end)")
    assert "can only be joined along it" in refusal(other, dims=DIMS)


@pytest.mark.parametrize("split", ["<keepdims = 0>(x, one)", "(x, one)", "(x, ones)", "(x)"])
def test_an_axis_that_varies_is_split_into_ones(split):
    model = parse(
        f"""g (float[t, 3] x) => (y) {{
        count = Shape<end = 1>(x)  ones = ConstantOfShape<value = int64[1] {{1}}>(count)
        parts = SplitToSequence{split}  y = SequenceAt(parts, one)
        }}""",
        one=number(1),
    )
    ours, feeds = ranged.in_numpy(lowered(model, dims=DIMS)), {"x": normal(4, 3)}
    assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))


@pytest.mark.parametrize("count", [1, 3])
def test_the_counter_has_the_rank_that_the_body_declares(count):
    model = parse(
        """g (float[4] x) => (y) {
        y = Loop(n, yes) <body = b (int64[1] i, bool c) => (c, row) { row = Gather(x, i) }>
        }""",
        n=number(count), yes=np.array(True),
    )  # fmt: skip
    check(model, {"x": normal(4)})
