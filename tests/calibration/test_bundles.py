"""What a calibrated bundle holds, its self-test, and the commands on it."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from cldnnc import reference
from cldnnc.calibration.scheme import Scheme
from cldnnc.errors import CompileError
from cldnnc.goldens.seeded_test import seeded_test
from cldnnc.ir import functions as fn
from cldnnc.ir.quantized import rounding_of
from cldnnc.ir.rewrite import rewrite
from cldnnrt.compare import mismatch
from tests.calibration.models import calibrated, compiled, convolutional, perceptron, samples
from tests.frontends.onnx.models import normal, parse
from tests.support.commands import DIGITS, cldnnc


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("calibrated")
    onnx.save(perceptron(), path / "m.onnx")
    onnx.save(perceptron(seed=5), path / "other.onnx")
    np.savez(path / "samples.npz", x=normal(80, 32))
    flags = ("--precision", "int8", "--calibration", path / "samples.npz")
    assert "held-out samples" in cldnnc("compile", path / "m.onnx", "-o", path / "m.pkg", *flags).err
    return path


def test_verify_needs_no_samples(folder):
    out = cldnnc("verify", folder / "m.pkg", "--against", folder / "m.onnx").out
    assert "passed, matching the reference with int8 weights and activations" in out
    assert "against the float weights: relative error 0.0" in out
    assert "FAILED" in cldnnc("verify", folder / "m.pkg", "--against", folder / "other.onnx", status=1).err


def test_inspect_and_diff_show_the_precision(folder):
    cldnnc("compile", folder / "m.onnx", "-o", folder / "float.pkg")
    assert cldnnc("inspect", folder / "m.pkg", "--json").json()["plans"][0]["precision"] == "int8"
    assert "int8" in cldnnc("diff", folder / "float.pkg", folder / "m.pkg").out


def test_tune_takes_the_same_flags(folder):
    flags = ("--precision", "int8", "--calibration", folder / "samples.npz")
    cldnnc("tune", folder / "m.onnx", "-o", folder / "t.json", "--budget", 0, *flags)
    assert (folder / "t.json").exists()


def test_a_topology(tmp_path):
    flags = ("--precision", "int8", "--calibration", DIGITS / "inputs.npz")
    assert "quantised" in cldnnc("compile", DIGITS / "topo.json", "-o", tmp_path / "d.pkg", *flags).err
    assert "passed" in cldnnc("verify", tmp_path / "d.pkg", "--against", DIGITS / "topo.json").out


def test_another_processor_chooses_the_same_integers(folder):
    """With the kernels that BLAS has for one without FMA, whose sums differ."""
    flags = [
        "--precision",
        "int8",
        "--calibration",
        folder / "samples.npz",
        "-t",
        "generic",
        "--golden",
        "none",
    ]
    cldnnc("compile", folder / "m.onnx", "-o", folder / "here.pkg", *flags)
    command = [
        sys.executable,
        "-m",
        "cldnnc",
        "compile",
        folder / "m.onnx",
        "-o",
        folder / "there.pkg",
        *flags,
    ]
    subprocess.run(
        command, env=os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}, check=True, capture_output=True
    )
    assert (folder / "here.pkg").read_bytes() == (folder / "there.pkg").read_bytes()


@pytest.mark.parametrize(("batch", "copies"), [(1, 1), (16, 1), (1, 40)])
def test_a_sample_leaves_no_trace_but_its_range(batch, copies):
    """Two that have the same values in another order give the same bundle, also as copies."""
    x = normal(1, 32)
    model = parse(f"g (float[{batch}, 32] x) => (y) {{ y = MatMul(x, w) }}", w=normal(32, 64))
    first, second = (compiled(model, [sample] * copies, "generic").to_bytes() for sample in (x, x[:, ::-1]))
    assert first == second


def test_a_damaged_record():
    for text in ("", "[]", '{"sources": [["u8", 0, 1, 5, {}]], "tables": ""}'):
        with pytest.raises(CompileError, match="damaged"):
            Scheme.from_record(text)


def passes(graph, test, change):
    """Whether a device passes that changes each node so."""
    seen = {}
    inputs = {name: np.resize(test.inputs[name], x.shape) for name, x in graph.inputs.items()}
    interpreter = reference.Interpreter(
        graph, lambda node, values: reference.evaluate_node(change(node), values)
    )
    results = interpreter.run(inputs, seen.__setitem__)
    pairs = [(results[name], x) for name, x in test.outputs.items()] + [
        (seen[x], y) for x, y in test.probes.items()
    ]
    return not any(mismatch(found, x.values, x.rtol, x.atol, x.positions) for found, x in pairs)


def rounding(function):
    def change(node):
        if (own := rounding_of(node.value)) is None:
            return node
        return replace(node, value=rewrite(node.value, lambda x: function(*own.arguments) if x is own else x))

    return change


@pytest.mark.parametrize(("mean", "size"), [(0, 1), (120, 60), (0, 1e-3)])
def test_the_self_test_allows_near_ties_and_finds_faults(mean, size):
    given = [{"x": x["x"] * size + mean} for x in samples(1, 3, 16, 16)]
    graph = calibrated(convolutional(), given)
    test = seeded_test(graph, "native", 1)
    assert 0.5 < test.inputs["x"].std() / size < 2
    for error in (0, 1e-6, -1e-6, 4e-6):
        assert passes(graph, test, rounding(lambda steps, error=error: fn.apply("rint", steps * (1 + error))))
    assert not passes(graph, test, rounding(lambda steps: fn.apply("floor", steps)))
    assert not passes(graph, test, lambda x: replace(x, value=x.value * 1.1) if "last" in x.layers else x)
