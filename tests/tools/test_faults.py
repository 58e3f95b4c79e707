"""Faults seeded into a bundle with valid checksums fail the self-test, and `--against` names the layer."""

import re
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import cldnnrt
from cldnnc.backend.native.images import with_images
from cldnnc.backend.targets import TARGETS
from cldnnc.bundle import debug, writer
from cldnnc.goldens.seeded import seeded_inputs
from cldnnc.tools.bisect import first_divergence
from cldnnc.tools.layerwise import Case
from cldnnc.tools.sources import kernel_source
from cldnnrt import container
from tests.support.commands import DIGITS, cldnnc, dense_chain, saved
from tests.support.graphs import compiled
from tests.support.layers import Net

MODEL = DIGITS / "topo.json"


def last_launch_of(plan, layer):
    return next(group for group in reversed(plan.groups) if layer in group.layers).end_launch - 1


def change_a_weight(contents, layer):
    plan = contents.plans[0]
    places = plan.launches[last_launch_of(plan, layer)].arguments
    index = max((p.index for p in places if p.space == "weight"), key=lambda at: contents.blobs[at].nbytes)
    weights = np.frombuffer(contents.blobs[index], "f2" if plan.precision == "f16" else "f4").copy()
    weights[np.abs(weights).argmax()] *= -1 if plan.precision == "f16" else 1.05
    blobs = list(contents.blobs)
    blobs[index] = memoryview(weights.tobytes())
    return replace(contents, blobs=tuple(blobs))


def shift_an_input(contents, layer):
    plan = contents.plans[0]
    step = last_launch_of(plan, layer)
    places = list(plan.launches[step].arguments)
    at = next(
        at for at, p in enumerate(places) if p.space == "arena" and plan.blocks[p.index].first_step < step
    )
    places[at] = replace(places[at], offset=places[at].offset + 128)
    launches = list(plan.launches)
    launches[step] = replace(launches[step], arguments=tuple(places))
    return replace(
        contents, plans=(replace(plan, launches=tuple(launches), arena_bytes=plan.arena_bytes + 128),)
    )


def stop_a_loop_early(contents, layer):
    plan = contents.plans[0]
    launch = plan.launches[last_launch_of(plan, layer)]
    source, programs = kernel_source(contents, launch), list(contents.programs)
    # Of the same length, so that the recorded ranges of the kernels still hold.
    faulty, count = re.subn(r"(for \([^;]*; \w+) < (\d+)", r"\1<\2-1", source, count=1)
    assert count == 1
    program = programs[launch.program]
    programs[launch.program] = replace(program, source=program.source.replace(source, faulty))
    return with_images(replace(contents, programs=tuple(programs)), [TARGETS[plan.target]])


def seed(path, fault, layer):
    writer.write(fault(container.Container(path.read_bytes()).contents, layer), path)


@pytest.mark.parametrize(
    ("fault", "layer", "precision"),
    [
        (change_a_weight, "conv1", "native"),
        (change_a_weight, "conv2", "native"),
        (change_a_weight, "logits", "native"),
        (change_a_weight, "conv1", "f16"),
        (shift_an_input, "logits", "native"),
        (stop_a_loop_early, "probabilities", "native"),
    ],
)
def test_a_seeded_fault_is_found(tmp_path, target, fault, layer, precision):
    path = tmp_path / "digits.pkg"
    flags = ("--target", target, "--precision", precision, "--golden", "random", "--no-persistent")
    cldnnc("compile", MODEL, "-o", path, *flags)
    assert "passed" in cldnnc("verify", path).out
    assert "passed" in cldnnc("verify", path, "--against", MODEL).out
    seed(path, fault, layer)
    assert "FAILED" in cldnnc("verify", path, status=1).err
    report = cldnnc("verify", path, "--against", MODEL, status=1).err
    assert re.search(rf"first diverging layer: [^:]*'{layer}'[^:]*: its result differs .* at \[\d+, ", report)


