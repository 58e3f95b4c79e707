"""The tools on bundles with machine code, and on portable ones, whose weights are packed at load."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from cldnnc import onnx_backend
from cldnnc.backend.targets import target_for
from cldnnc.bundle import writer
from cldnnrt import load
from cldnnrt.container import Container
from cldnnrt.native.processor import processor
from tests.support.commands import cldnnc, dense_chain, saved

OWN = target_for(processor()).name
FEATURES = 48  # so that each weight is large enough to be packed at load
WEIGHT_BYTES = 4 * FEATURES * FEATURES


def chain(*scales):
    return dense_chain(*scales, batch=16, features=FEATURES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    model = saved(folder / "m.json", chain(1, 1, 1))
    for name, target in (("native", OWN), ("portable", "portable")):
        cldnnc("compile", model, "-o", folder / f"{name}.pkg", "--target", target)
    return folder


@pytest.fixture(params=["native", "portable"])
def bundle(folder, request):
    return folder / f"{request.param}.pkg"


def own_plan(plans):
    return next(plan for plan in plans if plan["target"] == OWN)


def weight_of(layer):
    values = next(item["values"] for item in chain(1, 1, 1)["primitives"] if item["id"] == f"{layer}.w")
    return np.float32(values).reshape(FEATURES, FEATURES)


def with_a_wrong_weight(folder, path):
    """The portable bundle, with one sign changed in its only copy of the second layer's weights."""
    contents, wanted = Container(folder / "portable.pkg").contents, np.sort(weight_of("second"), None)
    blobs = list(contents.blobs)
    (index,) = (
        index
        for index, blob in enumerate(blobs)
        if blob.nbytes == WEIGHT_BYTES and np.array_equal(np.sort(np.frombuffer(blob, "f4")), wanted)
    )
    weights = np.frombuffer(blobs[index], "f4").copy()
    weights[weights.argmax()] *= -1
    blobs[index] = memoryview(weights.tobytes())
    writer.write(replace(contents, blobs=tuple(blobs)), path)
    return path


def test_inspect_counts_the_weights_that_a_device_holds(bundle):
    plan, is_portable = (
        own_plan(cldnnc("inspect", bundle, "--json").json()["plans"]),
        "portable" in bundle.name,
    )
    assert plan["weight_bytes"] == 3 * WEIGHT_BYTES
    assert (plan["packing"], plan["packed_bytes"]) == ((3, 3 * WEIGHT_BYTES) if is_portable else (0, 0))
    assert (f"3 launches pack {3 * WEIGHT_BYTES:,} at load" in cldnnc("inspect", bundle).out) == is_portable


def test_inspect_shows_each_image(bundle, tmp_path):
    contents, text = Container(bundle).contents, cldnnc("inspect", bundle).out
    cldnnc("inspect", bundle, "--html", tmp_path / "m.html")
    page = (tmp_path / "m.html").read_text(encoding="utf-8")
    assert ("Packed at load" in page) == ("portable" in bundle.name)
    for plan, facts in zip(contents.plans, cldnnc("inspect", bundle, "--json").json()["plans"], strict=True):
        assert bool(facts["images"]) == plan.target.startswith("cpu-")
        for image, shown in zip(plan.images, facts["images"], strict=True):
            size, scratch = contents.blobs[image.blob].nbytes, image.scratch_bytes
            needs = {"architecture": image.architecture, "features": list(image.features)}
            assert shown == needs | {"bytes": size, "scratch_bytes": scratch}
            name = f"{image.architecture} with {' '.join(image.features) or 'no extensions'}"
            assert re.search(f"code +{size:,} bytes, and {scratch:,} of scratch .*: {name}\n", text)
            assert f"Code for {name}<" in page


def test_programs_that_pack_are_written_under_a_targets_name(folder, tmp_path):
    cldnnc("inspect", folder / "portable.pkg", "--kernels", tmp_path)
    targets = {plan.target for plan in Container(folder / "portable.pkg").contents.plans}
    assert {path.name.partition(".")[0] for path in tmp_path.iterdir()} <= targets


def test_diff_names_the_layer_of_a_weight_that_is_packed_at_load(folder, tmp_path):
    changed = with_a_wrong_weight(folder, tmp_path / "m.pkg")
    changes = cldnnc("diff", folder / "portable.pkg", changed, "--json").json()
    assert len(changes) == len(Container(changed).contents.plans)
    for sections in changes.values():
        assert sections.keys() == {"weights"}
        assert sections["weights"][1:] == [f"second + second.relu: 1 of {WEIGHT_BYTES:,} bytes differ"]


def test_diff_takes_no_packing_for_a_change_of_values(folder):
    changes = cldnnc("diff", folder / "native.pkg", folder / "portable.pkg", "--json").json()
    lines = changes[f"plan {OWN}"]["weights"]
    assert "first + first.relu: now packed at load" in lines
    assert not any("differ" in line for line in lines)


