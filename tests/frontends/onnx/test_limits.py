"""Models past a limit are refused before the work that the limit guards against."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.onnx import screening
from cldnnc.frontends.onnx.counting import NodeCount
from tests.frontends.onnx.models import lowered, parse, refusal

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_file_that_is_too_large_is_refused_without_importing_onnx(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(limits.MAX_ONNX_BYTES + 1)
    script = "import sys, cldnnc; sys.modules['onnx'] = None; cldnnc.compile('model.onnx', 'generic')"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "over ONNX's limit of 2 GiB" in result.stderr


@pytest.mark.parametrize("home", ["graph", "function", "subgraph"])
def test_nodes_are_counted_before_the_file_is_parsed(tmp_path, monkeypatch, home):
    monkeypatch.setattr(limits, "MAX_NODES", 1000)
    model = parse(RELU)
    if home == "subgraph":
        nodes = model.graph.node[0].attribute.add(name="body").g.node
    else:
        nodes = model.graph.node if home == "graph" else model.functions.add(name="F").node
    nodes.extend([helper.make_node("Elu", ["x"], ["y"], alpha=0.5)] * 999)
    screening.screen_file(saved(model, tmp_path))
    nodes.extend([onnx.NodeProto()] * 2)
    monkeypatch.delattr(onnx, "load_model_from_string")
    assert screening.TOO_MANY_NODES in refusal(saved(model, tmp_path))


def test_counting_leaves_a_truncated_file_to_the_parser(tmp_path):
    path = saved(parse(RELU, w=np.zeros(limits.MAX_NODES, np.float32)), tmp_path)
    path.write_bytes(path.read_bytes()[: 2 * limits.MAX_NODES])
    assert "truncated" in refusal(path)


def loop(count, source, result, nodes, level=0):
    return f"""
        n{level} = Constant<value_int = {count}>()
        {result} = Loop(n{level}, "", {source}) <
            body = b (int64 i{level}, bool c{level}, float[2] v{level})
                => (bool d{level}, float[2] w{level}) {{
                d{level} = Identity(c{level})  {nodes}
            }}
        >"""


def chain(source, result, length):
    names = [source, *(f"t{at}" for at in range(1, length)), result]
    return "  ".join(f"{names[at + 1]} = Neg({names[at]})" for at in range(length))


@pytest.mark.parametrize(
    "nodes",
    [
        loop(4096, "x", "y", chain("v0", "w0", 300)),
        loop(4096, "x", "y", loop(4096, "v0", "w0", "w1 = Neg(v1)", level=1)),
        f"""y = Scan<
            num_scan_inputs = 1, scan_input_axes = [1],
            body = b (float[2] v) => (float[2] w) {{ {chain("v", "w", 300)} }}
        >(rows)""",
    ],
    ids=["loop", "nested loops", "scan"],
)
def test_a_body_is_lowered_once(nodes):
    model = parse(f"g (float[2] x, float[2, 4096] rows) => (y) {{ {nodes} }}")
    assert len(lowered(model).nodes) < 320


def test_subgraphs_nested_past_protobufs_limit(tmp_path):
    model = parse(RELU)
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add().attribute.add().g
    graph.name = "innermost"
    assert "nests subgraphs deeper" in refusal(saved(model, tmp_path))


def test_an_input_and_a_weight_with_very_many_axes(tmp_path):
    model = parse(f"g (float{[1] * 17} x) => (y) {{ y = Add(x, w) }}")
    model.graph.initializer.add(name="w", data_type=1, dims=[1 << 30] * 1_000_000, raw_data=b"1234")
    message = refusal(saved(model, tmp_path))
    assert "input 'x': a tensor has 17 axes" in message and "weight 'w': a tensor has 1000000 axes" in message


def test_sparse_tensors_count_together():
    model = parse("g (float[1] x) => (y) { y = Sum(x, a, b) }")
    for name in "ab":
        parts = map(onnx.numpy_helper.from_array, (np.float32([5]), np.int64([0])), (name, "places"))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [(1 << 28) + 1]))
    assert "weight 'b': made dense, the sparse tensors together exceed the limit of 2 GiB" in refusal(model)


def doubling_functions(levels):
    """Under a million nodes, each of which is several operations."""
    header = '<domain: "custom", opset_import: ["": 18, "custom": 1]>'
    calls = (f"F{at + 1} (x) => (y) {{ h = custom.F{at}(x)  y = custom.F{at}(h) }}" for at in range(levels))
    leaf = "F0 (x) => (y) { a = Softmax(x)  b = Softmax(a)  y = Softmax(b) }"
    functions = "\n".join(f"{header} {text}" for text in (leaf, *calls))
    return parse(f"g (float[2] x) => (y) {{ y = custom.F{levels}(x) }} {functions}")


def unrolled_loops():
    """An axis follows from both counters, so that neither can run as a loop."""
    summed = "sum = Add(i0, i1)  odd = Mod(sum, two)  axis = Neg(odd)  w1 = CumSum(v1, axis)"
    inner = loop(4000, "v0", "w0", summed, level=1)
    return parse(f"g (float[2] x) => (y) {{ {loop(4000, 'x', 'y', inner)} }}", two=np.int64(2))


@pytest.mark.parametrize("model", [doubling_functions(17), unrolled_loops()], ids=["functions", "loops"])
def test_a_small_file_that_expands_past_the_limit_is_refused_early(model, monkeypatch):
    emitted, emit = [], Builder.emit

    def counted(*arguments, **more):
        emitted.append(None)
        assert len(emitted) < 3000
        return emit(*arguments, **more)

    monkeypatch.setattr(Builder, "emit", counted)
    assert "more than the limit of 1,000,000 nodes or operations" in refusal(model)


def test_no_loop_is_unrolled_for_a_model_that_has_an_unknown_operator(monkeypatch):
    monkeypatch.setattr(NodeCount, "unrolling", lambda *_: pytest.fail("unrolled"))
    nodes = loop(4096, "x", "h", chain("v0", "w0", 200))
    assert "custom.Magic" in refusal(parse(f"g (float[2] x) => (y) {{ {nodes}  y = custom.Magic(h) }}"))
