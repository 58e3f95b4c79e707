"""The machine's OpenCL devices as plain facts, and the choice among them."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import pyopencl as cl

from . import driver
from .errors import DeviceError

NO_DEVICE = (
    "no OpenCL device was found. Install your GPU vendor's driver, or one for the CPU: "
    "`pip install pocl-binary-distribution` or `apt install pocl-opencl-icd`"
)


@dataclass(frozen=True)
class Device:
    name: str
    vendor: str
    platform: str
    driver_version: str
    kind: Literal["cpu", "gpu", "other"]
    compute_units: int
    compute_capability: int | None  # NVIDIA's, as major * 10 + minor
    float_vector_width: int
    local_memory: int
    max_work_group_size: int
    global_memory: int
    max_allocation: int
    shares_host_memory: bool
    extensions: frozenset[str] = field(repr=False)
    handle: cl.Device = field(repr=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.platform})"


def describe(handle: cl.Device) -> Device:
    extensions = frozenset(handle.extensions.split())
    capability = None
    if "cl_nv_device_attribute_query" in extensions:
        capability = 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv
    is_cpu, is_gpu = handle.type & cl.device_type.CPU, handle.type & cl.device_type.GPU
    return Device(
        name=handle.name.strip(),
        vendor=handle.vendor.strip(),
        platform=handle.platform.name.strip(),
        driver_version=f"{handle.driver_version} / {handle.platform.version}",
        kind="gpu" if is_gpu else "cpu" if is_cpu else "other",
        compute_units=handle.max_compute_units,
        compute_capability=capability,
        float_vector_width=handle.native_vector_width_float,
        local_memory=handle.local_mem_size,
        max_work_group_size=handle.max_work_group_size,
        global_memory=handle.global_mem_size,
        max_allocation=handle.max_mem_alloc_size,
        shares_host_memory=bool(handle.get_info(cl.device_info.HOST_UNIFIED_MEMORY)),
        extensions=extensions,
        handle=handle,
    )


def list_devices() -> list[Device]:
    """Every device, in the order of device indices: discrete GPUs, integrated GPUs, then the rest."""
    found: list[Device] = []
    for platform in driver.platforms():
        with suppress(cl.Error):  # a driver without its hardware must not hide the others
            found += [describe(handle) for handle in platform.get_devices() if handle.available]
    rank = {"gpu": 0, "cpu": 1, "other": 2}
    return sorted(found, key=lambda each: (rank[each.kind], each.shares_host_memory, -each.compute_units))


def matching(request: str | int | None = None) -> list[Device]:
    """The devices, best first, that an index, "cpu", "gpu" or part of a name stands for. Never empty."""
    found = list_devices()
    if not found:
        raise DeviceError(NO_DEVICE)
    asked = os.environ.get("CLDNN_DEVICE", "") if request is None else str(request)
    wanted = asked.strip().lower()
    if wanted.isdecimal() and len(wanted) <= 2:  # a longer number, such as 4090, is part of a name
        matches = found[int(wanted) : int(wanted) + 1]
    elif wanted in ("cpu", "gpu"):
        matches = [each for each in found if each.kind == wanted]
    else:
        matches = [each for each in found if wanted in each.name.lower() or wanted in each.platform.lower()]
    if not matches:
        origin = " (from CLDNN_DEVICE)" if request is None else ""
        listing = "".join(f"\n  {index}: {each}" for index, each in enumerate(found))
        raise DeviceError(f"no device matches {asked!r}{origin}. This machine has:{listing}")
    return matches


def best(request: str | int | None = None) -> Device:
    """The best device that matches `request`, or CLDNN_DEVICE without one. Raises DeviceError."""
    return matching(request)[0]
