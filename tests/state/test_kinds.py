"""Other ways in which models keep state, and other ways to run them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.api.compile import _build
from cldnnc.api.request import checked_request
from cldnnc.bundle import debug, writer
from cldnnrt.container import Container
from cldnnrt.format import Program
from tests.frontends.onnx.microsoft.nodes import with_axes
from tests.frontends.onnx.microsoft.test_grouped_attention import ROTARY, SHARED, SIZE, step
from tests.frontends.onnx.models import assert_same, ints, normal, parse
from tests.state.models import CACHE, DIMS, ByHand, decoder, empty_cache, loaded, tokens
from tests.support.commands import input_layout, layer, topology
from tests.support.gpu import runnable


def kinds(model):
    plan = debug.current_plan(model)
    return {name: (tensor.sides, tensor.stored_type) for name, tensor in plan.carried.items()}


def test_caches_that_are_stacked_transposed_cast_or_returned():
    source = parse(
        """g (float[n, 4] x, float[2, m, 4] past_both, float[4, m] past_turned, float[m, 4] past_half,
              float[m, 4] past_front)
            => (float[4] y, float[2, ?, 4] present_both, float[4, ?] present_turned, float[?, 4] present_half,
                float[?, 4] present_front) {
            k0 = Gather(past_both, zero)  v0 = Gather(past_both, one)  square = Mul(x, x)
            k = Concat<axis=0>(k0, x)  v = Concat<axis=0>(v0, square)
            ku = Unsqueeze(k, first)  vu = Unsqueeze(v, first)  present_both = Concat<axis=0>(ku, vu)
            rows = Transpose(past_turned)  longer = Concat<axis=0>(rows, square)
            present_turned = Transpose(longer)
            old = Cast<to=10>(past_half)  new = Cast<to=10>(x)  half = Concat<axis=0>(old, new)
            present_half = Cast<to=1>(half)  present_front = Concat<axis=0>(x, past_front)
            all = Sum(k, v, longer, present_half, present_front)  y = ReduceSum<keepdims=0>(all, first)
        }""",
        zero=np.int64(0), one=np.int64(1), first=ints(0),
    )  # fmt: skip
    options = {"dims": {"n": "1..4", "m": "0..9"}, "outputs": ["y", "present_turned"]}
    model = loaded(source, state={"present_*": "past_*"}, **options)
    assert list(kinds(model).values()) == [(1, "f32"), (1, "f32"), (1, "f16"), (2, "f32")]
    peer = ByHand(source, model.get_state())
    for count in (3, 1, 4):
        x = {"x": normal(count, 4).astype(np.float16).astype(np.float32)}
        assert_same(model.run(x), peer.run(x) | {"present_turned": peer.state["past_turned"]})
        assert_same(model.get_state(), peer.state)


@pytest.mark.parametrize("optimize", [True, False])
def test_updates_that_are_inputs_constants_scalars_or_other_states(optimize):
    source = parse(
        """g (float[n, 4] x, float[k, 4] past_tail, float[j, 4] past_chunk, float past_a, float past_b,
              bool[1] past_begun, float[m, 4] past_all)
            => (float y, float[?, 4] present_tail, float[n, 4] present_chunk, float present_a,
                float present_b, bool[1] present_begun, float[?, 4] present_all) {
            joined = Concat<axis=0>(past_tail, x, x)  present_tail = Slice(joined, start, end)
            present_chunk = Identity(x)  present_begun = Constant<value = bool[1] {1}>()
            present_all = Concat<axis=0>(past_all, x)  rows = Concat<axis=0>(joined, past_chunk, present_all)
            present_a = ReduceSum<keepdims=0>(rows)  present_b = Identity(past_a)
            chosen = Where(past_begun, past_b, present_a)  y = Squeeze(chosen)
        }""",
        start=ints(-2), end=ints(99),
    )  # fmt: skip
    dims = {"n": "1..4", "k": "0..2", "j": "0..4", "m": "0..11"}
    model = loaded(source, dims=dims, state={"present_*": "past_*"}, optimize=optimize)
    assert debug.current_plan(model).found_extents is None
    peer = ByHand(source, model.get_state())
    for count in (3, 1, 4, 2):
        peer.check(model, {"x": normal(count, 4)})


def test_a_length_that_the_data_decides_and_a_recurrent_layer():
    source = parse(
        """g (float[t, 1, 4] x, float[m] past_kept, float[1, 1, 8] past_h)
            => (float[t, 1, 1, 8] y, float[?] present_kept, float[1, 1, 8] present_h) {
            flat = Reshape(x, any)  all = Concat<axis=0>(past_kept, flat)  large = Greater(all, least)
            present_kept = Compress(all, large)  y, present_h = GRU<hidden_size=8>(x, w, r, , , past_h)
        }""",
        any=ints(-1), least=np.float32(0), w=normal(1, 24, 4), r=normal(1, 24, 8),
    )  # fmt: skip
    model = loaded(source, dims={"t": "1..5", "m": "0..15"}, state={"present_*": "past_*"})
    peer = ByHand(source, model.get_state())
    for seed in range(9):
        if peer.state["past_kept"].size <= 15:
            peer.check(model, {"x": normal(2 + seed % 3, 1, 4, seed=seed)})
    with pytest.raises(cldnnrt.InputError, match="the state is full"):
        model.run({"x": normal(1, 1, 4)})
    model.set_state(model.get_state())
    assert_same(model.get_state(), peer.state, 2e-5)


def test_a_batch_whose_sequences_have_different_lengths():
    source, _ = step(1, 6, [7, 3], packed=True, fed=7, **ROTARY)
    source = with_axes(source, in0="_ new", in3="_ _ past", in4="_ _ past")
    feeds = {"in3": "out1", "in4": "out2"}
    state = {output: name for name, output in feeds.items()}
    model = loaded(source, dims={"new": "1..5", "past": "0..11"}, state=state, golden="none")
    peer = ByHand(source, dict.fromkeys(feeds, np.zeros((2, SHARED, 0, SIZE), np.float32)), feeds.get)
    for new, lengths in ((5, [5, 2]), (1, [6, 3]), (1, [7, 4]), (1, [8, 5])):
        inputs = {"in0": normal(2, new, 8 * SIZE, seed=lengths[0]), "in6": np.array(lengths[0], np.int32)}
        inputs["in5"] = np.array(lengths, np.int32) - 1
        result, expected = model.run(inputs)["out0"], peer.run(inputs)["out0"]
        assert_same({"y": result[:, : lengths[1]]}, {"y": expected[:, : lengths[1]]}, 1e-4)
        assert_same(model.get_state(), peer.state, 1e-4)


def test_a_topology_with_mutable_data_as_well(target):
    source = topology(
        input_layout("x", 1, "n"), input_layout("seen", 1, "m"), input_layout("scale", 1, 1),
        layer("all", "concatenation", "seen", "x", axis=1),
        layer("twice", "eltwise", "scale", "scale", mode="sum"),
        layer("runs", "mutable_data", "more", shape=[1, 1]),
        layer("more", "eltwise", "runs", "twice", mode="sum"),
        layer("y", "eltwise", "all", "more", mode="prod"), outputs=["y"],
    )  # fmt: skip
    model = loaded(source, target, dims={"n": "1..3", "m": "0..7"}, state={"all": "seen", "twice": "scale"})
    model.set_state({"scale": [[1]]})
    assert model.run({"x": [[1, 2]]})["y"].tolist() == [[2, 4]]
    assert model.run({"x": [[3]]})["y"].tolist() == [[6, 12, 18]]
    assert {name: x.tolist() for name, x in model.get_state().items()} == {
        "seen": [[1, 2, 3]],
        "scale": [[4]],
    }


def test_a_timeout_leaves_both_kinds_of_state_and_a_fork_copies_them(target):
    source = parse(
        """g (float[1] x, int64 n, float[m] past_all, float[1] past_sum)
            => (float[1] y, float[?] present_all, float[1] present_sum) {
            present_all = Concat<axis=0>(past_all, x)  present_sum = Add(past_sum, x)
            top = ReduceMax(present_all)  start = Add(top, present_sum)
            y = Loop(n, yes, start) <body = b (int64 i, bool go, float[1] a) => (go, c) { c = Sqrt(a) }>
        }""",
        yes=True,
    )  # fmt: skip
    model = loaded(
        source, target, dims={"m": "0..7"}, state={"present_*": "past_*"}, max_length=(1 << 30) - 1
    )
    assert model.run({"x": [2], "n": 1})["y"] == 2
    with pytest.raises(cldnnrt.DeviceError, match="timeout"):
        model.run({"x": [50], "n": 1 << 29}, timeout=0.05)
    while model._arena.is_overdue():
        pass
    if model.device.is_native and hasattr(os, "fork"):
        if not (child := os.fork()):
            os._exit(int(model.run({"x": [17], "n": 1})["y"][0]))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
    assert model.run({"x": [7], "n": 1})["y"] == 4
    assert model.get_state()["past_all"].tolist() == [2, 7]


def test_the_cache_goes_with_a_target_that_gives_way():
    data = cldnnc.compile(decoder(1), "generic", dims=DIMS, state=CACHE).to_bytes()
    contents = Container(data).contents
    ranged, single = contents.plans
    broken = tuple(replace(launch, program=len(contents.programs)) for launch in single.launches)
    faulty = replace(ranged, target="faulty"), replace(single, target="faulty", launches=broken)
    contents = replace(contents, plans=(*faulty, ranged, single), programs=(*contents.programs, Program("?")))
    model, peer = cldnnrt.load(writer.to_bytes(contents)), ByHand(decoder(1), empty_cache(1))
    peer.check(model, tokens(4, 0))
    assert model.target == "faulty"
    with pytest.warns(RuntimeWarning, match="'faulty' failed"):
        peer.check(model, tokens(1, 4))


def test_a_step_is_one_launch_on_nvidia():
    request = checked_request(
        decoder(), "nvidia-sm80", "f16", DIMS | {"tokens": 1}, state=CACHE, golden="none"
    )
    model = cldnnrt.load(_build(replace(request, targets=(runnable("nvidia-sm80"),))))
    plan = debug.current_plan(model)
    (launch,) = plan.launches
    assert sum(x.space == "state" and plan.states[x.index].name[0] != "#" for x in launch.arguments) == 1
    peer = ByHand(decoder(), empty_cache())
    for past in range(3):
        peer.check(model, tokens(1, past), 1e-2)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's count of pages")
def test_a_large_cache_takes_its_memory_after_the_first_result_and_then_no_more(on_a_cpu):
    source = parse(
        """g (float[8, 1, 1024] x, float[8, m, 1024] past) => (float y, float[8, ?, 1024] present) {
            present = Concat<axis=1>(past, x)  y = ReduceMax<keepdims=0>(x)
        }"""
    )
    data = cldnnc.compile(source, dims={"m": "0..4095"}, state={"present": "past"}).to_bytes()

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    before, model, x, sizes = resident(), cldnnrt.load(data), {"x": normal(8, 1, 1024)}, []
    for runs in (1, 1, 1000):
        for _ in range(runs):
            model.run(x)
        sizes.append(resident() - before)
    assert sizes[0] < 32 < 100 < sizes[1] > sizes[2] - 8
