"""A launch that fails, and a driver that has no linker or no room, in both runtimes."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cldnnrt.opencl import pocl
from tests.runtime import bundles
from tests.runtime.c_runtime import call, succeed
from tests.support.devices import driver_device

X = np.ones((1, 4), np.float32)


@pytest.fixture(params=["python", "c"])
def command(request, tmp_path, monkeypatch):
    """The words that run model.pkg in the present folder, and print its result or save it as y."""
    if driver_device().platform != pocl.PLATFORM:
        pytest.skip("needs PoCL")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "disk" / "pocl"))
    Path("model.pkg").write_bytes(bundles.pack(bundles.square_plan()))
    if request.param == "python":
        np.save("x.npy", X)
        return [sys.executable, "-m", "cldnnrt", "model.pkg", "-i", "x.npy", "-o", "y.npy"]
    c = request.getfixturevalue("c")
    for name, value in c.environment.items():
        monkeypatch.setenv(name, value)
    X.tofile("x")
    return [c.folder / "cldnn-run", "model.pkg", "-i", "x=x", "-o", "y=y.npy"]


def assert_right(result):
    assert result.returncode == 0, result.stderr
    assert Path("y.npy").read_bytes().endswith(np.float32([1, 4, 9, 16]).tobytes())
    Path("y.npy").unlink()


def assert_refused(result, cause):
    assert result.returncode == 1, result.stderr
    assert re.search(f"(?ms)^error: .*{cause}", result.stderr) and "Traceback" not in result.stderr
    assert not Path("y.npy").exists()


@pytest.fixture
def failing(c):
    library = c.folder / "fail_launch.so"
    succeed("cc", "-shared", "-fPIC", Path(__file__).with_name("fail_launch.c"), "-o", library)
    return str(library)


@pytest.mark.parametrize("launch", ["0", "1"])
def test_a_failed_launch_is_an_error(command, failing, launch):
    assert_refused(call(*command, LD_PRELOAD=failing, FAILING_LAUNCH=launch), "failed .* running the model")


LATER = """
import cldnnrt
model = cldnnrt.load("model.pkg")
for step in range(8):
    try:
        print(model.run({"x": [[step] * 4]})["y"][0, 1], end=" ")
    except cldnnrt.DeviceError:
        print("failed", end=" ")
"""


def test_a_later_run_never_gives_the_result_of_the_one_before(c, python, failing, tmp_path):
    (tmp_path / "model.pkg").write_bytes(bundles.pack(bundles.square_plan()))
    setting = {"LD_PRELOAD": failing, "FAILING_LAUNCH": "13"}
    assert python("-c", LATER, **setting).stdout == "0.0 4.0 8.0 12.0 16.0 20.0 failed 28.0 "
    assert "running the model" in c.example(tmp_path / "model.pkg", "--time", 8, **setting).stderr


def test_only_a_kernel_that_is_not_in_the_cache_needs_the_linker(command, tmp_path):
    if shutil.which("ld", path="/usr/local/bin") or "debian" in driver_device().driver_version:
        pytest.skip("this driver finds the linker without the PATH")
    cause = "`ld`, which is not on the PATH"
    assert_refused(call(*command, PATH=str(tmp_path)), cause)
    assert_right(call(*command))
    assert_right(call(*command, PATH=str(tmp_path)))
    other = replace(bundles.PROGRAM, source=bundles.PROGRAM.source + "__kernel void more() {}")
    for plan, program in ((bundles.square_plan(), other), (bundles.reversed_format_plan(), bundles.PROGRAM)):
        plan = replace(bundles.square_plan(), launches=plan.launches[:2])
        Path("model.pkg").write_bytes(bundles.pack(plan, programs=(program,)))
        assert_refused(call(*command, PATH=str(tmp_path)), cause)


def test_a_limit_on_the_size_of_files_is_named(command):
    assert_refused(call("sh", "-c", 'ulimit -f 16; exec "$@"', "sh", *command), "its cache .* too large")


ON_A_FULL_DISK = """
mount -t tmpfs -o size=16m tmpfs small && cp -a disk/. small && mount --bind small disk || exit 99
cat /dev/zero > disk/filler 2> /dev/null
CLDNN_CACHE_DIR=disk/cldnn TMPDIR=disk exec "$@"
"""


def test_a_full_disk_stops_only_what_is_not_in_the_cache(command):
    def on_a_full_disk(*words):
        return call("unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_FULL_DISK, "sh", *words)

    for name in ("disk", "small"):
        Path(name).mkdir()
    if not shutil.which("unshare") or on_a_full_disk("true").returncode:
        pytest.skip("needs to mount a small disk")
    cause = "its cache .*disk/pocl.*No space left"
    assert_refused(on_a_full_disk(*command), cause)
    assert_right(call(*command))
    assert_right(on_a_full_disk(*command))
    assert_right(on_a_full_disk("env", "PATH=/absent", *command))
    assert_refused(on_a_full_disk(*command, "--prepare"), cause)
