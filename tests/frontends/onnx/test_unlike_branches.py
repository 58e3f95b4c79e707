"""Branches whose results differ in rank or type, until later nodes make them agree."""

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.frontends.source import Range
from tests.frontends import ranged
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, ints, lowered, normal, parse, refusal
from tests.frontends.onnx.test_control_flow import check_runs

DIMS = {"n": Range(1, 5, 3)}


def squeezed(source, result):
    """As PyTorch exports `squeeze(0)` of an axis that varies."""
    return f"""
        {result}_n = Shape<end = 1>({source})  {result}_is = Equal({result}_n, one)
        {result} = If({result}_is) <
            then_branch = t () => ({result}_a) {{ {result}_a = Squeeze({source}, zero) }},
            else_branch = f () => ({result}_b) {{ {result}_b = Identity({source}) }}>"""


def model_of(nodes, outputs="y"):
    weights = {"zero": ints(0), "one": ints(1), "last": ints(-1), "rows": ints(-1, 4), "w": normal(4, 4)}
    return parse(f"g (float[n, 4] x) => ({outputs}) {{ {squeezed('x', 's')}  {nodes} }}", **weights)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Reshape(s, rows)",
        "own = Shape(s)  flat = Reshape(x, last)  back = Reshape(flat, own)  y = Reshape(back, rows)",
        "axes = Neg(one)  m = MatMul(s, w)  sums = ReduceSum(m, axes)  y = Add(sums, x)",
        f"r = Relu(s)  e = Exp(x)  {squeezed('e', 'u')}  both = Mul(r, u)  y = Add(both, x)",
        f"r = Reshape(s, rows)  {squeezed('r', 'u')}  y = Sub(u, r)",
    ],
    ids=["at once", "through its shape", "past a constant", "two at a time", "one after another"],
)
def test_ranks_may_differ_until_later_nodes_make_them_agree(nodes):
    model = model_of(nodes)
    ours = ranged.in_numpy(lowered(model, dims=DIMS))
    for feeds in ({"x": normal(n, 4)} for n in (5, 1, 2)):
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))


def test_only_the_nodes_up_to_there_are_doubled(target):
    tail = "  ".join(f"t{at + 1} = MatMul(t{at}, w)" for at in range(3))
    model = model_of(f"r = Softmax(s)  t0 = Add(r, x)  {tail}", "t3")
    graph = lowered(model, dims=DIMS)
    assert [graph.regions[node.output] for node in graph.nodes if node.op.name == "MatMul"] == [None] * 3
    check_runs(model, target, [{"x": normal(n, 4)} for n in (5, 1, 2)], dims={"n": (1, 5)})


def test_a_later_node_may_fit_only_one_of_them():
    model = model_of("y = Concat<axis = 1>(s, x)")
    ours, feeds = ranged.in_numpy(lowered(model, dims=DIMS)), {"x": normal(3, 4)}
    assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))
    with pytest.raises(cldnnrt.InputError, match="took its then_branch"):
        ours.run({"x": normal(1, 4)})


def test_an_output_has_one_rank_in_each_plan():
    model = model_of("y = Relu(s)")
    assert "--dim n=1,2..8" in refusal(model, dims=DIMS)
    with cldnnrt.load(cldnnc.compile(model, dims={"n": [1, "2..5"]}).to_bytes()) as loaded:
        for feeds in ({"x": normal(n, 4)} for n in (3, 1)):
            assert_same(loaded.run(feeds), in_onnx_runtime(model, feeds))


def test_branches_may_give_sequences():
    model = parse(
        """g (bool flag, float[4] x) => (y) {
        list = If(flag) <then_branch = t () => (a) { a = SequenceConstruct(x, x) },
                         else_branch = f () => (b) { n = Neg(x)  b = SequenceConstruct(n) }>
        y = ConcatFromSequence<axis = 0>(list)
        }"""
    )
    ours = ranged.in_numpy(lowered(model))
    for feeds in ({"flag": np.array(flag), "x": normal(4)} for flag in (True, False)):
        assert_same(ours.run(feeds), in_onnx_runtime(model, feeds))
