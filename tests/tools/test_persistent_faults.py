"""The tools on a plan with persistent kernels: on an NVIDIA GPU if there is one, and else with stand-ins."""

import re
from dataclasses import replace

import numpy as np
import pytest

from cldnnc.backend.targets import TARGETS, find_target
from cldnnc.bundle import writer
from cldnnrt import container
from tests.support.commands import DIGITS, cldnnc, data, input_layout, layer, saved, topology
from tests.support.gpu import runnable

TARGET = "nvidia-sm80"


def network():
    """Two branches that may overlap. Its kernels are few, since every probe builds them again.

    Their tiles are full, since PoCL 3 miscompiles a persistent kernel in which some work-items idle.
    """
    rng, window = np.random.default_rng(0), {"size": 3, "stride": 1, "pad": 1}
    return topology(
        input_layout("x", 1, 16, 16, 16),
        *(data(f"{name}.w", rng.random((1, 16, 16, 16)) + 0.5) for name in ("stem", "right")),
        layer("stem.pool", "pooling", "x", mode="max", **window),
        layer("stem", "eltwise", "stem.pool", "stem.w", mode="prod"),
        layer("left", "pooling", "stem", mode="max", **window),
        layer("right.pool", "pooling", "stem", mode="average", **window),
        layer("right", "eltwise", "right.pool", "right.w", mode="prod"),
        layer("both", "concatenation", "left", "right", axis="f"),
        layer("head", "pooling", "both", mode="average", size=2, stride=2),
    )


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(TARGETS, TARGET, runnable(TARGET))
    model = saved(tmp_path / "m.json", network())
    cldnnc("compile", model, "-o", "m.pkg", "--target", TARGET, "--golden", "random")
    contents = container.Container((tmp_path / "m.pkg").read_bytes()).contents
    assert [launch.template for launch in contents.plans[0].launches] == ["persistent"]
    return contents


def step_of(contents, name):
    return next(group for group in contents.plans[0].groups if name in group.layers).end_launch - 1


def change_a_weight(contents, name):
    arguments = contents.plans[0].stepwise[step_of(contents, name)].arguments
    (place,) = (place for place in arguments if place.space == "weight")
    blobs, slab = list(contents.blobs), np.frombuffer(contents.blobs[place.index], "f4").copy()
    slab[place.offset // 4] *= -1
    blobs[place.index] = memoryview(slab.tobytes())
    return replace(contents, blobs=tuple(blobs))


def shift_a_tensor(contents, name):
    """Only in the persistent kernel. In a launch of its own, the layer is still right."""
    index, programs = contents.plans[0].launches[0].program, list(contents.programs)
    address = rf"(?s)(case {step_of(contents, name)}: .*?a0 = fresh_address\(\w+, \w+, )(\d+)"
    source, count = re.subn(
        address, lambda at: f"{at[1]}{abs(int(at[2]) - 64)}", programs[index].source, count=1
    )
    assert count == 1
    programs[index] = replace(programs[index], source=source)
    return replace(contents, programs=tuple(programs))


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (change_a_weight, "stem"),
        (change_a_weight, "right"),
        (shift_a_tensor, "right"),
        pytest.param(shift_a_tensor, "stem", marks=pytest.mark.slow),
    ],
)
def test_a_seeded_fault_is_found(bundle, fault, name):
    writer.write(fault(bundle, name), "faulty.pkg")
    assert "FAILED" in cldnnc("verify", "faulty.pkg", status=1).err
    report = cldnnc("verify", "faulty.pkg", "--against", "m.json", status=1).err
    assert re.search(rf"first diverging layer: [^:]*'{name}'[^:]*: ", report)
    assert ("--no-persistent" in report) == (fault is not change_a_weight)
    changes = cldnnc("diff", "m.pkg", "faulty.pkg", "--json").json()[f"plan {TARGET}"]
    if fault is change_a_weight:
        assert changes["weights"][1:] == [f"{name}.pool + {name}: 1 of 16,384 bytes differ"]
    else:
        assert changes == {"kernels": ["persistent launches: 1 lines added, 1 removed"]}


@pytest.mark.parametrize("precision", ["native", "f16"])
def test_a_fault_among_joined_products_is_found(tmp_path, precision):
    if not find_target("auto").ptx:
        pytest.skip("needs an NVIDIA GPU")
    model, path = DIGITS / "topo.json", tmp_path / "m.pkg"
    cldnnc("compile", model, "-o", path, "--precision", precision, "--golden", "random")
    assert "passed" in cldnnc("verify", path, "--against", model).out
    writer.write(shift_a_tensor(container.Container(path.read_bytes()).contents, "conv2"), path)
    assert "FAILED" in cldnnc("verify", path, status=1).err
    report = cldnnc("verify", path, "--against", model, status=1).err
    assert re.search(r"first diverging layer: 'conv2'.*--no-persistent", report)


def test_a_sound_bundle_passes_and_each_layer_is_timed(bundle, tmp_path):
    assert "passed" in cldnnc("verify", "m.pkg").out
    assert "passed" in cldnnc("verify", "m.pkg", "--against", "m.json").out
    assert "as 4 launches; a run joins them in 1" in cldnnc("bench", "m.pkg", "--profile", "--runs", 3).out
    timings = cldnnc("bench", "m.pkg", "--profile", "--json", "--runs", 3).json()
    rows = timings["plans"][0]["profile"]
    assert [row["layers"] for row in rows] == [list(group.layers) for group in bundle.plans[0].groups]
    assert all(0 < row["seconds"] < 1 for row in rows)
    cldnnc("inspect", "m.pkg", "--html", "m.html", "--profile", saved(tmp_path / "p.json", timings))