def test_diff_names_an_image_that_changed_or_went(folder, tmp_path):
    def changes(**members):
        writer.write(replace(contents, **members), tmp_path / "m.pkg")
        ((section, (line,)),) = (
            cldnnc("diff", old, tmp_path / "m.pkg", "--json").json()[f"plan {OWN}"].items()
        )
        assert section == "machine code"
        return line

    contents = Container(old := folder / "native.pkg").contents
    (plan,), blobs = contents.plans, list(contents.blobs)
    first = plan.images[0]
    blobs[first.blob] = memoryview(bytes(blobs[first.blob])[::-1])
    assert re.match(rf"{first.architecture} with .*: sha256 (\w+), .* -> sha256 (?!\1)", changes(blobs=blobs))
    more = replace(plan, images=(replace(first, features=("avx",)), *plan.images))
    assert changes(plans=(more,)).startswith(f"added {first.architecture} with avx: ")


@pytest.mark.parametrize("device", [(), ("--device", "cpu")], ids=["best", "cpu"])
def test_verify_passes_a_portable_bundle_and_finds_its_wrong_weight(folder, tmp_path, device):
    against = ("--against", folder / "m.json", *device)
    assert "passed" in cldnnc("verify", folder / "portable.pkg", *against).out
    changed = with_a_wrong_weight(folder, tmp_path / "m.pkg")
    assert "FAILED" in cldnnc("verify", changed, *device, status=1).err
    assert "first diverging layer: 'second' + " in cldnnc("verify", changed, *against, status=1).err


def test_weights_that_a_driver_packs_are_verified_too(folder, tmp_path):
    def only_generic(source):
        contents = Container(source).contents
        writer.write(replace(contents, plans=contents.plans[-1:]), tmp_path / "generic.pkg")
        return "verify", tmp_path / "generic.pkg", "--against", folder / "m.json"

    assert "generic: passed" in cldnnc(*only_generic(folder / "portable.pkg")).out
    changed = with_a_wrong_weight(folder, tmp_path / "m.pkg")
    assert "first diverging layer: 'second' + " in cldnnc(*only_generic(changed), status=1).err


@pytest.mark.parametrize("threads", [1, 3])
def test_a_profile_times_each_layer_on_the_processor(bundle, tmp_path, threads):
    flags = ("--profile", "--json", "--runs", 2, "--device", "cpu", "--threads", threads)
    data = cldnnc("bench", bundle, *flags).json()
    (plan,) = data["plans"]
    assert (data["device"], plan["target"]) == (processor().name, OWN)
    assert [row["layers"][0] for row in plan["profile"]] == ["first", "second", "third"]
    assert all(row["seconds"] > 0 for row in plan["profile"])
    cldnnc("inspect", bundle, "--html", tmp_path / "m.html", "--profile", saved(tmp_path / "p.json", data))
    assert (tmp_path / "m.html").read_text(encoding="utf-8").count("<h2>Roofline</h2>") == 1


def test_the_pytest_plugin_runs_it(bundle, bundle_golden, tmp_path, on_a_cpu):
    x = y = np.random.default_rng(0).random((16, FEATURES), np.float32)
    for layer in ("first", "second", "third"):
        y = np.maximum(y @ weight_of(layer).T, 0)
    np.savez(tmp_path / "y.npz", **{"third.relu": y})
    bundle_golden(bundle, {"x": x}, tmp_path / "y.npz")
    with load(bundle, "cpu") as model, pytest.raises(pytest.fail.Exception, match="do not match"):
        bundle_golden(model, {"x": 2 * x}, tmp_path / "y.npz")


@pytest.mark.parametrize("target", [OWN, "portable"])
def test_the_onnx_backend_takes_it_as_a_target(target, on_a_cpu):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> g (float[n, {FEATURES}] x) => (y) {{ y = MatMul(x, w) }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights := weight_of("first"), "w"))
    x = np.random.default_rng(0).random((5, FEATURES), np.float32)
    np.testing.assert_allclose(onnx_backend.prepare(model, target=target).run(x).y, x @ weights, 1e-5)


WITHOUT_OPENCL = """
import json, sys
sys.modules["pyopencl"] = None
from cldnnc.cli import main
for command in json.loads(sys.argv[1]):
    try:
        main(command.split())
    except SystemExit as ending:
        print("status", ending.code or 0)
"""


def test_the_tools_need_no_opencl(folder, on_a_cpu):
    commands = {
        "devices": 0,
        "verify portable.pkg --against m.json": 0,
        "bench portable.pkg --profile --runs 1": 0,
        "tune m.json -o t.json --target portable --budget 0": 0,
        "tune m.json -o t.json --target generic": 1,
    }
    command = [sys.executable, "-c", WITHOUT_OPENCL, json.dumps(list(commands))]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert re.findall(r"status (\d+)", done.stdout) == list(map(str, commands.values())), done.stderr
    assert re.search(rf"0 +{re.escape(processor().name)} +cpu +{OWN} .* none needed\nstatus", done.stdout)
    assert re.search("cannot run generic.* needs pyopencl and a driver", done.stderr)
