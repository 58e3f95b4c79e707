"""An index outside its tensor, and an overflow of the half storage that the compiler chose, fail the run."""

import shlex
from contextlib import nullcontext

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnrt.container import Container
from tests.frontends.onnx.models import assert_same, floats, in_onnx_runtime, ints, normal, one_node, parse
from tests.support.commands import input_layout, layer, topology
from tests.support.gpu import runnable
from tests.support.graphs import compiled
from tests.support.lowering import prepare

TABLE, CUBE = normal(5, 3), normal(2, 3, 4, 4)
BOXES = floats(0, 0, 2, 2, 1, 1, 3, 3).reshape(1, 2, 4)
# The inputs, of which the one that is a tuple is fed: first a value that is right, and then wrong ones.
OPERATORS = {
    "Gather": ([TABLE, (ints(4, -5), ints(0, 5), ints(-6, 0), ints(1 << 40, 0))], {}),
    "GatherElements": ([TABLE, (ints(2, -3)[None], ints(3, 0)[None])], {"axis": 1}),
    "GatherND": ([TABLE, (ints(4, 2)[None], ints(2, 4)[None], ints(5, 0)[None])], {}),
    "ScatterElements": ([TABLE, (ints(4, -5)[None], ints(5, 0)[None]), normal(1, 2)], {}),
    "ScatterND": ([TABLE, (ints(-5, 2)[None], ints(0, -4)[None]), normal(1)], {}),
    "ReverseSequence": ([TABLE, (ints(5, 1, 2), ints(6, 1, 1), ints(-1, 1, 1))], {}),
    "MaxUnpool": (
        [normal(1, 1, 2), (ints(0, 3)[None, None], ints(0, 4)[None, None])],
        {"kernel_shape": [2], "strides": [2]},
    ),
    "RoiAlign": ([CUBE, BOXES[0], (ints(1, 0), ints(2, 0), ints(0, -1))], {}),
    "MaxRoiPool": (
        [CUBE, (floats(1, 0, 0, 3, 3)[None], floats(2, 0, 0, 3, 3)[None])],
        {"pooled_shape": [2, 2]},
    ),
    "RNN": (
        [normal(3, 1, 2), normal(1, 4, 2), normal(1, 4, 4), None, (np.int32([3]), np.int32([4]))],
        {"hidden_size": 4},
    ),
    "NonMaxSuppression": (
        [BOXES, floats(0.9, 0.8)[None, None], ints(5), (floats(0.1), floats(-0.1), floats(np.nan))],
        {},
    ),
}


def load(source, **options):
    return cldnnrt.load(cldnnc.compile(source, **options).to_bytes())


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_index_out_of_range_raises_and_the_model_stays_usable(operator, target):
    inputs, attributes = OPERATORS[operator]
    at, (right, *wrong) = next(item for item in enumerate(inputs) if isinstance(item[1], tuple))
    source, feeds = one_node(operator, [*inputs[:at], right, *inputs[at + 1 :]], fed=(at,), **attributes)
    with load(source, target=target) as model:
        for values in wrong:
            with pytest.raises(cldnnrt.InputError, match=r"layer 'out0' got .* outside"):
                model.run({f"in{at}": values})
            assert_same(model.run(feeds), in_onnx_runtime(source, feeds))


def test_a_write_past_the_end_of_a_cache_raises(target):
    source, feeds = one_node("TensorScatter", [normal(1, 6, 2), normal(1, 2, 2), ints(4)], fed=(2,), opset=24)
    with load(source, target=target) as model:
        np.testing.assert_array_equal(model.run(feeds)["out0"][:, 4:], normal(1, 2, 2))
        with pytest.raises(cldnnrt.InputError, match=r"outside 0\.\.4 in 'in2'"):
            model.run({"in2": ints(5)})


@pytest.mark.parametrize("index", ["at", "far"])
def test_a_branch_that_is_not_taken_does_not_raise(index, target):
    source = parse(
        "g (bool look, int64[1] at) => (float[1, 3] y) { y = If(look) <"
        f"then_branch = a () => (float[1, 3] found) {{ found = Gather(table, {index}) }},"
        "else_branch = b () => (float[1, 3] other) { other = Identity(row) }> }",
        table=TABLE, row=TABLE[:1], far=ints(9),
    )  # fmt: skip
    with load(source, target=target) as model:
        np.testing.assert_array_equal(model.run({"look": False, "at": ints(9)})["y"], TABLE[:1])
        with pytest.raises(cldnnrt.InputError, match="layer 'found'"):
            model.run({"look": True, "at": ints(9)})


def test_a_branch_that_is_not_taken_does_not_overflow(target):
    source = parse(
        "g (bool go, float[16, 16] x) => (float[16, 16] y) { y = If(go) <"
        "then_branch = a () => (float[16, 16] z) { p = MatMul(x, w) q = MatMul(p, w) z = Tanh(q) },"
        "else_branch = b () => (float[16, 16] other) { other = Neg(x) }> }",
        w=normal(16, 16),
    )
    x = normal(16, 16) * 1e6
    with load(source, target=target, precision="f16") as model:
        np.testing.assert_array_equal(model.run({"go": False, "x": x})["y"], -x)


def test_stale_rows_past_a_length_are_not_checked(target):
    source = parse(
        "g (bool[12] on) => (float[1, n, 3] y) { at = NonZero(on)"
        " moved = Sub(at, six) y = Gather(table, moved) }",
        table=TABLE, six=ints(6),
    )  # fmt: skip
    with load(source, target=target) as model:
        feeds = {"on": np.arange(12) % 4 == 2}
        assert_same(model.run(feeds), in_onnx_runtime(source, feeds))
        with pytest.raises(cldnnrt.InputError):
            model.run({"on": np.arange(12) == 11})


