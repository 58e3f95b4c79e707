"""What `--state` and `--last` make of a model, up to its graph, and what they refuse."""

import logging

import numpy as np
import pytest

from cldnnc import CompileError, reference
from cldnnc.api.self_tests import self_tests
from cldnnc.backend.plan.ports import interface
from cldnnc.ir import ops
from cldnnc.ir.verify import verify
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, ints, normal, parse
from tests.state.models import CACHE, DIMS, STREAM, ByHand, decoder, empty_cache, stream, tokens
from tests.support.lowering import prepare


def lowered(model, **options):
    job = prepare(model, "cpu-avx2", **options)
    verify(job.graphs[0])
    return job


@pytest.mark.parametrize(
    ("total", "present", "given", "most"),
    [
        ("total", "total", None, 16),
        ("total", "total", "1..12", 12),
        ("total", "total", "1..100", 21),
        ("past + tokens", "past + tokens", None, 16),
        ("past + tokens", "other", "1..18", 18),
        ("past + 1", "past + 1", None, 16),
        ("keys", "other", None, 16),
        ("keys", "other", "1..20", 20),
    ],
)
def test_a_mask_is_as_long_as_the_past_and_the_tokens(total, present, given, most):
    dims = DIMS | ({total: given} if given else {})
    (graph,) = lowered(decoder(1, total, present), dims=dims, state=CACHE).graphs
    assert repr(graph.inputs["mask"].sizes[1]) == "past + tokens"
    assert [(each.name, each.high) for each in graph.sums] == [(total, most)]
    assert [state.carried.sides for state in graph.states] == [1, 1]


def test_axes_without_names_are_known_by_the_checks_on_them():
    model = decoder(1)
    for size in (size for item in model.graph.input for size in item.type.tensor_type.shape.dim):
        if size.dim_param:
            size.Clear()
    shapes = {"ids": ("1..3", "1..6"), "mask": ("1..3", "1..16")}
    shapes |= dict.fromkeys(empty_cache(1), ("1..3", 2, "0..15", 16))
    (graph,) = lowered(model, shapes=shapes, state=CACHE).graphs
    assert [(x.low, x.high, x.initial) for x in graph.state_sizes] == [(1, 3, None), (0, 16, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"presnt.*": "past.*"}}, r"no output that matches 'presnt.\*'"),
        ({"state": {"present.*": "pst.*"}}, "to 'pst.0.key', which is no input; did you mean 'past.0.key'"),
        ({"state": {"present.*": "past.0.key"}}, r"as many \* on both sides"),
        ({"state": CACHE | {"present.0.value": "past.0.key"}}, "feeds both"),
        (
            {"state": CACHE | {"logits": "ids"}, "dims": DIMS | {"total": "1..16"}},
            r"feeds 'logits', which is f32\[.*to 'ids', which is i64",
        ),
        ({"state": ["present.*"]}, "state must be a dict"),
        ({"state": {"present.*": None}}, "must give an input's name"),
        ({"state": CACHE, "dims": DIMS | {"past": 4, "total": "5..10"}}, "needs a range, such as 0..511"),
        ({"state": CACHE, "dims": DIMS | {"past": "0..9000000"}}, "the limit for one is 1 GiB"),
        ({"state": CACHE, "constants": {"past.0.key": np.zeros((1, 2, 1, 16))}}, "drop one"),
        ({"state": CACHE, "last": ["logit"]}, "did you mean 'logits'"),
        ({"state": CACHE, "last": {"logits": 3}}, "has no axis 3"),
        ({"state": CACHE, "last": ["present.0.key"], "outputs": ["present.0.key"]}, "cannot cut"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(CompileError, match=message):
        lowered(decoder(1), **{"dims": DIMS} | options)


def test_advice_is_only_for_what_looks_like_state(caplog):
    text = "g (float[2] x, float[2] {0}) => (float[2] y, float[2] {1}) {{ {1} = Add(x, {0})  y = Neg({1}) }}"
    for names, flags in (("state stateN", "stateN=state"), ("h0 hn", "hn=h0"), ("image_in image_out", None)):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "cldnnc"):
            lowered(parse(text.format(*names.split())))
        assert [line.split("\n  ")[-1] for line in caplog.messages] == [f"--state {flags}"] * bool(flags)


def test_no_advice_for_a_cache_whose_length_no_flag_can_change(caplog):
    text = """g (float[2, 4] x, float[3, 4] past_key) => (float[5, 4] y, float[5, 4] present_key) {
        present_key = Concat<axis=0>(past_key, x)  y = Neg(present_key) }"""
    with caplog.at_level(logging.WARNING, "cldnnc"):
        lowered(parse(text))
    assert not caplog.messages


