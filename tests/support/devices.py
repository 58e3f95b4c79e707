from copy import copy

from cldnnrt import devices


def device_with(**facts):
    """The best device, as if it had reported `facts`."""
    device = copy(devices.best())
    assert facts.keys() <= vars(device).keys()
    vars(device).update(facts)
    return device
