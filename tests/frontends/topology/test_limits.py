import json
import tracemalloc

import pytest

import cldnnc
from cldnnc.common import limits
from cldnnc.frontends.topology import size
from tests.frontends.topology.harness import entry, lowered, refusal, topology

X = entry("x", "input_layout", shape=[1, 4])
ONE = entry("x", "data", shape=[1, 1, 1, 1], values=[1])
DOUBLINGS = ["x", *map(str, range(27)), "large"]
FRUGAL = 300 << 20


@pytest.fixture(autouse=True)
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < FRUGAL


def chain(length):
    return [entry(str(at), "activation", str(at - 1) if at else "x", function="abs") for at in range(length)]


def test_file_size(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(1 << 33)
    assert "limit of 128 MiB" in refusal(tmp_path / "large.json")


@pytest.mark.parametrize("count", [limits.MAX_PRIMITIVES + 1, 10 * limits.MAX_PRIMITIVES])
def test_number_of_primitives(tmp_path, count):
    (tmp_path / "many.json").write_text(json.dumps(topology(*[{}] * count)))
    assert "limit of 100,000 primitives" in refusal(tmp_path / "many.json")


def test_primitives_of_branches_count_before_any_is_checked():
    half = topology(*[{}] * (limits.MAX_PRIMITIVES // 2))
    condition = entry("c", "condition", "x", "x", function="less", topology_true=half, topology_false=half)
    assert refusal(topology(X, condition)).endswith("it has more than the limit of 100,000 primitives")


@pytest.mark.parametrize("item", ["[]", "0", '"ab"', "[[[[0]]]]"])
def test_a_flood_of_small_items_is_refused_before_it_is_parsed(tmp_path, monkeypatch, item):
    flood = f"{item}," * limits.MAX_TOPOLOGY_ITEMS
    (tmp_path / "flood.json").write_text('{"primitives": [{"shape": [' + flood + "0]}]}")
    monkeypatch.setattr(json, "loads", None)
    assert "2,000,000 keys and list items" in refusal(tmp_path / "flood.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_values_do_not_count_as_items(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(limits, "MAX_TOPOLOGY_ITEMS", 20)
    source = topology(entry("w", "data", values=[[0.5]] * 100, shape=[100, 1]))
    (tmp_path / "inline.json").write_text(json.dumps(source, indent=2), encoding)
    assert lowered(tmp_path / "inline.json").outputs["w"].shape == (100, 1)


def test_nesting_of_lists(tmp_path):
    (tmp_path / "deep.json").write_text("[" * 1_000_000)
    assert "nested too deeply" in refusal(tmp_path / "deep.json")


def nested(depth):
    inner = leaf = topology(*chain(1))
    for _ in range(depth):
        inner = topology(
            entry("c", "condition", "x", "x", function="less", topology_true=inner, topology_false=leaf)
        )
    return topology(X, *inner["primitives"])


def test_nesting_of_conditions():
    assert list(lowered(nested(limits.MAX_BRANCH_DEPTH)).outputs) == ["c"]
    assert "deeper than the limit of 16" in refusal(nested(limits.MAX_BRANCH_DEPTH + 1))


def test_a_topology_built_in_python_that_is_its_own_branch():
    net, leaf = cldnnc.Topology(), cldnnc.Topology(primitives=chain(1))
    keys = {"function": "less", "topology_true": net, "topology_false": leaf}
    net.add(cldnnc.primitives.Condition(id="c", inputs=["x", "x"], **keys))
    assert "deeper than the limit of 16" in refusal(net)


@pytest.mark.parametrize(
    ("primitives", "cause"),
    [
        ([entry("x", "input_layout", shape=[1] * 17)], "the limit is 16"),
        ([X, entry("y", "reshape", "x", shape=[1] * 100_000 + [4])], "the limit is 16"),
        ([entry("x", "input_layout", shape=[1 << 20, 1 << 20])], "limit of 64 GiB"),
        ([entry("x", "data", shape=[1 << 20, 1 << 20], values=[1])], "limit of 64 GiB"),
        ([entry("x", "mutable_data", shape=[1 << 15, 1 << 15], fill="xavier")], "limit of 256 MiB"),
        ([ONE, entry("y", "broadcast", "x", shape=[1 << 10] * 4)], "limit of 64 GiB"),
        ([ONE, entry("y", "border", "x", after=1 << 30)], "limit of 64 GiB"),
        ([ONE, entry("y", "upsampling", "x", scale=1 << 20)], "limit of 64 GiB"),
        ([ONE, entry("y", "deconvolution", "x", "x", output_size=1 << 20)], "limit of 64 GiB"),
        (
            [
                entry("x", "input_layout", shape=[1, 1, 1 << 15, 1 << 15]),
                entry("y", "prior_box", "x", image_size=9, min_sizes=1),
            ],
            "limit of 256 MiB",
        ),
        ([X, entry("y", "reshape", "x", shape=[1 << 30] * 200_000)], "the limit is 16"),
        (
            [entry(str(at), "mutable_data", shape=[1 << 24], fill="one") for at in range(20)],
            "together exceed the limit of 256 MiB",
        ),
    ],
)
def test_rank_and_size(primitives, cause):
    assert cause in refusal(topology(*primitives))


@pytest.mark.parametrize(
    "growth",
    [
        [entry("large", "broadcast", "x", shape=[1, 256, 1024, 1024])],
        [entry("large", "convolution", "x", "x", stride=1 << 14, pad=1 << 14)],
        [entry(DOUBLINGS[at + 1], "concatenation", name, name) for at, name in enumerate(DOUBLINGS[:-1])],
    ],
)
def test_large_constants_are_not_evaluated(growth):
    source = topology(ONE, *growth, entry("total", "reduce", "large", mode="l2", axes=["f", "y", "x"]))
    assert len(cldnnc.compile(source, target="generic").to_bytes()) < 1 << 20


def test_a_long_chain_in_reverse_order_needs_no_recursion():
    assert len(lowered(topology(*reversed(chain(1500)), X)).nodes) == 1500


def test_a_flood_of_problems_is_cut_short():
    message = refusal(topology(*[entry(str(at), "sotfmax") for at in range(5000)]))
    assert "at least 100 problems" in message and len(message.splitlines()) == 101


def test_primitives_are_counted_before_the_file_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PRIMITIVES", 50)
    half, path = topology(*chain(25)), tmp_path / "many.json"
    condition = entry("c", "condition", "x", "x", function="less", topology_true=half, topology_false=half)
    path.write_text(json.dumps(topology(X, *chain(49))))
    assert len(lowered(path).nodes) == 49
    monkeypatch.setattr(json, "loads", None)
    for primitives in ([X, condition], [X, *["text"] * 50]):
        path.write_text(json.dumps(topology(*primitives)))
        assert refusal(path).endswith(size.TOO_MANY_PRIMITIVES)


def sequence(steps):
    return entry("x", "input_layout", shape=[1, steps, 1, 1])


def lstms(count):
    layers = [entry(str(at), "lstm", str(at - 1) if at else "x", "w", "w") for at in range(count)]
    return [entry("w", "data", shape=[1, 1, 4, 1], values=[1] * 4), *layers]


def test_the_length_of_a_sequence_adds_no_operations():
    short, long = (lowered(topology(sequence(steps), *lstms(3))) for steps in (2, 100_000))
    assert len(short.nodes) == len(long.nodes)


def test_operations_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 100)
    message = refusal(topology(sequence(2), *lstms(20)))
    assert message.endswith("(lstm): the model needs more than the limit of 100 operations")


@pytest.mark.parametrize(
    "large",
    [
        entry("", "mutable_data", shape=[50 << 20], fill="xavier"),
        entry("", "prior_box", "x", image_size=9, min_sizes=1),
    ],
)
def test_what_is_generated_is_limited_in_all(large):
    image = entry("x", "input_layout", shape=[1, 1, 2816, 2816])
    assert "limit of 256 MiB" in refusal(topology(image, large | {"id": "a"}, large | {"id": "b"}))
