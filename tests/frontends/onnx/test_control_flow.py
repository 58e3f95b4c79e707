"""Loops and branches, in the reference and on devices, against ONNX Runtime."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import reference
from cldnnc.bundle import debug
from cldnnc.frontends.source import Range
from cldnnc.goldens import trials
from tests.frontends.onnx.models import (
    assert_same,
    check,
    in_onnx_runtime,
    lowered,
    normal,
    one_node,
    parse,
    refusal,
)


def number(value):
    return np.array(value, np.int64)


def check_runs(model, target, runs, dims=None, max_length=None, **options):
    """All on one loaded model, each in an arena full of NaN."""
    ranges = {name: Range(low, high, high) for name, (low, high) in (dims or {}).items()}
    graph = lowered(model, dims=ranges, max_lengths={"*": max_length} if max_length else {})
    spans = {name: repr(own) for name, own in ranges.items()}
    bundle = cldnnc.compile(model, target, dims=spans, max_length=max_length, **options)
    with cldnnrt.load(bundle.to_bytes()) as loaded:
        for feeds in runs:
            expected = in_onnx_runtime(model, feeds)
            assert_same(reference.run(graph, feeds), expected)
            assert_same(debug.run_poisoned(loaded, feeds), expected)
    return bundle._contents.plans[0]


COUNTED = """g (int64 n, bool go, float[2,16] x, float[2,16] y)
        => (float[2,16] a, float[2,16] b, float[?,2,16] s) {
    a, b, s = Loop(n, go, x, y) <body = b (int64 i, bool c, float[2,16] p, float[2,16] q)
                                        => (bool d, float[2,16] p2, float[2,16] q2, float[2,16] row) {
        d = Identity(c)
        p2 = Identity(q)
        m = MatMul(p, w)
        f = Cast<to = 1>(i)
        t = Tanh(m)
        q2 = Add(t, f)
        row = Sub(p, q2)
    }>
}"""


@pytest.mark.parametrize("optimize", [True, False])
def test_count_and_condition_come_from_inputs(target, optimize):
    given = {"x": normal(2, 16), "y": normal(2, 16, seed=1)}
    runs = [
        {"n": number(n), "go": np.array(go), **given}
        for n, go in [(5, True), (1, True), (0, True), (3, False), (-2, True)]
    ]
    check_runs(parse(COUNTED, w=normal(16, 16) / 4), target, runs, max_length=5, optimize=optimize)


def test_a_stack_without_a_bound_asks_for_one_and_is_never_cut(target):
    model = parse(COUNTED, w=normal(16, 16))
    with pytest.raises(cldnnc.CompileError, match="--max-length a=N"):
        cldnnc.compile(model, target)
    loaded = cldnnrt.load(cldnnc.compile(model, target, max_length={"a": 4}, golden="none").to_bytes())
    feeds = {"go": np.array(True), "x": normal(2, 16), "y": normal(2, 16)}
    with pytest.raises(cldnnrt.InputError, match="maximum length of 4"):
        loaded.run({"n": number(1 << 40), **feeds})
    assert loaded.run({"n": number(4), **feeds})["s"].shape == (4, 2, 16)


HALVING = """g (float[6] x, float by) => (float[6] y) {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[6] p) => (bool d, float[6] q) {
        q = Mul(p, by)
        size = Abs(q)
        peak = ReduceMax<keepdims = 0>(size)
        d = Greater(peak, tenth)
    }>
}"""


def test_a_condition_from_data_ends_a_loop_and_a_timeout_one_that_never_ends(target):
    model = parse(HALVING, yes=True, tenth=np.float32(0.1))
    runs = [{"x": normal(6) * scale, "by": np.array(0.5, np.float32)} for scale in (100, 0.01)]
    check_runs(model, target, runs)
    loaded = cldnnrt.load(cldnnc.compile(model, target, golden="none").to_bytes())
    loaded.run(runs[0])
    with pytest.raises(cldnnrt.DeviceError, match="timeout"):
        loaded.run({"x": normal(6), "by": np.array(1, np.float32)}, timeout=0.05)
    assert_same(loaded.run(runs[0]), in_onnx_runtime(model, runs[0]))


@pytest.mark.parametrize("order", ["sofar, row", "row, sofar"])
def test_a_carried_tensor_grows_by_rows_whose_parts_have_sizes_from_data(target, order):
    """As Mask R-CNN pastes its masks."""
    model = parse(
        f"""g (float[6] scores, int64[6] widths, float[8] x) => (float[?,8] y) {{
        good = Greater(scores, zero)
        kept = Compress(widths, good)
        n = Size(kept)
        y = Loop(n, yes, empty) <body = b (int64 i, bool c, float[?,8] sofar) => (d, more) {{
            d = Identity(yes)
            width = Gather(kept, i)
            end = Unsqueeze(width, first)
            head = Slice(x, first, end)
            rest = Sub(eight, end)
            zeros = ConstantOfShape(rest)
            line = Concat<axis = 0>(head, zeros)
            row = Unsqueeze(line, first)
            more = Concat<axis = 0>({order})
        }}>
        }}""",
        zero=np.float32(0), yes=True, empty=np.zeros((0, 8), np.float32),
        first=number([0]), eight=number([8]),
    )  # fmt: skip
    given = {"widths": number([3, 8, 0, 5, 1, 7]), "x": normal(8)}
    runs = [{"scores": normal(6) + shift, **given} for shift in (9, 0, -9)]
    check_runs(model, target, runs, max_length=8)


def test_a_size_that_grows_evenly_over_a_constant_count_ends_fixed(target):
    model = parse(
        """g (float[2,3] x) => (float[2,?] y) {
        y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2,?] p) => (bool c, float[2,?] q) {
            mean = ReduceMean(p, one)
            new = Cos(mean)
            q = Concat<axis = 1>(p, new)
        }>
        }""",
        n=number(40), yes=True, one=number([1]),
    )  # fmt: skip
    plan = check_runs(model, target, [{"x": normal(2, 3)}])
    assert (plan.outputs["y"].shape, plan.outputs["y"].extents, len(plan.regions)) == ((2, 43), (), 1)


def test_loops_and_branches_nest(target):
    model = parse(
        """g (int64 n, float[4] x) => (float[4] y, float[?,4] all) {
        y, all = Loop(n, yes, x) <body = outer (int64 i, bool c, float[4] p) => (c, q, r) {
            q = Loop(i, yes, p) <body = inner (int64 j, bool e, float[4] u) => (bool e, float[4] v) {
                total = ReduceSum<keepdims = 0>(u)
                large = Greater(total, one)
                v = If(large) <
                    then_branch = t () => (float[4] a) { a = Sub(u, p) },
                    else_branch = f () => (float[4] b) { b = Exp(u) }>
            }>
            r = Mul(p, q)
        }>
        }""",
        yes=True, one=np.float32(1),
    )  # fmt: skip
    check_runs(model, target, [{"n": number(n), "x": normal(4)} for n in (5, 2)], max_length=5)


def test_branches_differ_in_shape_and_only_one_runs(target):
    model = parse(
        """g (bool flag, float[n,4] x, int64 at) => (float[?,?] y) {
        z = If(flag) <
            then_branch = t () => (float[?,?] a) { a = Concat<axis = 1>(x, x) },
            else_branch = f () => (float[?,?] b) { row = Gather(x, at)  b = Unsqueeze(row, first) }>
        y = Softmax(z)
        }""",
        first=number([0]),
    )
    runs = [
        {"flag": np.array(flag), "x": normal(n, 4), "at": number(at)}
        for flag, n, at in [(True, 5, 99), (False, 3, 2), (True, 1, 0)]
    ]
    check_runs(model, target, runs, dims={"n": (1, 5)})


UNFIT = """g (bool flag, float[n] x) => (float[?,?] y) {
    y = If(flag) <then_branch = t () => (float[?,?] a) { a = OPERATOR(x, by16) },
                  else_branch = f () => (float[?,?] b) { b = Reshape(x, by8) }>
}"""


def test_a_branch_that_does_not_fit_the_shapes_fails_only_the_runs_that_take_it(target):
    model = parse(UNFIT.replace("OPERATOR", "Reshape"), by16=number([-1, 16]), by8=number([-1, 8]))
    loaded = cldnnrt.load(cldnnc.compile(model, target, dims={"n": 40}).to_bytes())
    with pytest.raises(cldnnrt.InputError, match=r"'y' took its then_branch.*40 elements"):
        loaded.run({"flag": np.array(True), "x": normal(40)})
    feeds = {"flag": np.array(False), "x": normal(40)}
    assert_same(loaded.run(feeds), in_onnx_runtime(model, feeds))


@pytest.mark.parametrize(
    ("operator", "width", "cause"), [("custom.Unknown", 8, "Unknown"), ("Reshape", 7, "2 problems")]
)
def test_an_unknown_operator_in_a_branch_or_two_unfit_branches_are_refused(operator, width, cause):
    model = parse(UNFIT.replace("OPERATOR", operator), by16=number([-1, 16]), by8=number([-1, width]))
    with pytest.raises(cldnnc.CompileError, match=cause):
        lowered(model, dims={"n": 40})


def test_scan_runs_along_a_range_both_ways(target):
    model = parse(
        """g (float[3] start, float[3,t] x, float[t,3] w) => (float[3] last, float[3,t] a, float[t,3] b) {
        last, a, b = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
            body = s (float[3] h, float[3] u, float[3] v) => (float[3] g, float[3] p, float[3] q) {
                m = Mul(u, v)
                g = Add(h, m)
                p = Neg(g)
                q = Sub(h, u)
            }>(start, x, w)
        }"""
    )
    runs = [{"start": normal(3), "x": normal(3, t), "w": normal(t, 3)} for t in (300, 1, 4)]
    check_runs(model, target, runs, dims={"t": (1, 300)})


def recurrent(operator, steps, batch, size=16, lengths=None, **attributes):
    ways, gates = 2, {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * size
    weights = [normal(ways, gates, 8) / 3, normal(ways, gates, size) / 4, normal(ways, 2 * gates)]
    inputs = [normal(steps, batch, 8), *weights, np.array(lengths, np.int32) if lengths else None]
    fed, outputs = (0, 4) if lengths else (0,), 3 if operator == "LSTM" else 2
    return one_node(operator, inputs, fed, outputs, hidden_size=size, direction="bidirectional", **attributes)


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_take_any_length_and_batch(target, operator):
    model, _ = recurrent(operator, 1, 1, lengths=[1])
    x, lengths = (item.type.tensor_type.shape.dim for item in model.graph.input)
    x[0].dim_param, x[1].dim_param, lengths[0].dim_param = "steps", "batch", "batch"
    runs = [
        {"in0": normal(steps, len(own), 8), "in4": np.array(own, np.int32)}
        for steps, own in [(20, [20, 0, 7]), (1, [1]), (6, [2, 6])]
    ]
    check_runs(model, target, runs, dims={"steps": (1, 20), "batch": (1, 3)})


def test_a_long_lstm_is_the_same_program_as_a_short_one(target):
    plans = []
    for steps in (50, 5000):
        model, feeds = recurrent("LSTM", steps, 1)
        bundle = cldnnc.compile(model, target)
        assert_same(cldnnrt.load(bundle.to_bytes()).run(feeds), in_onnx_runtime(model, feeds), 1e-4)
        plans.append(bundle._contents.plans[0])
    assert len(plans[0].launches) == len(plans[1].launches)
    assert sum(region.end_step - region.first_step for region in plans[1].regions) <= 2 * 5  # directions
    assert list(plans[1].golden.outputs) == ["out0", "out1", "out2"]


def with_constant_count(count, start, carried, body, after):
    return parse(
        f"""g (float[2] x) => (float[?] y) {{
        first = {start}
        last = Loop(n, yes, first) <body = b (int64 i, bool c, {carried} p) => (bool c, {carried} q) {{
            {body}
        }}>
        {after}
        }}""",
        n=number(count), yes=True, one=number([1]),
    )  # fmt: skip


UNROLLED = {
    "a sequence": (
        "SequenceConstruct(x)",
        "seq(float[2])",
        "a = SequenceAt(p, i)  b = Cos(a)  q = SequenceInsert(p, b)",
        "y = ConcatFromSequence<axis = 0>(last)",
    ),
    "a size that doubles": ("Neg(x)", "float[?]", "q = Concat<axis = 0>(p, p)", "y = Neg(last)"),
    "a constant for later": ("Identity(one)", "int64[1]", "q = Add(p, i)", "y = Tile(x, last)"),
}


@pytest.mark.parametrize("need", UNROLLED)
def test_a_loop_that_needs_the_compiler_is_unrolled(need):
    model = with_constant_count(4, *UNROLLED[need])
    assert not any(lowered(model).regions.values())
    check(model, {"x": normal(2)})


def test_unrolling_has_a_limit():
    assert "4,096 iterations" in refusal(with_constant_count(5000, *UNROLLED["a sequence"]))


def test_a_stack_that_constants_end_early_has_a_fixed_length():
    model = parse(
        """g (float[2] x) => (float[?,2] y) {
        y = Loop(n, yes) <body = b (int64 i, bool c) => (d, row) { d = Less(i, two)  row = Neg(x) }>
        }""",
        n=number(10**8), yes=True, two=number(2),
    )  # fmt: skip
    assert lowered(model).outputs["y"].sizes == (3, 2)
    check(model, {"x": normal(2)})


@pytest.mark.parametrize(("width", "tested"), [(20, 20), (16, 8)])
def test_the_self_test_takes_the_branch_for_a_rate_unless_that_fails(width, tested):
    text = UNFIT.replace("OPERATOR", "Reshape").replace("bool flag", "int64 rate")
    text = text.replace("y = If", "flag = Equal(rate, usual)  y = If")
    model = parse(text, by16=number([-1, width]), by8=number([-1, 8]), usual=number(16000))
    (plan,) = cldnnc.compile(model, "generic", dims={"n": 40})._contents.plans
    assert plan.golden.outputs["y"].shape == (40 // tested, tested)


def test_a_tie_in_a_condition_is_no_false_alarm():
    """Whether the sums are equal depends on their rounding."""
    model = parse(
        """g (float[64] x) => (float[64] y, float[64] z) {
        thirds = Div(x, three)  whole = Mul(thirds, three)
        a = ReduceSum<keepdims = 0>(x)  b = ReduceSum<keepdims = 0>(whole)  flag = Less(a, b)
        y = If(flag) <then_branch = t () => (p) { p = Neg(x) }, else_branch = f () => (q) { q = Exp(x) }>
        z = Cos(x)
        }""",
        three=np.float32(3),
    )
    assert list(cldnnc.compile(model, "generic")._contents.plans[0].golden.outputs) == ["z"]


def test_half_precision_leaves_what_is_carried_exact(target):
    model = parse(
        """g (float[1,16] x) => (float[1,16] y) {
        y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1,16] p) => (c, q) {
            step = MatMul(x, w)  q = Add(p, step)
        }>
        }""",
        n=number(5000), yes=True, w=np.eye(16, dtype=np.float32),
    )  # fmt: skip
    loaded = cldnnrt.load(cldnnc.compile(model, target, precision="f16").to_bytes())
    assert (loaded.run({"x": np.full((1, 16), 32, np.float32)})["y"] == 32 * 5001).all()


def test_stacked_rows_may_have_a_length_from_data_that_is_the_same_in_all(target):
    model = parse(
        """g (float[3,5] x) => (float[3,?] y) {
        y = Scan<num_scan_inputs = 1, body = b (float[5] row) => (kept) {
            good = Greater(row, zero)  kept = Compress(row, good)
        }>(x)
        }""",
        zero=np.float32(0),
    )
    x = np.float32([[1, 0, 2, 0, 0], [0, 0, 0, 3, 4], [5, 6, 0, 0, 0]])
    loaded = cldnnrt.load(cldnnc.compile(model, target).to_bytes())
    assert debug.run_poisoned(loaded, {"x": x})["y"].tolist() == [[1, 2], [3, 4], [5, 6]]
    x[2, 4] = 7
    with pytest.raises(cldnnrt.InputError, match="different shapes to stack"):
        loaded.run({"x": x})


def test_a_recurrence_of_no_steps_keeps_its_first_state(target):
    inputs = [normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 4), None, None, normal(1, 1, 4)]
    model, _ = one_node("RNN", inputs, outputs=2, hidden_size=4)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "t"
    loaded = cldnnrt.load(cldnnc.compile(model, target, dims={"t": "0..9"}).to_bytes())
    results = debug.run_poisoned(loaded, {"in0": normal(0, 1, 3)})
    assert_same(results, {"out0": normal(0, 1, 1, 4), "out1": inputs[-1]})


def test_the_self_test_of_a_long_lstm_projects_only_the_steps_that_it_takes(monkeypatch):
    products, evaluate = [], trials.evaluate_node

    def watched(node, values):
        products.extend([node.output.size] if node.op.name == "MatMul" else [])
        return evaluate(node, values)

    monkeypatch.setattr(trials, "evaluate_node", watched)
    cldnnc.compile(recurrent("LSTM", 5000, 1)[0], "generic")
    assert set(products) == {4 * 16}


def test_a_shape_that_a_branch_chooses_keeps_its_bounds(target):
    model = parse(
        """g (bool flag, float[n,6] x) => (y, z) {
        own = Shape(x)
        size, form = If(flag) <
            then_branch = t () => (a, b) { a = Add(own, own)  b = Identity(wide) },
            else_branch = f () => (c, d) { c = Identity(own)  d = Identity(tall) }>
        y = ConstantOfShape(size)
        z = Reshape(x, form)
        }""",
        wide=number([-1, 3]), tall=number([-1, 2]),
    )  # fmt: skip
    runs = [{"flag": np.array(flag), "x": normal(n, 6)} for flag, n in [(True, 4), (False, 3), (True, 1)]]
    assert check_runs(model, target, runs, dims={"n": (1, 4)}).outputs["y"].shape == (8, 12)


def test_a_body_may_slice_up_to_its_iteration(target):
    model = parse(
        """g (float[n] x) => (float[n] y) {
        count = Size(x)
        y = Loop(count, yes) <body = b (int64 i, bool c) => (c, sum) {
            end = Unsqueeze(i, first)  head = Slice(x, first, end)  sum = ReduceSum<keepdims = 0>(head)
        }>
        }""",
        yes=True, first=number([0]),
    )  # fmt: skip
    assert check_runs(model, target, [{"x": normal(n)} for n in (9, 1, 4)], dims={"n": (0, 9)}).goldens
