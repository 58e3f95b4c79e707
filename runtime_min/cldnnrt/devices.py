"""The machine's OpenCL devices as plain facts, and those that a caller's request stands for."""

import os
from contextlib import suppress
from functools import cache

import pyopencl as cl

from . import driver
from .errors import DeviceError

NO_DEVICE = (
    "no OpenCL device was found. Install your GPU vendor's driver, or one for the CPU: "
    "`pip install pocl-binary-distribution` or `apt install pocl-opencl-icd`"
)
_KINDS = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU, "other": cl.device_type.ALL}  # best first


class Device:
    def __init__(self, handle: cl.Device) -> None:
        self.handle = handle
        self.name, self.platform = handle.name.strip(), handle.platform.name.strip()
        self.driver_version = f"{handle.driver_version} / {handle.platform.version}"
        self.kind = next(kind for kind, bits in _KINDS.items() if handle.type & bits)
        self.compute_units, self.max_work_group_size = handle.max_compute_units, handle.max_work_group_size
        # PoCL 3 reports the 16 lanes of Zen 4, but compiles for Zen 3.
        self.vector_width = 8 if "znver3" in handle.version else handle.native_vector_width_float
        self.local_memory, self.global_memory = handle.local_mem_size, handle.global_mem_size
        self.max_allocation = handle.max_mem_alloc_size
        self.shares_host_memory = bool(handle.get_info(cl.device_info.HOST_UNIFIED_MEMORY))
        self.extensions = frozenset(handle.extensions.split())
        self.has_64_bit_integers = "EMBEDDED" not in handle.profile or "cles_khr_int64" in self.extensions
        # Both only on NVIDIA's own driver. PoCL's CUDA device has the extension too.
        self.compute_capability = self.nvidia_release = None  # as major * 10 + minor, and as 580
        if self.platform == "NVIDIA CUDA" and "cl_nv_device_attribute_query" in self.extensions:
            major, minor = handle.compute_capability_major_nv, handle.compute_capability_minor_nv
            self.compute_capability = 10 * major + minor
            release = handle.driver_version.partition(".")[0]
            self.nvidia_release = int(release) if release.isdecimal() else None

    def __repr__(self) -> str:
        return f"{self.name} ({self.kind}, {self.platform})"


Request = str | int | Device | cl.Context | None
_describe = cache(Device)  # so that two models' devices compare equal


def list_devices() -> list[Device]:
    """Every device, in the order of device indices: discrete GPUs, integrated GPUs, then the rest."""
    found: list[Device] = []
    for platform in driver.platforms():
        with suppress(cl.Error):  # a driver without its hardware must not hide the others
            found += [_describe(handle) for handle in platform.get_devices() if handle.available]
    rank = list(_KINDS).index
    return sorted(found, key=lambda each: (rank(each.kind), each.shares_host_memory, -each.compute_units))


def matching(request: Request = None) -> list[Device]:
    """The devices, best first, that `request` stands for, or CLDNN_DEVICE without one. Never empty."""
    found = list_devices()
    if isinstance(request, Device | cl.Context):
        return [request if isinstance(request, Device) else _describe(request.devices[0])]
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


def best(request: Request = None) -> Device:
    return matching(request)[0]
