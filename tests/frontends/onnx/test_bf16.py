"""Models that declare bf16, from the file to the self-test and the tools."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import cldnnc
import cldnnrt
from cldnnc.bundle import writer
from cldnnc.tuning.measure import measure, tuning_tasks
from cldnnrt import devices
from cldnnrt.container import Container
from tests.frontends.onnx.models import in_onnx_runtime, normal, parse, relative_error
from tests.support import commands
from tests.support.commands import input_layout, layer, saved, topology
from tests.support.lowering import prepare

BF16 = np.dtype(ml_dtypes.bfloat16)
WEIGHTS = {"w": (normal(64, 96) / 8).astype(BF16), "v": (normal(96, 64) / 10).astype(BF16)}


def rounded(values):
    return values.astype(BF16).astype(np.float32)


def network(kind="bfloat16", rows="n"):
    code, dtype = (16, BF16) if kind == "bfloat16" else (1, np.float32)
    return parse(
        f"""g ({kind}[{rows}, 64] x) => ({kind}[{rows}, 64] y) {{
            shape = Shape(x) ones = ConstantOfShape(shape) zeros = Cast<to = {code}>(ones)
            inner = MatMul(x, w) active = Relu(inner) outer = MatMul(active, v) y = Sum(outer, x, zeros)
        }}""",
        **{name: values.astype(dtype) for name, values in WEIGHTS.items()},
    )


def test_a_model_takes_and_gives_f32_and_has_f32s_range(target):
    bundle = cldnnc.compile(network(), target, dims={"n": "0..9"})
    with cldnnrt.load(bundle.to_bytes(), verify=True) as model:
        for x in (normal(9, 64), 1e20 * normal(3, 64)):
            y = model.run({"x": x})["y"]
            assert y.dtype == np.float32
            np.testing.assert_array_equal(y, rounded(y))
            expected = in_onnx_runtime(network("float"), {"x": rounded(x)})["y"].astype(np.float64)
            assert relative_error(y, expected) < 5e-3
            np.testing.assert_array_equal(model.run({"x": x.astype(BF16)})["y"], y)
        assert model.run({"x": np.zeros((0, 64), np.float32)})["y"].shape == (0, 64)


def test_an_input_can_be_fixed_passed_through_or_empty():
    model = parse(
        """g (bfloat16[3] x, bfloat16[3] gain, bfloat16[0] none)
            => (bfloat16[3] y, bfloat16[3] x, bfloat16[3] same, bfloat16[0] none) {
            y = Mul(x, gain) same = Identity(gain)
        }"""
    )
    x, gain = normal(3), normal(3, seed=1)
    bundle = cldnnc.compile(model, constants={"gain": gain.astype(BF16)})
    results = cldnnrt.load(bundle.to_bytes()).run({"x": x, "none": x[:0]})
    expected = {"y": rounded(x) * rounded(gain), "x": x, "same": gain, "none": x[:0]}
    for name, values in expected.items():
        np.testing.assert_array_equal(results[name], rounded(values), strict=True)


def test_the_self_test_compares_what_comes_before_a_tie():
    model = parse(
        "g (bfloat16[4, 64] x) => (int64[4, 96] order) { a = MatMul(x, w) b = Cast<to = 1>(a)"
        " c = Cast<to = 16>(b) top, order = TopK(c, k) }",
        opset=24,
        w=WEIGHTS["w"],
        k=np.int64([96]),
    )
    content = cldnnc.compile(model).to_bytes()
    probes = Container(content).contents.plans[0].golden.probes
    assert {probe.data_type for probe in probes.values()} == {"f32"}
    cldnnrt.load(content, verify=True).close()


@pytest.mark.parametrize(("kind", "precision"), [("bfloat16", "native"), ("float", "bf16")])
def test_the_tools_pass_a_sound_bundle_and_find_a_fault(tmp_path, kind, precision):
    source, path, faulty = (tmp_path / name for name in ("m.onnx", "m.pkg", "faulty.pkg"))
    onnx.save(network(kind, 8), source)
    commands.cldnnc("compile", source, "-o", path, "--precision", precision, "--no-persistent")
    assert "bf16[8,96]" in commands.cldnnc("inspect", path).out
    assert "passed" in commands.cldnnc("verify", path, "--against", source).out

    contents = Container(path.read_bytes()).contents
    (plan,) = contents.plans
    group = next(group for group in plan.groups if "inner" in group.layers)
    places = plan.launches[group.end_launch - 1].arguments
    index = next(place.index for place in places if place.space == "weight")
    blobs, weights = list(contents.blobs), np.frombuffer(contents.blobs[index], BF16).copy()
    weights[:64] *= -1
    blobs[index] = memoryview(weights.tobytes())
    writer.write(replace(contents, blobs=tuple(blobs)), faulty)
    assert "FAILED" in commands.cldnnc("verify", faulty, status=1).err
    report = commands.cldnnc("verify", faulty, "--against", source, status=1).err
    assert "first diverging layer: 'inner'" in report
    assert "inner" in commands.cldnnc("diff", path, faulty).out


def test_tuning_finds_no_fault(tmp_path):
    onnx.save(network(rows=8), source := tmp_path / "m.onnx")
    tasks = [(task, task.candidates[:2]) for task in tuning_tasks(prepare(source, "auto"))]
    outcomes = [outcome for _, found in measure(tasks, devices.best(), math.inf) for _, outcome in found]
    assert outcomes
    assert not any(outcome.fault for outcome in outcomes)


def test_a_topology_with_weights_from_safetensors(tmp_path):
    safetensors.numpy.save_file({"w": np.ascontiguousarray(WEIGHTS["w"].T)}, tmp_path / "w.safetensors")
    document = topology(
        input_layout("x", 2, 64, data_type="bf16"),
        layer("w", "data", file="w.safetensors", key="w", data_type="bf16"),
        layer("y", "fully_connected", "x", "w"),
        input_layout("image", 1, 3, 2, 2, data_type="bf16") | {"format": "byxf"},
        layer("blocked", "reorder", "image", format="b_fs_yx_fsv16"),
    )
    content = cldnnc.compile(saved(tmp_path / "t.json", document)).to_bytes()
    (plan,) = Container(content).contents.plans
    assert (plan.inputs["image"].format, plan.outputs["blocked"].format) == ("byxf", "b_fs_yx_fsv16")
    x, image = normal(2, 64), normal(1, 3, 2, 2)
    results = cldnnrt.load(content).run({"x": x, "image": image})
    np.testing.assert_allclose(results["y"], rounded(x) @ rounded(WEIGHTS["w"]), rtol=2**-8, atol=1e-6)
    np.testing.assert_array_equal(results["blocked"], rounded(image))