@pytest.fixture
def transposing(tmp_path):
    """A product that is stored in another order than the model's, and one after it."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[n, 6] x) => (float[5, 4] y) {'
        " [project] p = MatMul(x, a) [turn] t = Transpose(p) [clip] r = Relu(t) [mix] y = MatMul(r, b) }"
    )
    rng = np.random.default_rng(0)
    for name, shape in (("a", (6, 5)), ("b", (3, 4))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, np.float32), name))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    return tmp_path / "m.onnx"


def test_an_onnx_model_is_compared_through_onnx_runtime(tmp_path, transposing, monkeypatch):
    path = tmp_path / "m.pkg"
    cldnnc("compile", transposing, "-o", path, "--shape", "x=3x6", "--output", "r", "--no-persistent")
    assert "matching ONNX Runtime" in cldnnc("verify", path, "--against", transposing).out
    cldnnc("compile", transposing, "-o", path, "--dim", "n=3", "--no-persistent")
    np.save(tmp_path / "x.npy", np.ones((3, 6), np.float32))
    seed(path, change_a_weight, "project")
    report = cldnnc("verify", path, "--against", transposing, "-i", tmp_path / "x.npy", status=1).err
    assert "FAILED against ONNX Runtime\n  first diverging layer: 'project' + 'clip': its" in report
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "against the reference" in cldnnc("verify", path, "--against", transposing, status=1).err


def test_no_layer_of_a_sound_bundle_diverges(target):
    """Merged siblings, parts of concatenations and work in place must all be found and compared."""
    net = Net()
    graph = net.done(net.bottleneck(net.inception(net.image(1, 16, 5, 5), 16), 64))
    with cldnnrt.load(compiled(graph, target, persistent=False)) as model:
        verdict = first_divergence(Case(model, debug.current_plan(model), graph, seeded_inputs(graph)))
    assert verdict.startswith("no layer diverges")


def test_another_model_is_told_apart(tmp_path):
    path = tmp_path / "m.pkg"
    cldnnc("compile", saved(tmp_path / "m.json", dense_chain(1, 1, 1)), "-o", path)
    retrained = saved(tmp_path / "retrained.json", dense_chain(1, 1.01, 1))
    assert "layer: 'second' + 'second.relu'" in cldnnc("verify", path, "--against", retrained, status=1).err
    larger = saved(tmp_path / "larger.json", dense_chain(1, 1, 1, batch=3))
    assert "'x' is f32[3,8] there" in cldnnc("verify", path, "--against", larger, status=1).err
    assert "lacks the input 'x'" in cldnnc("verify", path, "--against", MODEL, status=1).err


@pytest.mark.parametrize(
    "graph",
    [
        "(float[3, 4] x, int64[2] unread) => (float y) { y = ReduceMax<keepdims = 0>(x) }",
        "(bool[3, 4] x) => (int64[2, n] y) { y = NonZero(x) }",
        "(float16[3, 40] x) => (int64[3, 1] y, float16[3, 40] p) { y = ArgMax<axis = 1>(x) p = Softmax(x) }",
        "(double[0, 4] x, uint8[5] b) => (double[0, 4] y, uint8[5] c) { y = Abs(x) c = BitwiseNot(b) }",
    ],
    ids=["scalar", "trimmed", "half", "empty"],
)
@pytest.mark.parametrize("flags", [("--golden", "none"), ()], ids=["plain", "golden"])
def test_unusual_ports_pass(tmp_path, graph, flags):
    model, path = tmp_path / "m.onnx", tmp_path / "m.pkg"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {graph}'), model)
    cldnnc("compile", model, "-o", path, *flags)
    cldnnc("verify", path, status=1 if flags else 0)
    assert "matching ONNX Runtime" in cldnnc("verify", path, "--against", model).out
    profile = saved(tmp_path / "p.json", cldnnc("bench", path, "--profile", "--json", "--runs", 1).json())
    cldnnc("inspect", path, "--html", tmp_path / "m.html", "--profile", profile)


def test_diff_names_what_changed(tmp_path):
    def changes(*flags, fault=None):
        cldnnc("compile", MODEL, "-o", new, "--target", "generic", *flags)
        if fault:
            seed(new, *fault)
        return cldnnc("diff", old, new, "--json").json()

    old, new = tmp_path / "old.pkg", tmp_path / "new.pkg"
    cldnnc("compile", MODEL, "-o", old, "--target", "generic")
    assert changes() == {}
    assert "identical" in cldnnc("diff", old, new, "--exit-code").out

    ((section, lines),) = changes(fault=(change_a_weight, "conv2"))["plan generic"].items()
    assert section == "weights"
    assert re.fullmatch(r"conv2 \+ relu2: [1-4] of [\d,]+ bytes differ", lines[-1])
    assert changes(fault=(shift_an_input, "logits"))["plan generic"].keys() == {"memory"}
    assert changes(fault=(stop_a_loop_early, "probabilities")) == {
        "plan generic": {"kernels": ["probabilities: 1 lines added, 1 removed"]}
    }
    assert re.search(r"\n +\+ +for .*-1;", cldnnc("diff", old, new, "--all", "--exit-code", status=1).out)

    cut = changes("--output", "relu1", "--golden", "random", "--target", "cpu-neon")
    assert cut["bundle"] == {"plans": ["added cpu-neon"]}
    assert "added output relu1: f32[10,16,8,8] bfyx" in cut["plan generic"]["interface"]
    assert "removed conv2 + relu2" in cut["plan generic"]["launches"]
    assert cut["plan generic"].keys() >= {"memory", "weights", "goldens"}