def test_an_index_that_the_compiler_uses_itself_is_checked():
    source = parse(
        "g (float[6] x) => (float[a, b] y) { at = Add(one, one)"
        " dims = Gather(sizes, at) y = Reshape(x, dims) }",
        one=ints(0, 1), sizes=ints(2, 3),
    )  # fmt: skip
    with pytest.raises(cldnnc.CompileError, match=r"'dims' got an index outside -2\.\.1"):
        cldnnc.compile(source, "generic")


def test_a_golden_that_would_raise_is_refused():
    source, _ = one_node("Gather", [TABLE, ints(0)], fed=(1,))
    with pytest.raises(cldnnc.CompileError, match=r"golden inputs do not fit.*outside -5\.\.4"):
        cldnnc.compile(source, "generic", golden={"in1": ints(5)})


def test_state_is_as_before_a_run_that_raises(target):
    source = topology(
        input_layout("ids", 1, 1),
        layer("table", "data", shape=[3, 1], values=[1, 10, 100]),
        layer("found", "embed", "ids", "table"),
        layer("total", "mutable_data", "sum", shape=[1, 1, 1, 1]),
        layer("sum", "eltwise", "found", "total", mode="sum"),
    )
    with load(source, target=target, outputs=["sum"]) as model:
        assert model.run({"ids": floats(1)[None]})["sum"] == 10
        for wrong in (3, np.nan):
            with pytest.raises(cldnnrt.InputError, match=r"layer 'found' .* in 'ids'"):
                model.run({"ids": floats(wrong)[None]})
        assert model.run({"ids": floats(0)[None]})["sum"] == 11


def hidden_overflow(name="first"):
    """Tanh would turn an infinity into a result that looks right."""
    source = parse(
        "g (float[32, 64] x) => (float[32, 64] y) { p = MatMul(x, w) q = MatMul(p, v) y = Tanh(q) }",
        w=normal(64, 64) * 10, v=normal(64, 64, seed=1) * 1e-3,
    )  # fmt: skip
    source.graph.node[0].name = name
    return source


@pytest.mark.parametrize("name", ["first", "it's [0]*"])
def test_an_overflow_raises_and_the_advice_mends_it(name, target):
    source, small = hidden_overflow(name), {"x": normal(32, 64)}
    large = {"x": small["x"].copy()}
    large["x"][31] *= 1000
    with load(source, target=target, precision="f16") as model:
        with pytest.raises(cldnnrt.RangeError) as caught:
            model.run(large)
        assert_same(model.run(small), in_onnx_runtime(source, small), 5e-3)
    assert repr(name) in str(caught.value)
    kept = shlex.split(str(caught.value).partition("--keep-f32")[2].partition(", or")[0])
    with load(source, target=target, precision="f16", keep_f32=kept) as model:
        assert_same(model.run(large), in_onnx_runtime(source, large), 5e-2)


@pytest.mark.parametrize("name", ["nvidia-sm80", "nvidia-sm90"])
@pytest.mark.parametrize("persistent", [False, True])
def test_tensor_cores_report_an_overflow_of_a_result_or_an_input(name, persistent):
    graph, x = prepare(hidden_overflow(), "generic").graphs[0], normal(32, 64)
    with cldnnrt.load(compiled(graph, runnable(name), precision="f16", persistent=persistent)) as model:
        for factor in (1e3, 1e6):
            with pytest.raises(cldnnrt.RangeError, match="'first'"):
                model.run({"x": x * np.float32(factor)})
            assert np.isfinite(model.run({"x": x})["y"]).all()


def test_an_infinity_that_was_given_is_no_overflow(target):
    x = normal(32, 64)
    x[3, 5] = np.inf
    with load(hidden_overflow(), target=target, precision="f16") as model:
        assert np.isfinite(model.run({"x": x})["y"]).all(1).tolist() == [row != 3 for row in range(32)]


@pytest.mark.parametrize(("gain", "overflows"), [(100, False), (200, True)])
def test_a_norm_bounds_the_product_after_it_just_as_far_as_it_can(gain, overflows, target):
    same = np.eye(64, dtype=np.float32)
    source = parse(
        "g (float[16, 64] x) => (float[16, 64] y)"
        " { n = LayerNormalization(x, gain) p = MatMul(n, w) y = MatMul(p, same) }",
        gain=np.full(64, gain, np.float32), w=same * 64, same=same,
    )  # fmt: skip
    bundle = cldnnc.compile(source, target, "f16", golden="none")
    assert bool(Container(bundle.to_bytes()).contents.plans[0].faults) == overflows
    with (
        cldnnrt.load(bundle.to_bytes()) as model,
        pytest.raises(cldnnrt.RangeError) if overflows else nullcontext(),
    ):
        assert np.isfinite(model.run({"x": np.eye(16, 64, dtype=np.float32)})["y"]).all()


def test_bounded_tensors_need_no_check_and_equal_layers_share_a_kernel():
    def plan(activation):
        layers = " ".join(f"p{n} = MatMul(h{n}, w) h{n + 1} = {activation}(p{n})" for n in range(5))
        source = parse(f"g (float[32, 64] h0) => (float[32, 64] h5) {{ {layers} }}", w=normal(64, 64) / 8)
        return Container(cldnnc.compile(source, "generic", "f16").to_bytes()).contents.plans[0]

    bounded, unbounded = plan("Tanh"), plan("Relu")
    assert (len(bounded.faults), len(unbounded.faults)) == (0, 4)
    assert len({launch.kernel for launch in unbounded.launches}) == len(
        {launch.kernel for launch in bounded.launches}
    )
