# ruff: noqa: E402
import gc
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

# Before numpy loads its BLAS, whose idle threads would spin, here and in every process that a test starts.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Without bytecode, each of those processes would compile the project and its templates again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)

from cldnnc.backend.native import toolchain
from cldnnrt import devices
from tests.support import shortcuts
from tests.support.devices import cpu_or_skip

DEFAULT_CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"
DEFAULT_TARGETS = "auto,generic"


def pytest_addoption(parser):
    parser.addoption("--cases", type=Path, default=DEFAULT_CASES, help="folder of test cases from outside")
    parser.addoption("--device", help="the device to test on; the best one without it")
    parser.addoption("--targets", default=DEFAULT_TARGETS, help="the targets that `target` runs through")
    parser.addoption("--thorough", action="store_true", help="take none of the quick suite's shortcuts")


def pytest_configure(config):
    if device := config.getoption("--device"):
        os.environ["CLDNN_DEVICE"] = device
    # A GPU machine may lack it. A skip is no Exception, so it also passes through the command line.
    if not find_spec("ziglang") and os.environ.get("CLDNN_REQUIRE_NATIVE") != "1":
        toolchain._zig = lambda: pytest.skip("the cpu-* targets need the package ziglang")
    build = cache(toolchain.compile_object)  # many tests compile the same few models
    toolchain.compile_object = lambda source, features, options: build(source, features, tuple(options))


def pytest_collection_finish():
    gc.freeze()  # so that no search for cycles goes through the modules and tests again


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    shortcuts.take(item)
    try:
        return (yield)
    finally:
        shortcuts.settings.undo()


def pytest_generate_tests(metafunc):
    """A test that takes `target`, and does not choose its own, runs once for each of --targets."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in mark.args[0] for mark in marks):
        names = metafunc.config.getoption("--targets").split(",")
        if names == DEFAULT_TARGETS.split(","):
            names[1] = pytest.param(names[1], marks=pytest.mark.repeat_on_a_driver)
        metafunc.parametrize("target", names)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    shortcuts.postpone_repeats_on_a_driver(items)


@pytest.fixture
def on_a_cpu(monkeypatch):
    """Makes `auto` and `portable` take the processor, also beside a GPU."""
    if devices.best().kind != "cpu":
        monkeypatch.setenv("CLDNN_DEVICE", "cpu")


@pytest.fixture
def on_a_cpu_driver(on_a_cpu):
    return cpu_or_skip()


@pytest.fixture(scope="session")
def cases(request):
    folder = request.config.getoption("--cases")
    if not folder.is_dir():
        pytest.skip(f"no outside test cases in {folder}; name their folder with --cases")
    return folder
