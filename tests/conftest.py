import os
from pathlib import Path

import pytest

from cldnnrt import devices
from tests.support.devices import cpu_or_skip
from tests.support.gpu import stand_in_settings

DEFAULT_CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"


def pytest_addoption(parser):
    parser.addoption("--cases", type=Path, default=DEFAULT_CASES, help="folder of test cases from outside")
    parser.addoption("--device", help="the OpenCL device to test on; the best one without it")
    parser.addoption("--targets", default="auto,generic", help="the targets that `target` runs through")


def pytest_configure(config):
    if device := config.getoption("--device"):
        os.environ["CLDNN_DEVICE"] = device


def pytest_runtest_teardown():
    stand_in_settings.undo()


def pytest_generate_tests(metafunc):
    """A test that takes `target`, and does not choose its own, runs once for each of --targets."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in mark.args[0] for mark in marks):
        metafunc.parametrize("target", metafunc.config.getoption("--targets").split(","))


@pytest.fixture
def on_a_cpu(monkeypatch):
    """For kernels whose private arrays are sized for a CPU's cache, and may not fit on a GPU."""
    if devices.best().kind != "cpu":
        cpu_or_skip()
        monkeypatch.setenv("CLDNN_DEVICE", "cpu")


@pytest.fixture(scope="session")
def cases(request):
    folder = request.config.getoption("--cases")
    if not folder.is_dir():
        pytest.skip(f"no outside test cases in {folder}; name their folder with --cases")
    return folder
