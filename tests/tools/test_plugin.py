"""The pytest plugin, on the digits sample and in a user's own suite."""

import re
import subprocess
import sys

import numpy as np

import cldnnc
from cldnnc.tools.differences import differences
from tests.support.commands import DIGITS, dense_chain

SUITE = """
import numpy as np, pytest

@pytest.mark.parametrize("label", ["a/b"])
def test_model(bundle_golden, label):
    bundle_golden("m.pkg", {"x": np.ones((2, 8), np.float32)})
"""


def test_the_digits_sample_matches_pytorch(bundle_golden, target):
    bundle = cldnnc.compile(DIGITS / "topo.json", target)
    outputs = bundle_golden(bundle, DIGITS / "inputs.npz", DIGITS / "expected.npz")
    assert outputs["probabilities"].argmax(1).tolist() == list(range(10))


def test_a_suite_fails_updates_passes_and_shows_the_worst_elements(tmp_path):
    def pytest(*flags):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *flags]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return finished.returncode, finished.stdout

    (tmp_path / "test_mine.py").write_text(SUITE)
    cldnnc.compile(dense_chain(1)).save(tmp_path / "m.pkg")
    status, shown = pytest()
    assert status == 1
    assert "--update-bundle-goldens writes it" in shown
    assert pytest("--update-bundle-goldens")[0] == 0
    assert pytest()[0] == 0

    stored = tmp_path / "goldens" / "test_mine" / "test_model[a%2fb].npz"
    values = np.load(stored)["first.relu"]
    values[1, 5] += 2
    values[0, 2] += 1
    np.savez(stored, **{"first.relu": values})
    status, shown = pytest()
    assert status == 1
    assert re.findall(r"^E +(\[.*\]) ", shown, re.MULTILINE) == ["[1, 5]", "[0, 2]"]


def test_what_counts_as_a_difference():
    def differ(actual, expected):
        return differences({"y": np.array(actual)}, {"y": np.array(expected)}, 1e-4, 1e-5)

    assert not differ([1.00001, np.nan, np.inf], [1.0, np.nan, np.inf])
    assert "nan" in differ([np.nan, 1.0], [1.0, 1.0])[-1]
    assert differ([1_000_001], [1_000_000])
    assert differ(1.0, 2.0)
    assert "has shape (2,), expected (1,)" in differ([1.0, 1.0], [1.0])[0]
    assert "the file has ['z']" in differences({"y": np.ones(1)}, {"z": np.ones(1)}, 0, 0)[0]
