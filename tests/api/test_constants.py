"""Inputs that `--const` fixes."""

import numpy as np
import onnx
import pytest

import cldnnc
import cldnnrt
from cldnnc import CompileError
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, normal, parse
from tests.support import commands
from tests.support.commands import input_layout, layer, saved, topology

MODEL = """
g (float[2, 300] x, int64[2] shape, float[300] shift, float[1] gain, bool flip) => (float[] y) {
    moved = Add(x, shift)
    scaled = Mul(moved, gain)
    negated = Neg(scaled)
    chosen = Where(flip, negated, scaled)
    y = Reshape(chosen, shape)
}"""
X, SHIFT = normal(2, 300), normal(300)
FIXED = {"shape": np.array([6, -1]), "shift": SHIFT, "gain": np.float32([0.5]), "flip": np.array(True)}


def test_fixed_inputs_are_no_inputs():
    constants = {"shape": [6, -1], "shift": SHIFT.astype(np.float64), "gain": 0.5, "flip": 1}
    model = cldnnrt.load(cldnnc.compile(parse(MODEL), constants=constants).to_bytes())
    assert list(model.inputs) == ["x"]
    assert_same(model.run({"x": X}), in_onnx_runtime(parse(MODEL), {"x": X, **FIXED}))


def test_an_input_with_a_default_can_be_given_another_value():
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=np.float32([1, 1]))
    loaded = cldnnrt.load(cldnnc.compile(model, constants={"w": [2, 3]}).to_bytes())
    assert loaded.run({"x": [5, 7]})["y"].tolist() == [10, 21]


def test_a_topology_takes_constants():
    document = topology(
        input_layout("x", 2, 3), input_layout("b", 2, 3), layer("y", "eltwise", "x", "b", mode="sum")
    )
    model = cldnnrt.load(cldnnc.compile(document, constants={"b": np.arange(6).reshape(2, 3)}).to_bytes())
    assert model.run({"x": np.ones((2, 3))})["y"].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"gian": 1}, "no input 'gian' .did you mean 'gain'"),
        ({"shape": [1, 2, 3]}, r"input 'shape': --const gives it the shape \[3\], not \[2\]"),
        ({"shift": 0}, r"the shape \[\], not \[300\]"),
        ({"shape": [1.5, 2]}, "1.5, which its type i64 cannot hold"),
        ({"flip": 2}, "2, which its type bool cannot hold"),
        ({"gain": 1e300}, "which its type f32 cannot hold"),
        ({"gain": None}, "--const for 'gain' must be real numbers"),
        ({"shape": [[1], [2, 3]]}, "--const for 'shape'"),
        ({"gain": "absent.npy"}, "--const for 'gain': cannot read 'absent.npy'"),
        ([1], "constants must be a dict"),
        ({}, "--const shape=VALUE"),
    ],
)
def test_refusals(constants, message):
    with pytest.raises(CompileError, match=message):
        cldnnc.compile(parse(MODEL), constants=constants)


def test_the_commands(tmp_path):
    onnx.save(parse(MODEL), source := tmp_path / "model.onnx")
    np.save(tmp_path / "shift.npy", SHIFT)
    large, bundle = ["--const", f"shift={tmp_path / 'shift.npy'}"], tmp_path / "model.pkg"
    flags = [*large, "--const", "shape=6,-1", "--const", "gain=.5", "--const", "flip=True"]
    commands.cldnnc("compile", source, "-o", bundle, *flags)
    assert_same(cldnnrt.load(bundle).run({"x": X}), in_onnx_runtime(source, {"x": X, **FIXED}))
    commands.cldnnc("tune", source, "-o", tmp_path / "tuning.json", "--budget", 0, *flags)

    verify = ["verify", bundle, "--against", source]
    assert "value of 'shift'; pass its --const" in commands.cldnnc(*verify, status=1).err
    assert "matching ONNX Runtime" in commands.cldnnc(*verify, *large).out
    assert "FAILED" in commands.cldnnc(*verify, *large, "--const", "gain=2", status=1).err
    assert "sr=16000" in commands.cldnnc("compile", source, "-o", bundle, "--const", "gain=x", status=2).err


def test_verify_finds_small_constants_in_the_bundle(tmp_path):
    document = topology(
        input_layout("x", 1, 2), input_layout("b", 1, 2), layer("y", "eltwise", "x", "b", mode="sum")
    )
    source, bundle = saved(tmp_path / "topo.json", document), tmp_path / "model.pkg"
    commands.cldnnc("compile", source, "-o", bundle, "--const", "b=[[0.1, 2]]")
    assert "passed" in commands.cldnnc("verify", bundle, "--against", source).out
