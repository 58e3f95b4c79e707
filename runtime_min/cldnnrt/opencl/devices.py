"""The devices of the machine's OpenCL drivers."""

from contextlib import suppress
from functools import cache

import pyopencl as cl

from ..device import Device
from . import driver

_KINDS = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU, "other": cl.device_type.ALL}
_found: list[Device] = []


@cache  # so that two models' devices compare equal
def describe(handle: cl.Device) -> Device:
    device = Device(
        handle=handle,
        name=handle.name.strip(),
        platform=handle.platform.name.strip(),
        driver_version=f"{handle.driver_version} / {handle.platform.version}",
        kind=next(kind for kind, bits in _KINDS.items() if handle.type & bits),
        compute_units=handle.max_compute_units,
        # PoCL 3 reports the 16 lanes of Zen 4, but compiles for Zen 3.
        vector_width=8 if "znver3" in handle.version else handle.native_vector_width_float,
        global_memory=handle.global_mem_size,
        max_allocation=handle.max_mem_alloc_size,
        max_work_group_size=handle.max_work_group_size,
        local_memory=handle.local_mem_size,
        shares_host_memory=bool(handle.get_info(cl.device_info.HOST_UNIFIED_MEMORY)),
        extensions=frozenset(handle.extensions.split()),
    )
    device.has_64_bit_integers = "EMBEDDED" not in handle.profile or "cles_khr_int64" in device.extensions
    # PoCL's CUDA device has the extension too.
    if device.platform == "NVIDIA CUDA" and "cl_nv_device_attribute_query" in device.extensions:
        device.compute_capability = (
            10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv
        )
        release = handle.driver_version.partition(".")[0]
        device.nvidia_release = int(release) if release.isdecimal() else None
    return device


def driver_devices() -> list[Device]:
    """After a fork those that the parent found, which refuse any use."""
    global _found
    if not driver.forked():
        found: list[Device] = []
        for platform in driver.platforms():
            with suppress(cl.Error):  # a driver without its hardware must not hide the others
                found += [describe(handle) for handle in platform.get_devices() if handle.available]
        _found = found
    return _found
