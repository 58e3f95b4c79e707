"""Faults that kernels find in the data."""

import numpy as np
import pyopencl.array as cl_array
import pytest

import cldnnrt
from cldnnrt import DeviceError, InputError, RangeError
from cldnnrt.format import Expected, Golden
from tests.runtime import bundles

LOOK_UP = bundles.pack(bundles.look_up_plan())


@pytest.mark.parametrize(
    ("index", "kind", "message"),
    [
        (4, InputError, r"layer 'pick\x1b[2J': an index is out of range"),
        (100, RangeError, "too large"),
        (1000, DeviceError, "fault 3"),
        (-7, DeviceError, "gave up"),
    ],
)
def test_a_fault_fails_that_run_only(index, kind, message):
    with cldnnrt.load(LOOK_UP) as model:
        assert model.run({"x": 1})["y"] == 2
        with pytest.raises(kind) as raised:
            model.run({"x": index})
        assert raised.type is kind and message in str(raised.value)
        assert model.run({"x": 2})["y"] == 5


def test_execute_raises_without_a_download():
    with cldnnrt.load(LOOK_UP) as model:
        model.warmup()
        model.upload({"x": 4})
        with pytest.raises(InputError):
            model.execute()
        with pytest.raises(cldnnrt.Error, match="upload"):
            model.download()
        assert model.run({"x": 2})["y"] == 3


def test_a_fault_raises_with_device_arrays_and_with_a_timeout():
    with cldnnrt.load(LOOK_UP, timeout=600) as model:
        out = {"y": cl_array.empty(model.queue, (), np.float32)}
        with pytest.raises(RangeError):
            model.run({"x": 100}, out=out)
        assert model.run({"x": 3}, out=out)["y"].get() == 4


def test_a_self_test_ignores_faults_and_clears_them():
    plan = bundles.look_up_plan(golden=Golden({"x": 1}, {"y": Expected(2, (), 0, 0)}))
    with cldnnrt.load(bundles.pack(plan, blobs=[bundles.blob(4, "i4"), bundles.blob(0)])) as model:
        model.upload({"x": 1})
        assert model.self_test()
        model.execute()
        assert model.download()["y"] == 2
