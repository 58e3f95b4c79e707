"""The sweep for false alarms judges as the self-test does, and finds none on a few inputs."""

import subprocess
import sys

import numpy as np
import pytest

import cldnnc
from cldnnc.goldens.seeded import draw_inputs
from cldnnrt import container
from tests.goldens import false_alarms
from tests.support.lowering import prepare


@pytest.mark.parametrize(("precision", "kind"), [("native", "native"), ("tf32", "f16"), ("f16", "f16")])
def test_it_expects_what_a_bundle_stores(tmp_path, precision, kind):
    network = false_alarms.fetch("digits", tmp_path)
    inputs = draw_inputs(prepare(network.path, "generic").graphs[0])
    bundle = cldnnc.compile(network.path, "generic", precision, golden=inputs)
    contents = container.Container(bundle.to_bytes()).contents
    stored, blobs = contents.plans[0].golden.outputs["probabilities"], contents.blobs
    assert false_alarms.goldens(network, 0, [kind], tmp_path, deadline=0) is None
    false_alarms.goldens(network, 0, [kind], tmp_path)
    expected = false_alarms.goldens(network, 0, [kind], tmp_path, deadline=0)[kind]
    item = expected["probabilities"]
    assert (item.values.tobytes(), item.rtol, item.atol) == (blobs[stored.blob], stored.rtol, stored.atol)

    allowed = item.atol + item.rtol * item.values.astype(np.float64)
    outputs = {share: {"probabilities": item.values + share * allowed} for share in (0.5, 1.5)}
    tally = false_alarms.judge(outputs, dict.fromkeys(outputs, expected))
    assert (list(tally.alarms), tally.worst) == ([1.5], pytest.approx(1.5))


@pytest.mark.slow
@pytest.mark.parametrize(("sample", "count"), [("digits", 100), ("resnet50-seeded", 2), ("minilm-seeded", 2)])
def test_no_false_alarm(tmp_path, target, sample, count):
    flags = f"--samples {sample} --targets {target}:native,f16 --count {count} --workers 1".split()
    command = [sys.executable, "-m", false_alarms.__name__, *flags, "--references", tmp_path]
    finished = subprocess.run(command, cwd=false_alarms.ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.count(f" 0 alarms in {count} inputs") == 2
