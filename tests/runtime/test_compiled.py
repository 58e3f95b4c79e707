"""Both runtimes on what the compiler makes, today and in the first format version."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl.array as cl_array
import pytest

import cldnnc
import cldnnrt
from samples.inception_v4 import network as inception

DIGITS = Path(__file__).resolve().parents[2] / "samples" / "digits"
# The digits sample, compiled with `--target generic` and its inputs.npz and expected.npz as goldens.
# Released bundles must run for ever: when this one fails, mend the runtime and leave the file.
VERSION_1 = Path(__file__).with_name("version1.pkg")


def assert_same_bits(c, path, inputs, **environment):
    with cldnnrt.load(path) as model:
        expected = {name: array.tobytes() for name, array in model.run(inputs).items()}
    assert c.run(path, inputs, expected, **environment) == expected


def test_version_1_runs_in_python():
    with cldnnrt.load(VERSION_1) as model:
        report = model.self_test()
    assert report, str(report)


def test_version_1_runs_in_c(c):
    result = c.example(VERSION_1, "--self-test")
    assert "self-test passed" in result.stdout, result.stderr


@pytest.mark.parametrize("cores", ["2", "7"])
def test_the_digits_sample_gives_the_same_bits(c, tmp_path, cores):
    cldnnc.compile(DIGITS / "topo.json").save(tmp_path / "digits.pkg")
    inputs = dict(np.load(DIGITS / "inputs.npz"))
    assert_same_bits(c, tmp_path / "digits.pkg", inputs, POCL_MAX_PTHREAD_COUNT=cores)


@pytest.mark.slow
def test_inception_gives_the_same_bits(c, tmp_path):
    cldnnc.compile(inception.write(tmp_path, batch=1)).save(tmp_path / "inception.pkg")
    image = np.random.default_rng(0).random((1, 3, 299, 299), np.float32)
    assert_same_bits(c, tmp_path / "inception.pkg", {"image": image})


def test_device_arrays_lie_in_the_declared_format():
    primitives = [
        {"id": "x", "type": "input_layout", "data_type": "f32", "format": "byxf", "shape": [1, 3, 2, 4]},
        {"id": "y", "type": "activation", "inputs": ["x"], "function": "relu"},
    ]
    x = np.arange(-5, 19, dtype=np.float32).reshape(1, 3, 2, 4)
    with cldnnrt.load(cldnnc.compile({"version": 1, "primitives": primitives}).to_bytes()) as model:
        channels_last = cl_array.to_device(model.queue, np.moveaxis(x, 1, -1).copy())
        np.testing.assert_array_equal(model.run({"x": channels_last})["y"], np.maximum(x, 0))


def test_a_thread_can_compile_and_load_after_the_main_thread_has_returned():
    script = f"""
import threading, cldnnc
def serve():
    threading.main_thread().join()
    import cldnnrt
    bundle = cldnnc.compile({str(DIGITS / "topo.json")!r}, golden={str(DIGITS / "inputs.npz")!r})
    print(cldnnrt.load(bundle.to_bytes()).self_test())
threading.Thread(target=serve).start()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert "passed" in result.stdout, result.stderr
