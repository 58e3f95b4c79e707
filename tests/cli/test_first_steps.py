"""What a newcomer types first: the version, a check of the devices, and a compile with no sizes."""

import shlex
import subprocess
import sys

import onnx
import pytest

import cldnnrt
from cldnnc import CompileError, __version__, compile
from cldnnc.tools import device_check
from cldnnrt.selftest import Report
from tests.frontends.onnx.models import parse
from tests.state.models import decoder
from tests.support.commands import cldnnc, dense_chain, saved


def advised(*arguments):
    message = cldnnc("compile", *arguments, "--golden", "none", "-t", "generic", status=1).err
    program, *words = shlex.split(message.splitlines()[-1])
    assert program == "cldnnc"
    cldnnc(*words)
    return " ".join(words[words.index("generic") + 1 :])


def test_the_versions():
    assert cldnnc("--version").out == f"cldnnc {__version__}\n"
    assert cldnnrt.__version__ == __version__


def test_the_advice_for_open_sizes_is_a_whole_command(tmp_path):
    model = parse(
        """g (float[?, 3, ?, ?] image, float[b, n] ids, float[b, n] mask) => (y, z)
        <int64[2] s = {-1, 4096}> {
            y = Reshape(image, s)
            z = Mul(ids, mask)
        }"""
    )
    for item in model.graph.input[1:]:
        item.type.tensor_type.shape.dim[1].dim_param = "it's $n"
    onnx.save(model, path := tmp_path / "a model.onnx")
    # 224 does not fit the Reshape.
    assert advised(path, "-o", tmp_path / "m.pkg") == "--shape image=1x3x256x256 --dim b=1 --dim it's $n=128"
    given = ("--dim", "b=2", "--shape", "image=1x3x64x64")
    assert advised(path, "-o", tmp_path / "m.pkg", *given) == "--dim it's $n=1..128"
    topology = saved(tmp_path / "m.json", dense_chain(1, batch="batch"))
    assert advised(topology, "-o", tmp_path / "m.pkg") == "--dim batch=1"


def test_the_command_fits_the_advice_about_state(tmp_path):
    onnx.save(decoder(1), path := tmp_path / "m.onnx")
    sizes = "--dim batch=1 --dim tokens=1..128 --dim past=0..511"
    assert advised(path, "-o", tmp_path / "m.pkg", "--dim", "past=3") == f"--state present*=past* {sizes}"
    assert advised(path, "-o", tmp_path / "m.pkg", "--state", "present*=past*") == sizes


def test_sizes_that_fail_are_not_said_to_work():
    with pytest.raises(CompileError, match=r"does not compile with these:\n  --dim n=1\.\.128$"):
        compile(parse("g (float[n] x) => (y) { y = Det(x) }"))


def test_a_program_without_pytorch_and_a_model_without_it():
    script = f"""
import sys, cldnnc
cldnnc.compile({dense_chain(1)}, "generic", golden="none")
assert "torch" not in sys.modules
sys.modules["torch"] = None
cldnnc.compile("model.pt2")"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "CompileError: a PyTorch model needs torch" in result.stderr
    with pytest.raises(CompileError, match="example_inputs is for PyTorch"):
        compile(dense_chain(1), example_inputs=())


@pytest.mark.slow
def test_every_device_passes_its_checks():
    for device in cldnnc("devices", "--check", "--json").json():
        assert [item["passed"] for item in device["checks"]] == [True] * 5


def test_a_failed_check_is_reported(monkeypatch):
    monkeypatch.setattr(device_check, "_CHECKS", {"product": (device_check._PRODUCT, {})})
    monkeypatch.setattr(cldnnrt.Model, "self_test", lambda model: Report(False, "y differs"))
    report = cldnnc("devices", "--check", status=1).out
    assert f"cldnnc {__version__} on " in report and "product: FAILED" in report and "y differs" in report
