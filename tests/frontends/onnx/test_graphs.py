"""Shapes, cuts, functions, control flow, and how the work grows with a graph."""

import time
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper

import cldnnc
from cldnnc import CompileError
from cldnnc.common import limits
from tests.frontends.onnx.models import check, floats, in_numpy, ints, lowered, normal, parse

DYNAMIC = """g (float[batch, length, 6] x, float[batch, length, 1] mask) => (float[?, ?] y) {
    masked = Mul(x, mask)
    shape = Shape(masked)
    rows = Gather(shape, first)
    target = Concat<axis = 0>(rows, rest)
    y = Reshape(masked, target)
}"""


def dynamic():
    return parse(DYNAMIC, first=ints(0), rest=ints(-1))


@pytest.mark.parametrize("fixed", [{"dims": {"batch": 2, "length": 5}}, {"shapes": {"x": (2, 5, 6)}}])
def test_dimensions_fix_the_shapes_that_follow_from_them(fixed):
    assert lowered(dynamic(), **fixed).outputs["y"].shape == (2, 30)


def test_an_unset_dimension_gives_the_flag_to_type():
    with pytest.raises(CompileError, match=r"input 'x'.*--dim length=N"):
        lowered(dynamic(), dims={"batch": 2})
    with pytest.raises(CompileError, match="--shape x=1x3"):
        lowered(parse("g (float[?, 3] x) => (float[?, 3] y) { y = Relu(x) }"))


def test_a_cut_drops_an_unsupported_tail_and_the_inputs_that_only_it_reads():
    model = parse("""g (float[3] x, string[n] names) => (string[3] y) {
        hidden = Relu(x)
        y = custom.Label(hidden, names)
    }""")
    assert in_numpy(model, {"x": floats(-1, 2, 3)}, outputs=["hidden"])["hidden"].tolist() == [0, 2, 3]
    with pytest.raises(
        CompileError, match=r"no tensor 'hiden'.*did you mean 'hidden'.*\n.*no tensor 'other'"
    ):
        lowered(model, outputs=["hiden", "other"])


def test_metadata_and_names_reach_the_graph_and_the_model_is_untouched():
    model = parse('g (float[3] x) => (float[3] y) { ["my layer"] hidden = Relu(x)  y = Neg(hidden) }')
    helper.set_model_props(model, {"classes": "cat, dög"})
    before = model.SerializeToString()
    graph = lowered(model)
    assert graph.metadata == {"classes": "cat, dög"}
    assert [(node.output.name, node.layers) for node in graph.nodes] == [
        ("hidden", ("my layer",)),
        ("y", ("y",)),
    ]
    assert model.SerializeToString() == before


def test_nodes_may_come_in_any_order():
    check(parse("g (float[3] x) => (float[3] y) { y = Sub(a, b)  b = Exp(a)  a = Neg(x) }"), {"x": normal(3)})


def test_local_functions_with_attributes_defaults_and_omitted_inputs():
    model = parse(
        """g (float[6] x) => (float[6] y) {
            once = custom.Outer<slope = 0.5>(x)
            y = custom.Inner(once, high)
        }
        <domain: "custom", opset_import: ["": 18, "custom": 1]>
        Outer <slope> (x) => (y) { y = custom.Inner<leak: float = @slope>(x) }
        <domain: "custom", opset_import: ["": 18]>
        Inner <leak: float = 0.25> (x, high) => (y) {
            leaky = LeakyRelu<alpha: float = @leak>(x)
            y = Clip(leaky, "", high)
        }""",
        high=np.float32(2),
    )
    result = in_numpy(model, {"x": floats(-8, -4, 0, 1, 2, 3)})
    assert result["y"].tolist() == [-1, -0.5, 0, 1, 2, 2]


def test_a_constant_condition_skips_a_branch_that_could_not_be_compiled():
    model = parse(
        """g (float[3] x) => (float[3] y) {
            size = Size(x)
            small = Less(size, ten)
            y = If(small) <
                then_branch = a () => (float[3] kept) { kept = Neg(x) },
                else_branch = b () => (float[3] other) { other = custom.Unknown(x) }
            >
        }""",
        ten=np.int64(10),
    )
    assert in_numpy(model, {"x": floats(1, 2, 3)})["y"].tolist() == [-1, -2, -3]