def test_advice_knows_a_batch_that_the_exporter_renamed():
    text = """g (float[n, 4] x, float[n, 4] h0) => (float[n, 4] y, float[Addhn_0, 4] hn) {
        hn = Add(x, h0)  y = Neg(hn) }"""
    with pytest.raises(CompileError, match=r"--state hn=h0 --dim n=1$"):
        lowered(parse(text))


def steps_of(model, **options):
    job = lowered(model, **options)
    return self_tests(job, [interface(graph, {}) for graph in job.graphs])


def test_given_goldens_are_steps_and_may_bring_their_own_state():
    peer, given = ByHand(decoder(1), empty_cache(1)), [tokens(4, 0), tokens(1, 4), tokens(2, 5)]
    expected = [peer.run(inputs) for inputs in given]
    given.append(tokens(1, 7) | peer.state)
    expected.append(peer.run(tokens(1, 7)))
    ranged, single = steps_of(decoder(1), dims=DIMS | {"tokens": ["2..6", 1]}, state=CACHE, golden=given)[
        ::-1
    ]
    for test, answer in zip([ranged[0], single[0], ranged[1], single[1]], expected, strict=True):
        assert_same({"logits": test.outputs["logits"].values}, answer, 2e-5)
        assert not test.continues  # each is in another plan than the one before
    assert [list(test.state) for test in ranged] == [[], list(peer.state)]
    (tests,) = steps_of(decoder(1), dims=DIMS, state=CACHE, golden=given)
    assert [test.continues for test in tests] == [False, True, True, False]
    with pytest.raises(CompileError, match="step 2 do not fit: input 'mask' does not fit the state"):
        steps_of(decoder(1), dims=DIMS, state=CACHE, golden=[tokens(4, 0), tokens(1, 3)])


def test_expected_outputs_may_have_the_positions_that_last_leaves_out():
    peer, given = ByHand(decoder(1), empty_cache(1)), [tokens(4, 0), tokens(2, 4)]
    expected = [peer.run(inputs) for inputs in given]
    (tests,) = steps_of(decoder(1), dims=DIMS, state=CACHE, last=["logits"], golden=given, expected=expected)
    for test, answer in zip(tests, expected, strict=True):
        np.testing.assert_array_equal(test.outputs["logits"].values, answer["logits"][:, -1:])


def test_random_goldens_draw_an_input_that_is_only_read():
    (tests,) = steps_of(stream(), **STREAM)
    assert [(list(test.state), test.continues) for test in tests] == [
        (["table"], False),
        ([], True),
        ([], True),
    ]


HEAD = """g (float[{shape}] x) => (float[?, ?, ?] y) {{
    rows = Reshape(x, flat)  product = Gemm(rows, w, bias)  outer = Shape<end=2>(x)
    shape = Concat<axis=0>(outer, width)  whole = Reshape(product, shape)  y = LogSoftmax(whole)
}}"""


@pytest.mark.parametrize(
    ("shape", "dims", "given", "axis", "rows"),
    [
        ("1, n, 8", {"n": "1..9"}, (1, 5, 8), 1, 1),
        ("3, 7, 8", {}, (3, 7, 8), 1, 3),
        ("batch, frames, 8", {"batch": "1..3", "frames": "1..9"}, (2, 5, 8), 1, 3),
        ("batch, 7, 8", {"batch": "1..3"}, (2, 7, 8), 1, 3),
        ("t, 1, 8", {"t": "1..9"}, (5, 1, 8), 0, 1),
        ("time, batch, 8", {"time": "1..9", "batch": 2}, (5, 2, 8), 0, 2),
        ("1, frames, 8", {"frames": "0..9"}, (1, 5, 8), 1, 1),
    ],
)
def test_last_sinks_through_flattened_rows(shape, dims, given, axis, rows):
    model = parse(HEAD.format(shape=shape), flat=ints(-1, 8), width=ints(5), w=normal(8, 5), bias=normal(5))
    (graph,), feeds = lowered(model, dims=dims, last=["y"]).graphs, {"x": normal(*given)}
    assert_same(reference.run(graph, feeds), {"y": in_onnx_runtime(model, feeds)["y"].take([-1], axis)})
    assert [node.output.shape for node in graph.nodes if isinstance(node.op, ops.MatMul)] == [(rows, 5)]
