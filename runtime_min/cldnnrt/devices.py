"""The machine's devices, and those that a caller's request stands for."""

import os
import sys
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from .device import Device
from .errors import DeviceError
from .native.processor import processor

if TYPE_CHECKING:
    from pyopencl import Context

Request: TypeAlias = "str | int | Device | Context | None"
DRIVER_ADVICE = (
    "That needs pyopencl and a driver: your GPU vendor's, or for the CPU "
    "`pip install pocl-binary-distribution` or `apt install pocl-opencl-icd`"
)
_KINDS = ("gpu", "cpu", "other")  # best first


def list_devices() -> list[Device]:
    """In the order of device indices: discrete GPUs, integrated GPUs, the processor, then the rest."""
    try:
        from .opencl.devices import driver_devices
    except ImportError:
        return [processor()]

    def rank(each: Device) -> tuple[int, ...]:
        return _KINDS.index(each.kind), not each.is_native, each.shares_host_memory, -each.compute_units

    return sorted([processor(), *driver_devices()], key=rank)


class Search:
    """What `request` stands for, or CLDNN_DEVICE without one."""

    def __init__(self, request: Request = None) -> None:
        # Whoever holds a context has imported pyopencl. Another thread may be half way through that.
        is_context = isinstance(request, getattr(sys.modules.get("pyopencl"), "Context", ()))
        self.context: Any = request if is_context else None
        self.given = request if isinstance(request, Device) else None
        if is_context:
            from .opencl.devices import describe

            self.given = describe(cast("Context", request).devices[0])
        self._asked = os.environ.get("CLDNN_DEVICE", "") if request is None else str(request)
        self._origin = " (from CLDNN_DEVICE)" if request is None else ""
        self._wanted = self._asked.strip().lower()

    @property
    def allows_processor(self) -> bool:
        """Whether that is known without opening OpenCL."""
        return self.given.is_native if self.given else self._is_named(processor())

    @property
    def wants_processor(self) -> bool:
        """Whether it plainly stands for no GPU."""
        return self.allows_processor and (bool(self.given) or self._wanted in ("cpu", "native"))

    def devices(self) -> list[Device]:
        """Best first, and never empty. The processor and a driver's device for it stand for each other."""
        if self.given and not self.given.is_native:
            return [self.given, processor()] if self.given.kind == "cpu" else [self.given]
        found = list_devices()
        if self.given:
            matches = [self.given]
        elif self._is_index:
            matches = found[int(self._wanted) : int(self._wanted) + 1]
        else:
            matches = list(filter(self._is_named, found))
        if not matches:
            listing = "".join(f"\n  {index}: {each}" for index, each in enumerate(found))
            raise DeviceError(f"no device matches {self._asked!r}{self._origin}. This machine has:{listing}")
        if cpus := [each for each in matches if each.kind == "cpu"]:
            matches += [each for each in found if each.kind == "cpu"] if cpus[-1].is_native else [processor()]
        return [each for each in found if each in matches]

    def best(self) -> Device:
        return processor() if self.wants_processor else self.devices()[0]

    @property
    def _is_index(self) -> bool:
        return self._wanted.isdecimal() and len(self._wanted) <= 2  # a longer number, as 4090, is in a name

    def _is_named(self, device: Device) -> bool:
        if self._wanted in ("cpu", "gpu"):
            return device.kind == self._wanted
        return not self._is_index and any(self._wanted in x.lower() for x in (device.name, device.platform))


def best(request: Request = None) -> Device:
    return Search(request).best()