@pytest.mark.parametrize("flag", [False, True])
def test_a_run_time_condition_chooses_between_equal_shapes(flag):
    model = parse("""g (float[3] x, bool flag) => (float[3] y) {
        y = If(flag) <
            then_branch = a () => (float[3] root) { root = Sqrt(x) },
            else_branch = b () => (float[3] negated) { negated = Neg(x) }
        >
    }""")
    check(model, {"x": floats(4, -1, 9), "flag": np.array(flag)})


def test_a_loop_with_a_known_count_and_a_sequence():
    model = parse(
        """g (float[3, 2] x) => (float[2] total, float[3, 2] sums) {
            rows = SplitToSequence<keepdims = 0>(x)
            count = SequenceLength(rows)
            total, sums = Loop(count, "", start) <
                body = b (int64 turn, bool going, float[2] before)
                    => (bool still, float[2] after, float[2] seen) {
                    row = SequenceAt(rows, turn)
                    after = Add(before, row)
                    seen = Identity(after)
                    still = Identity(going)
                }
            >
        }""",
        start=floats(1, 2),
    )
    check(model, {"x": normal(3, 2)})


def _seconds(work, count):
    """For a chain with skip connections, in which every tenth node is a product."""
    nodes = [
        helper.make_node("MatMul", [f"t{at}", "w"], [f"t{at + 1}"])
        if at % 10 == 0
        else helper.make_node("Add", [f"t{at}", f"t{at - 1}"], [f"t{at + 1}"])
        for at in range(count)
    ]
    ends = [[helper.make_tensor_value_info(f"t{at}", onnx.TensorProto.FLOAT, [2, 4])] for at in (0, count)]
    model = helper.make_model(
        helper.make_graph(nodes, "chain", *ends, [onnx.numpy_helper.from_array(normal(4, 4), "w")])
    )
    start = time.process_time()
    work(model)
    return time.process_time() - start


@pytest.mark.parametrize(
    "work",
    [lowered, pytest.param(partial(cldnnc.compile, target="generic"), marks=pytest.mark.slow, id="compiled")],
)
def test_time_grows_in_step_with_the_graph(work):
    small, large = max(_seconds(work, 2_000) for _ in range(2)), _seconds(work, 20_000)
    print(f"{small:.1f} s and {large:.1f} s")
    assert large < 15 * small


@pytest.mark.parametrize(
    "reader",
    [
        "places = Unsqueeze(indices, one)  y = ScatterND(x, places, updates)",
        "y = Gather(x, indices)",
        "y = NonZero(indices)",
        "top = ReduceMax<keepdims = 0>(indices)  y = Pow(x, top)",
        "top = ReduceMax<keepdims = 0>(indices)  fill = Cast<to = 1>(top)  y = Pad(x, pads, fill)",
    ],
)
def test_a_constant_too_large_to_evaluate_is_computed_on_the_device(monkeypatch, reader):
    """PyTorch exports `x[:, :32] = y` with an index for every element."""
    monkeypatch.setattr(limits, "MAX_EVALUATED_ELEMENTS", 0)
    model = parse(
        f"g (float[200] x, float[100] updates) => (y) {{ indices = Range(first, end, step)  {reader} }}",
        first=np.int64(1), end=np.int64(-99), step=np.int64(-1), one=ints(1), pads=ints(1, 1),
    )  # fmt: skip
    check(model, {"x": normal(200), "updates": normal(100)})


def counting_loop(count, still):
    return parse(
        f"""g (float[2] x) => (float[2] y) {{
            y = Loop(count, "", x) <
                body = b (int64 turn, bool going, float[2] before) => (bool still, float[2] after) {{
                    after = Add(before, x)
                    still = {still}
                }}
            >
        }}""",
        count=np.int64(count),
        two=np.int64(2),
    )


@pytest.mark.parametrize("count", [5, 1 << 62])
def test_the_body_can_end_a_loop_that_has_no_condition(count):
    check(counting_loop(count, "Less(turn, two)"), {"x": normal(2)})
