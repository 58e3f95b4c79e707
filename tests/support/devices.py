from dataclasses import replace

import pytest

from cldnnc.backend.targets import target_for
from cldnnrt import devices


def driver_device():
    """The best device that runs OpenCL, which is where `generic` and hand-built bundles run."""
    found = [device for device in devices.Search().devices() if not device.is_native]
    assert found, devices.DRIVER_ADVICE
    return found[0]


def driver_target():
    return target_for(driver_device()).name


def cpu_or_skip():
    """A driver's device for the CPU."""
    found = [device for device in devices.list_devices() if device.kind == "cpu" and not device.is_native]
    return found[0] if found else pytest.skip("needs an OpenCL driver for the CPU")


def device_with(**facts):
    """The best driver's device, as if it had reported `facts`."""
    return replace(driver_device(), **facts)
