"""The Ray Data sample on a real local Ray."""

import os
import subprocess
import sys

import numpy as np
import pytest

import cldnnc
import cldnnrt
from tests.support.commands import DIGITS, ROOT

# Two workers, and a CPU for Ray's own tasks, however few cores there are.
LAUNCHER = """
import ray, runpy, sys
ray.init(address="local", num_cpus=3, include_dashboard=False, object_store_memory=200 << 20)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow
def test_two_workers_give_the_serial_results(tmp_path):
    pytest.importorskip("ray.data")
    bundle, inputs, outputs = (tmp_path / name for name in ("m.pkg", "in.npz", "out.npz"))
    cldnnc.compile(DIGITS / "topo.json", "portable").save(bundle)
    images = np.random.default_rng(0).random((130, 1, 8, 8), np.float32)
    with cldnnrt.load(bundle) as model:
        serial = np.concatenate(
            [model.run({"image": part})["probabilities"] for part in np.split(images, 13)]
        )
    np.savez(inputs, image=images[:123])
    command = [
        sys.executable,
        "-c",
        LAUNCHER,
        ROOT / "samples" / "ray" / "predict.py",
        bundle,
        inputs,
        outputs,
    ]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
    np.testing.assert_array_equal(np.load(outputs)["probabilities"], serial[:123])
