"""What repeats is counted before it is unrolled, and the count refuses no model that is within the limits."""

import numpy as np
import onnx
import pytest

from cldnnc.common import limits
from tests.frontends.onnx.models import check, floats, lowered, normal, parse, refusal
from tests.support.counting import assert_counted_exactly, emitted

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "first": np.int64([0])}
SCAN = """Scan<num_scan_inputs = 1, body = b (float[2] s, float[2] v) => (float[2] t, float[2] w) {
    t = Add(s, v)  w = Neg(t)
}>(x, rows)"""


def loop(body, after="y = Identity(last)", end=0, count=1 << 62):
    """The body makes the condition d, and from the counter k and the state v their successors l and w."""
    return parse(
        f"""g (float[2] x) => (float[] y) {{
            counter, last = Loop(count, "", zero, x) <
                body = b (int64 i, bool c, int64 k, float[2] v) => (bool d, int64 l, float[2] w) {{ {body} }}
            >
            {after}
        }}""",
        end=np.int64(end),
        count=np.int64(count),
        **NUMBERS,
    )


def many(count, nodes):
    """Copies of `nodes`, in which `@` is the copy's number, and the sum of their results `y@`."""
    copies = " ".join(nodes.replace("@", str(at)) for at in range(count))
    return f"{copies} y = Sum({', '.join(f'y{at}' for at in range(count))})"


@pytest.mark.parametrize("kind", GATES)
def test_many_recurrent_layers_are_refused_before_they_are_unrolled(kind):
    nodes = many(30, f"y@ = {kind}<hidden_size = 1>(x, w, w)")
    with emitted() as operations:
        message = refusal(
            parse(f"g (float[16384, 1, 1] x) => (y) {{ {nodes} }}", w=normal(1, GATES[kind], 1))
        )
    assert "limit of 1,000,000 operations" in message and len(operations) < 2000


@pytest.mark.parametrize(
    "nodes",
    [
        'y = LSTM<hidden_size = 2, direction = "bidirectional">(steps, lstm, lstm, "", lengths)',
        f"last, y = {SCAN}",
        "s = SplitToSequence<keepdims = 0>(rows)  y = SequenceAt(s, two)",
        """n = Constant<value_int = 500>()  last, y = Loop(n, "", x) <
            body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] u) {
                d = Less(i, n)  e = Gather(rows, i)  w = Add(v, e)  u = Abs(w)
            }
        >""",
    ],
    ids=["lstm", "scan", "sequence", "loop"],
)
def test_operations_are_counted_exactly(monkeypatch, nodes):
    inputs = "float[2] x, float[1100, 2] rows, float[100, 1, 2] steps, int32[1] lengths"
    model = parse(f"g ({inputs}) => (y) {{ {nodes} }}", lstm=normal(2, 8, 2), **NUMBERS)
    assert_counted_exactly(monkeypatch, lambda: lowered(model))


def test_the_nodes_of_many_loops_count_together():
    body = "b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c)  w = Neg(v) }"
    nodes = many(150, f'y@ = Loop(n, "", x) <body = {body}>')
    with emitted() as operations:
        message = refusal(parse(f"g (float[2] x) => (y) {{ {nodes} }}", n=np.int64(4096)))
    assert "limit of 1,000,000 nodes" in message and len(operations) < 1000


COUNTED = {
    "by its number": "l = Identity(k)  n = Add(i, one)  d = Less(n, end)  w = Neg(v)",
    "by a counter": "l = Add(k, one)  d = Less(l, end)  w = Neg(v)",
    "with iterations that differ": """l = Add(k, one)  d = Less(l, end)
        j = Mod(i, two)  e = Gather(x, j)  a = Unsqueeze(j, first)  b = Add(a, one)  p = Slice(x, a, b)
        w = Sum(v, e, p)""",
}


@pytest.mark.parametrize("body", COUNTED.values(), ids=COUNTED)
def test_a_loop_that_ends_too_late_is_refused_before_it_is_unrolled(monkeypatch, body):
    monkeypatch.setattr(limits, "MAX_LOOP_ITERATIONS", 400)
    check(loop(body, end=400), {"x": floats(1, 2)})
    with emitted() as operations:
        assert "limit of 400 iterations" in refusal(loop(body, end=401))
    assert len(operations) < 30


def test_a_condition_that_is_lowered_anew_each_time_is_not_extrapolated():
    body = """l = Identity(k)  table = Range(zero, end, one)  e = Gather(table, i)  next = Add(e, one)
        d = Less(next, end)  w = Add(v, x)"""
    check(loop(body, end=9), {"x": floats(1, 2)})


