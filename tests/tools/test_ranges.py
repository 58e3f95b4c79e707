"""The tools, on plans with ranges and with sizes that depend on data."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import cldnnrt
from cldnnc import onnx_backend
from cldnnc.bundle import writer
from cldnnc.tuning import measure
from cldnnrt.container import Container
from tests.frontends.onnx.models import floats, ints, normal, parse
from tests.support.commands import cldnnc


def network(second_scale=1.0):
    model = parse(
        "g (float[n, 4, h, 9] x) => (float[n, 8, a, b] y, float[k] z) { c = Conv<pads = [1, 1, 1, 1]>(x, w)"
        " r = Relu(c) y = Conv<strides = [2, 2]>(r, v) g = Greater(x, edge) flags = Reshape(g, all)"
        " kept = Compress(r, flags) z = Mul(kept, by) }",
        w=normal(8, 4, 3, 3), v=normal(8, 8, 3, 3, seed=1) * second_scale, edge=floats(1), all=ints(-1),
        by=floats(3),
    )  # fmt: skip
    for node in model.graph.node:
        node.name = node.output[0]
    return model


FLAGS = ("--dim", "n=1..4", "--dim", "h=3..7..12", "--max-length", "900")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    onnx.save(network(), folder / "m.onnx")
    cldnnc("compile", folder / "m.onnx", "-o", folder / "m.pkg", *FLAGS)
    return folder / "m.onnx", folder / "m.pkg"


def test_inspect_shows_the_ranges(files, tmp_path):
    text = cldnnc("inspect", files[1]).out
    for part in (
        "n=1..2..4 h=3..7..12,",
        "x: f32[n=1..4,4,h=3..12,9]",
        "z: f32[0..900]",
        "for n=2 h=7",
        "at n=1 h=3: y",
    ):
        assert part in text
    (plan,) = cldnnc("inspect", files[1], "--json").json()["plans"]
    assert plan["ranges"]["h"] == {"low": 3, "high": 12, "typical": 7}
    assert plan["inputs"]["x"]["shape"] == [4, 4, 12, 9]
    assert [axis and axis["name"] for axis in plan["outputs"]["y"]["ranges"]] == ["n", None, "", None]
    assert plan["goldens"][1]["sizes"] == {"n": 1, "h": 3}
    (tmp_path / "times.json").write_text(cldnnc("bench", files[1], "--profile", "--json", "--runs", 1).out)
    cldnnc("inspect", files[1], "--html", "page.html", "--profile", "times.json")
    page = (tmp_path / "page.html").read_text()
    assert "f32[n=1..4,4,h=3..12,9]" in page and "Roofline" in page


@pytest.mark.parametrize(
    ("flags", "n", "h"),
    [((), 2, 7), (("--dim", "h=11"), 2, 11), (("--shape", "x=3x4x5x9"), 3, 5), (("-i", "x=x.npy"), 1, 4)],
)
def test_bench_takes_a_size(files, flags, n, h):
    np.save("x.npy", normal(1, 4, 4, 9))
    (plan,) = cldnnc("bench", files[1], "--runs", 1, "--profile", "--json", *flags).json()["plans"]
    assert (plan["sizes"], plan["batch"]) == ({"n": n, "h": h}, n)
    (flops,) = (
        row["flops"] for row in plan["profile"] if row["operation"] == "conv" and "c" in row["layers"]
    )
    assert flops == (0 if flags else 2 * n * 8 * h * 9 * 4 * 3 * 3)
    assert f" at n={n} h={h}, 1 runs" in cldnnc("bench", files[1], "--runs", 1, "--profile", *flags).out


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--dim h=13", 1, "'h' in 3..12"),
        ("--shape x=1x4x5x8", 1, "no plan takes x=1x4x5x8"),
        ("--shape x=1x4x5x9 --dim h=6", 1, "no plan takes"),
        ("--dim hh=4", 1, "no dimension 'hh'"),
        ("--dim h=3..5", 2, "tokens=70"),
        ("--shape x=1x4x3..5x9", 2, "no range"),
        ("--dim h=4 -i x.npz", 2, "their own sizes"),
    ],
)
def test_bench_refuses_a_size_that_no_plan_takes(files, flags, status, message):
    assert message in cldnnc("bench", files[1], *flags.split(), status=status).err


def test_each_of_overlapping_plans_is_timed_and_verified_itself():
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = Exp(x) }"), "m.onnx")
    cldnnc("compile", "m.onnx", "-o", "m.pkg", "--dim", "n=1,4,1..8")
    plans = cldnnc("bench", "m.pkg", "--runs", 1, "--json").json()["plans"]
    assert [plan["dims"] | plan["sizes"] for plan in plans] == [{"n": 1}, {"n": 4}, {"n": 8}]
    (plan,) = cldnnc("bench", "m.pkg", "--runs", 1, "--json", "--dim", "n=4").json()["plans"]
    assert plan["dims"] == {"n": 4}
    verdicts = re.findall(r" (n=.*): passed", cldnnc("verify", "m.pkg", "--against", "m.onnx").out)
    assert verdicts == ["n=1", "n=4", "n=1..4..8 at n=5"]


def test_each_tier_is_timed_at_its_own_size_unless_one_is_asked_for(files):
    contents = Container(files[1]).contents
    (plan,) = contents.plans
    larger = replace(plan, ranges=tuple(replace(each, typical=each.high) for each in plan.ranges))
    writer.write(replace(contents, plans=(plan, larger)), "tiers.pkg")

    def timed(*flags):
        plans = cldnnc("bench", "tiers.pkg", "--runs", 1, "--json", *flags).json()["plans"]
        return [(each["label"].split()[-1], each["sizes"]) for each in plans]

    assert timed() == [("h=3..7..12", {"n": 2, "h": 7}), ("h=3..12..12", {"n": 4, "h": 12})]
    assert timed("--dim", "h=5") == [("h=3..7..12", {"n": 2, "h": 5})]
    assert timed("--dim", "h=9") == [("h=3..12..12", {"n": 2, "h": 9})]
    assert "added" in cldnnc("diff", files[1], "tiers.pkg").out


def test_diff_shows_other_ranges(files):
    cldnnc("compile", files[0], "-o", "other.pkg", "--dim", "n=1..4", "--dim", "h=3..16", *FLAGS[-2:])
    text = cldnnc("diff", files[1], "other.pkg").out
    assert "f32[n=1..4,4,h=3..12,9] bfyx -> f32[n=1..4,4,h=3..16,9]" in text
    assert "typical h: 7 -> 8" in text


def test_verify_compares_at_each_size(files):
    assert cldnnc("verify", files[1], "--against", files[0]).out.count(": passed, matching") == 2
    np.save("x.npy", normal(4, 4, 10, 9))
    assert "at n=4 h=10: passed" in cldnnc("verify", files[1], "--against", files[0], "-i", "x=x.npy").out


@pytest.mark.parametrize("golden", ["random", "none"])
def test_verify_names_the_wrong_layer(files, target, golden):
    onnx.save(network(1.5), "other.onnx")
    cldnnc("compile", "other.onnx", "-o", "m.pkg", "-t", target, "--golden", golden, *FLAGS)
    report = cldnnc("verify", "m.pkg", "--against", files[0], status=1).err
    assert report.count("first diverging layer: 'y'") == 2


def test_verify_names_a_wrong_layer_whose_size_depends_on_data(files):
    model = network()
    model.graph.node[-1].op_type = "Add"
    onnx.save(model, "other.onnx")
    report = cldnnc("verify", files[1], "--against", "other.onnx", status=1).err
    assert re.search(r"first diverging layer: [^:]*'z'[^:]*: its result differs", report)


def test_tune_measures_at_the_typical_size(files, target, tmp_path, monkeypatch):
    every = measure.candidates
    monkeypatch.setattr(measure, "candidates", lambda node, context: every(node, context)[:2])
    finished = cldnnc("tune", files[0], "-o", "t.json", "-t", target, "--budget", 9999, *FLAGS)
    assert "left out" not in finished.err
    keys = json.loads((tmp_path / "t.json").read_text())["choices"]
    assert any("1..2..4 3..7..12 at (2,8," in key for key in keys)
    assert (
        "t.json"
        not in cldnnc("compile", files[0], "-o", "m.pkg", "-t", target, "--tuning", "t.json", *FLAGS).err
    )
    other = ("--dim", "n=1..4", "--dim", "h=3..4..12", *FLAGS[-2:])
    assert "matches no layer" in cldnnc("compile", files[0], "-o", "m.pkg", "--tuning", "t.json", *other).err


def test_a_loop_over_a_range_is_tuned_and_profiled(monkeypatch):
    model = parse(
        "g (float[t, 1, 8] x) => (float[t, 1, 1, 6] y) { y = LSTM<hidden_size = 6>(x, w, r) }",
        w=normal(1, 24, 8), r=normal(1, 24, 6),
    )  # fmt: skip
    onnx.save(model, "m.onnx")
    every = measure.candidates
    monkeypatch.setattr(measure, "candidates", lambda node, context: every(node, context)[:1])
    finished = cldnnc("tune", "m.onnx", "-o", "t.json", "--dim", "t=1..40", "--budget", 9999)
    assert "left out" not in finished.err and "none is left" in finished.out
    cldnnc("compile", "m.onnx", "-o", "m.pkg", "--dim", "t=1..40", "--tuning", "t.json")
    (plan,) = cldnnc("bench", "m.pkg", "--runs", 1, "--profile", "--json").json()["plans"]
    assert [row["flops"] for row in plan["profile"] if row["operation"] == "matmul"] == [2 * 20 * 8 * 24, 0]


def test_the_onnx_backend_compiles_a_range_once(monkeypatch):
    loads, load = [], cldnnrt.load
    monkeypatch.setattr(cldnnrt, "load", lambda *given, **more: loads.append(1) or load(*given, **more))
    model = parse("g (float[n] x) => (int64[1, k] y) { y = NonZero(x) }")
    prepared = onnx_backend.prepare(model, dims={"n": "1..9"}, max_length=3)
    for x in ([0, 2, 0, 5], [1], [0] * 9):
        np.testing.assert_array_equal(prepared.run([np.float32(x)])[0], np.nonzero(x))
    assert len(loads) == 1
    with pytest.raises(cldnnrt.InputError, match="maximum length of 3"):
        prepared.run([np.ones(4, np.float32)])
