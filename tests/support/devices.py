from copy import copy

import pytest

from cldnnrt import devices


def cpu_or_skip():
    found = [device for device in devices.list_devices() if device.kind == "cpu"]
    return found[0] if found else pytest.skip("needs a CPU device")


def device_with(**facts):
    """The best device, as if it had reported `facts`."""
    device = copy(devices.best())
    assert facts.keys() <= vars(device).keys()
    vars(device).update(facts)
    return device
