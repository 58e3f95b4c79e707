"""The commands on a bundle that was compiled with `--weights`."""

import re

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.models import in_onnx_runtime, normal, parse
from tests.support.commands import cldnnc

TEXT = "g (float[4, 64] x) => (float[4, 48] y) { a = MatMul(x, first) b = Relu(a) y = MatMul(b, second) }"


def model_of(seed):
    return parse(TEXT, first=normal(64, 64) / 8, second=normal(64, 48, seed=seed) / 8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, feeds = tmp_path_factory.mktemp("quantized"), {"x": normal(4, 64)}
    onnx.save(model_of(0), path / "m.onnx")
    onnx.save(model_of(1), path / "other.onnx")
    np.savez(path / "in.npz", **feeds)
    np.savez(path / "out.npz", **in_onnx_runtime(model_of(0), feeds))
    return path


def compiled(folder, name, *flags):
    samples = ("--golden", folder / "in.npz", "--expected", folder / "out.npz")
    return cldnnc("compile", folder / "m.onnx", "-o", folder / name, *samples, *flags).err


@pytest.fixture(scope="module")
def messages(folder):
    return compiled(folder, "m.pkg", "--weights", "int4", "--activations", "int8")


def test_the_compile_says_what_it_did(messages):
    assert "stored 2 weight tensors as int4 in blocks of 32" in messages
    assert "2 products may round their activations to int8" in messages
    assert 0.05 < float(re.search(r"relative error of (\S+) against --expected", messages)[1]) < 0.2
    assert "warning" not in messages


def test_the_self_test_holds_the_quantised_results(folder, messages):
    assert "passed" in cldnnc("verify", folder / "m.pkg").out


def test_a_tolerance_makes_the_expected_outputs_binding(folder):
    flags = ("--weights", "int4", "--atol", "1e-3")
    assert "--expected disagrees with the model" in compiled(folder, "strict.pkg", *flags)
    cldnnc("verify", folder / "strict.pkg", status=1)


def test_against_its_model_and_another(folder, messages):
    text = cldnnc("verify", folder / "m.pkg", "--against", folder / "m.onnx").out
    assert "passed, matching the reference with int4 weights" in text
    assert 0.05 < float(re.search(r"against the float weights: relative error (\S+)", text)[1]) < 0.2
    wrong = cldnnc("verify", folder / "m.pkg", "--against", folder / "other.onnx", status=1)
    assert "first diverging layer: 'y'" in wrong.err


def test_inspect_and_diff_name_the_form(folder, messages):
    compiled(folder, "int8.pkg", "--weights", "int8")
    assert "cldnnc.weights: int4" in cldnnc("inspect", folder / "m.pkg").out
    assert "cldnnc.weights: 'int4' -> 'int8'" in cldnnc("diff", folder / "m.pkg", folder / "int8.pkg").out
