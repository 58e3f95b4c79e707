"""The command line, as a user types it."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest

from cldnnc.backend.targets import TARGETS
from cldnnrt import container
from tests.support.commands import DIGITS, cldnnc, dense_chain, input_layout, layer, saved, topology


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path = tmp_path_factory.mktemp("digits") / "digits.pkg"
    finished = cldnnc("compile", DIGITS / "topo.json", "-o", path, "--golden", DIGITS / "inputs.npz")
    assert finished.err.startswith("target auto: took ")
    return path


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(tmp_path / "model.json", dense_chain(1, batch="batch"))


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], **{"capture_output": True, "text": True, **options})


def test_help_imports_nothing_heavy():
    finished = python("-X", "importtime", "-m", "cldnnc", "--help")
    assert finished.returncode == 0
    assert all(f"  {name} " in finished.stdout for name in ("compile", "run", "inspect", "verify", "tune"))
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert imported.isdisjoint({"numpy", "onnx", "pydantic", "pyopencl", "jinja2", "rich"})


def test_help_lists_every_target():
    text = "".join(cldnnc("compile", "--help").out.split())
    assert all(name in text for name in TARGETS)


def test_compile_passes_its_flags_on(model, tmp_path):
    finished = cldnnc(
        "compile", model, "-o", "m.pkg", "--target", "cpu-avx512", "-t", "generic", "--precision", "f16",
        "--dim", "batch=1,8", "--output", "first",
        "--golden", "random", "--rtol", "0.5", "--atol", "first=0.25", "--max-memory", "1MB",
        "--no-persistent", "--dump", "passes",
    )  # fmt: skip
    assert (finished.out, finished.err) == ("", "")
    plans = cldnnc("inspect", "m.pkg", "--json").json()["plans"]
    assert [plan["label"] for plan in plans] == [
        f"{target} batch={size}" for target in ("cpu-avx512", "generic") for size in (1, 8)
    ]
    assert plans[1]["precision"] == "f16"
    assert plans[1]["inputs"]["x"] | {"format": ""} == {
        "shape": [8, 8], "data_type": "f32", "format": "",
    }  # fmt: skip
    assert plans[1]["golden"] == {"first": {"rtol": 0.5, "atol": 0.25}}
    (narrowed,) = (tmp_path / "passes").glob("generic_batch=8.*.store_as_half.txt")
    assert "MatMul" in narrowed.read_text()


def test_shape_level_and_conversion_flags(tmp_path):
    image = [input_layout("image", 1, 3, "height", 4), layer("a", "activation", "image", function="relu")]
    saved(tmp_path / "image.json", topology(*image, layer("b", "activation", "a", function="abs")))
    flags = ("image.json", "-o", "m.pkg", "--shape", "image=1X3x5x4", "--input", "image:u8,nhwc")
    counts = []
    for level in ((), ("-O0",)):
        cldnnc("compile", *flags, *level)
        (plan,) = cldnnc("inspect", "m.pkg", "--json").json()["plans"]
        assert (plan["inputs"]["image"]["shape"], plan["inputs"]["image"]["data_type"]) == (
            [1, 5, 4, 3],
            "u8",
        )
        counts.append(plan["launches"])
    assert counts == [1, 3]
    assert "passed" in cldnnc("verify", "m.pkg", "--against", "image.json").out


@pytest.mark.parametrize(
    "flags",
    [
        ("--dim", "batch"), ("--dim", "batch=one"), ("--dim", "batch=1", "--dim", "batch=2"),
        ("--shape", "x=1xx8"), ("--rtol", "loose"), ("--no-such-flag",), ("-Ofast",), ("-O4",),
    ],
)  # fmt: skip
def test_wrong_usage_exits_with_2(model, flags):
    assert "Error" in cldnnc("compile", model, "-o", "m.pkg", *flags, status=2).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("compile", "missing.json", "-o", "m.pkg"), "No such file"),
        (("compile", "model.json", "-o", "no/folder.pkg"), "there is no folder"),
        (("compile", "model.json", "-o", "."), "it is a folder"),
        (("compile", "model.json", "-o", "./model.json"), "overwrite an input"),
        *(((name, "model.json"), "is not a bundle") for name in ("inspect", "run", "verify", "bench")),
        (("diff", "model.json", "model.json"), "is not a bundle"),
    ],
)
def test_refused_input_exits_with_1(model, arguments, cause):
    before = model.read_bytes()
    finished = cldnnc(*arguments, status=1)
    assert cause in finished.err
    assert not finished.out
    assert model.read_bytes() == before


def test_levels_above_0_are_the_default(model, tmp_path):
    bundles = set()
    for level in ((), ("-O2",), ("-O3",)):
        cldnnc("compile", model, "-o", "m.pkg", "-t", "generic", "--dim", "batch=1", *level)
        bundles.add((tmp_path / "m.pkg").read_bytes())
    assert len(bundles) == 1


def test_a_failed_compile_leaves_the_old_file(model, tmp_path):
    (tmp_path / "m.pkg").write_text("old")
    assert "--dim batch=N" in cldnnc("compile", model, "-o", "m.pkg", status=1).err
    assert (tmp_path / "m.pkg").read_text() == "old"


def test_run(digits):
    np.save("image.npy", np.load(DIGITS / "inputs.npz")["image"])
    for given, flag in ((DIGITS / "inputs.npz", "--out"), ("image=image.npy", "--output")):
        cldnnc("run", digits, "-i", given, flag, f"out{flag}.npz")
        assert np.load(f"out{flag}.npz")["probabilities"].argmax(1).tolist() == list(range(10))
    assert "missing input 'image'" in cldnnc("run", digits, status=1).err
    assert "no device matches" in cldnnc("run", digits, "--device", "abacus", status=1).err


def test_inspect(digits, tmp_path):
    described, opened = cldnnc("inspect", digits, "--json").json(), container.Container(digits)
    (plan,), (stored,) = described["plans"], opened.contents.plans
    assert (described["format_version"], described["digest"]) == (2, opened.digest)
    assert plan["launches"] == len(stored.launches)
    assert plan["arena_bytes"] >= plan["arena_lower_bound"] > 10 * 8 * 8 * 4
    assert plan["weight_bytes"] >= 4 * (16 * 9 + 16 * 16 * 9 + 256 * 10)
    assert plan["outputs"]["probabilities"]["shape"] == [10, 10]
    text = cldnnc("inspect", digits).out
    assert "conv1 + norm1 + relu1" in text
    assert all(launch.template in text for launch in stored.stepwise or stored.launches)
    cldnnc("inspect", digits, "--kernels", "kernels")
    sources = {path.read_text() for path in (tmp_path / "kernels").glob("*.cl")}
    assert sources == {program.source for program in opened.contents.programs}


def test_names_cannot_steer_the_terminal(tmp_path):
    name = "\x1b[2J[bold]\nerror: forged"
    saved(tmp_path / "odd.json", dense_chain(1, names=[name]))
    cldnnc("compile", "odd.json", "-o", "m.pkg", "--target", "generic")
    text = cldnnc("inspect", "m.pkg").out
    assert "\x1b" not in text
    assert "\\x1b[2J[bold]\\nerror: forged" in text


def test_bench(digits, tmp_path):
    (plan,) = cldnnc("bench", digits, "--json", "--profile", "--runs", 7, "--trace", "t.json").json()["plans"]
    latency = plan["latency_ms"]
    assert plan["runs"] == 7
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert plan["throughput"] == pytest.approx(10 * 1000 / latency["mean"])
    second = next(row for row in plan["profile"] if "conv2" in row["layers"])
    assert second["flops_per_second"] * second["seconds"] == pytest.approx(2 * 10 * 16 * 8 * 8 * 16 * 9)
    spans = [
        event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "X"
    ]
    assert len(spans) == sum(len(row["kernels"]) for row in plan["profile"])
    assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in pairwise(spans))
    text = cldnnc("bench", digits, "--profile", "--seconds", 0).out
    assert all(word in text for word in ("p99", "items/s at batch 10", "FLOP/s", "conv2 + relu2"))


def test_a_trace_holds_no_escape_that_perfetto_refuses(tmp_path):
    cldnnc("compile", saved(tmp_path / "m.json", dense_chain(1, names=["\u00e9\U0001f600\0"])), "-o", "m.pkg")
    cldnnc("bench", "m.pkg", "--runs", 1, "--trace", "t.json")
    events = json.loads((tmp_path / "t.json").read_text("ascii"))["traceEvents"]
    assert events[-1]["args"]["layers"][0] == "\u00e9\\U0001f600\\x00"


def test_devices_and_schema():
    best = cldnnc("devices", "--json").json()[0]
    assert best["target"] in TARGETS
    assert best["name"] in cldnnc("devices").out
    assert "Convolution" in cldnnc("schema").json()["$defs"]


def test_a_named_target_and_inspect_need_no_opencl(model):
    def without_opencl(*arguments):
        script = "import sys; sys.modules['pyopencl'] = None; from cldnnc.cli import main; main()"
        finished = python("-c", script, *arguments)
        assert (finished.returncode, finished.stderr) == (0, "")

    without_opencl(
        "compile", model, "-o", "m.pkg", "--dim", "batch=1", "-t", "nvidia-sm90", "--golden", "random"
    )
    without_opencl("inspect", "m.pkg", "--html", "m.html", "--json")


def test_progress_shows_on_a_terminal(model):
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "cldnnc",
        "compile",
        model,
        "-o",
        "m.pkg",
        "--dim",
        "batch=1",
        "-t",
        "generic",
    ]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert process.returncode == 0
    assert b"compiling for generic batch=1" in shown
    assert b"wrote m.pkg" in shown
