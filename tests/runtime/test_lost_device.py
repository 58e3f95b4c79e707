"""A device that is lost at each call into the driver in turn."""

from pathlib import Path

import pytest

from tests.runtime import bundles
from tests.runtime.c_runtime import succeed

SETTING = """
import ctypes, gc, itertools, sys
import numpy as np
import cldnnrt.devices
device = next(each for each in cldnnrt.devices.Search().devices() if not each.is_native)
vars(device)["shares_host_memory"] = sys.argv[1] == "shared"
calls_left = ctypes.c_int.in_dll(ctypes.CDLL(None), "calls_left")
inputs = {"x": np.ones((4, 2), np.float32).T}
"""
AT_EACH_CALL = """
for calls in itertools.count():
    calls_left.value = calls
    try:
        with cldnnrt.load("model.pkg", device) as model:
            assert model.run(inputs)["y"].tolist() == [[1, 4, 9, 16]] * 2
            assert model.clone().run(inputs)["y"].tolist() == [[1, 4, 9, 16]] * 2
    except cldnnrt.DeviceError as error:
        assert "was lost" in str(error), error
    gc.collect()
    if calls_left.value >= 0:
        break
print(calls)
"""
BEFORE_EXIT = """
model = cldnnrt.load("model.pkg", device)
model.run(inputs)
calls_left.value = 0
"""


@pytest.fixture
def losing(c, python, tmp_path):
    library = c.folder / "lose_device.so"
    succeed("cc", "-shared", "-fPIC", Path(__file__).with_name("lose_device.c"), "-o", library)
    (tmp_path / "model.pkg").write_bytes(bundles.pack(bundles.square_plan(2)))
    return lambda script, memory: python("-c", SETTING + script, memory, LD_PRELOAD=library)


@pytest.mark.parametrize("memory", ["shared", "discrete"])
def test_every_call_succeeds_or_raises_a_device_error(losing, memory):
    result = losing(AT_EACH_CALL, memory)
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout) > 10


def test_a_process_exits_cleanly_with_an_open_model(losing):
    result = losing(BEFORE_EXIT, "discrete")
    assert (result.returncode, result.stderr) == (0, "")