@pytest.mark.parametrize("costly_iterations", [2, 8])
def test_iterations_that_differ_are_not_counted_as_the_costliest(monkeypatch, costly_iterations):
    costly = "  ".join(f"t{at + 1} = Neg(t{at})" for at in range(50))
    body = f"""d = Identity(c)  l = Identity(k)  early = Less(i, end)
        w = If(early) <
            then_branch = a () => (float[2] t50) {{ t0 = Neg(v)  {costly} }},
            else_branch = b () => (float[2] u) {{ u = Neg(v) }}
        >"""
    monkeypatch.setattr(limits, "MAX_NODES", 1000)
    check(loop(body, end=costly_iterations, count=100), {"x": floats(1, 2)})


SOFTMAXES = "  ".join(f"t{at + 1} = Softmax(t{at})" for at in range(100))
DIFFERING = {
    "by a slice": "a = Unsqueeze(i, first)  b = Add(a, one)  p = Slice(x, first, b)  t0 = Add(v, p)",
    "by a state that grows": "t0 = Concat<axis = 0>(v, x)",
}


@pytest.mark.parametrize("start", DIFFERING.values(), ids=DIFFERING)
def test_too_many_operations_in_iterations_that_differ_are_refused_early(start):
    body = f"l = Add(k, one)  d = Less(l, end)  {start}  {SOFTMAXES}  w = Neg(t100)"
    with emitted() as operations:
        message = refusal(loop(body, end=4096))
    assert "first iterations of its loops, more than the limit of 1,000,000 operations" in message
    assert len(operations) < 2000


def test_scans_whose_iterations_differ_count_together():
    body = f"b (float[] v, float[2] x) => (float[] t100) {{ t0 = Concat<axis = 0>(v, x)  {SOFTMAXES} }}"
    nodes = many(4, f"y@ = Scan<num_scan_inputs = 1, body = {body}>(start, rows)")
    with emitted() as operations:
        message = refusal(parse(f"g (float[2] start, float[1500, 2] rows) => (y) {{ {nodes} }}"))
    assert "limit of 1,000,000 operations" in message and len(operations) < 4000


def test_the_shapes_of_an_estimate_refuse_nothing():
    body = "l = Add(k, one)  d = Less(l, end)  w = Concat<axis = 0>(v, x)"
    after = "shape = Constant<value_ints = [401, 2]>()  y = Reshape(last, shape)"
    assert lowered(loop(body, after, end=400)).outputs["y"].tensor.shape == (401, 2)
    assert "804" in refusal(loop(body, after, end=401))


def test_the_branches_of_a_skipped_call_are_not_counted_for_every_iteration(monkeypatch):
    function = f"""<domain: "custom", opset_import: ["": 18]> F (early, v) => (w) {{
        w = If(early) <
            then_branch = a () => (float[2] t100) {{ t0 = Neg(v)  {SOFTMAXES} }},
            else_branch = b () => (float[2] u) {{ u = Neg(v) }}
        >
    }}"""
    body = """d = Identity(c)  l = Identity(k)  early = Less(i, end)
        a = custom.F(early, v)  b = custom.F(early, a)  e = custom.F(early, b)  w = custom.F(early, e)"""
    model = loop(body, end=2, count=1000)
    model.functions.append(onnx.parser.parse_function(function))
    monkeypatch.setattr(limits, "MAX_NODES", 20_000)
    assert len(lowered(model).nodes) > 2 * 1000


def test_a_constant_from_a_skipped_loop_can_set_a_shape():
    after = "n = Unsqueeze(counter, first)  y = Tile(last, n)"
    check(loop(COUNTED["by a counter"], after, end=400), {"x": floats(1, 2)})


def doubling_functions(depth, last):
    """A model that runs `last` 2**depth times."""
    calls = [f"t = custom.F{at + 1}(a, k)  b = custom.F{at + 1}(t, k)" for at in range(depth)]
    header = '<domain: "custom", opset_import: ["": 18, "custom": 1]>'
    functions = "".join(
        f"{header} F{at} (a, k) => (b) {{ {body} }}" for at, body in enumerate([*calls, last])
    )
    return parse(f"g (float[2] x) => (float[] y) {{ y = custom.F0(x, k) }} {functions}", k=floats(1, 2))


def test_functions_with_too_many_operations_are_refused_before_they_are_expanded():
    model = doubling_functions(17, "t = Softmax(a)  u = Softmax(t)  b = Softmax(u)")
    with emitted() as operations:
        assert "limit of 1,000,000 operations" in refusal(model)
    assert len(operations) < 2000


def test_the_operations_of_functions_are_counted_exactly(monkeypatch):
    model = doubling_functions(11, "t = Softmax(a)  b = Add(t, k)")
    assert_counted_exactly(monkeypatch, lambda: lowered(model))
