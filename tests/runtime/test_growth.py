"""Memory after many runs and loads.

Each test has a process of its own. In a heap that other tests have left full of holes, a leak can hide in the
holes, and with no leak the resident size can rise for long, as malloc touches them one after another.
"""

from pathlib import Path

import pytest

import cldnnrt
from tests.runtime import bundles

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads memory use from /proc")

LIMIT = 1 << 20
MEASURE = """
import gc, os, sys, cldnnrt, numpy
action, count = sys.argv[1], int(sys.argv[2])
ones, kept = {"x": numpy.ones((1, 4), "f")}, []
model = None if action == "load" else cldnnrt.load("model.pkg")

def run():
    model.run(ones)

def leak():
    kept.append(model.run(ones)["y"])

def load():
    with cldnnrt.load("model.pkg") as loaded:
        loaded.run(ones)

def used_after(count):
    for _ in range(count):
        globals()[action]()
    gc.collect()
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))

# The lesser of two rounds, after warming up: a leak shows in both, and an allocator's step in one.
print(*numpy.diff([used_after(count // 10), used_after(count), used_after(count)], axis=0).min(axis=0))
"""


@pytest.fixture
def growth(python, tmp_path):
    """Gives the resident bytes and the open files that `count` actions add."""
    path = tmp_path / "model.pkg"
    path.write_bytes(bundles.pack(bundles.square_plan()))
    with cldnnrt.load(path) as model:
        model.prepare()  # a cached binary makes each load quick

    def measure(action, count):
        finished = python("-c", MEASURE, action, count)
        assert finished.returncode == 0, finished.stderr
        return tuple(map(int, finished.stdout.split()))

    return measure


@pytest.mark.parametrize(
    ("action", "count"),
    [("run", 20_000), pytest.param("run", 100_000, marks=pytest.mark.slow), ("load", 1000)],
)
def test_neither_memory_nor_open_files_grow(growth, action, count):
    resident, files = growth(action, count)
    assert resident < LIMIT
    assert files <= 0


def test_a_leak_of_one_small_array_per_run_is_noticed(growth):
    assert growth("leak", 20_000)[0] > LIMIT
