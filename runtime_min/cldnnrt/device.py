"""What is known of a device, as plain facts."""

from dataclasses import dataclass
from typing import Any


@dataclass(eq=False, repr=False, kw_only=True)
class Device:
    name: str
    platform: str
    driver_version: str
    kind: str  # "gpu", "cpu" or "other"
    compute_units: int
    vector_width: int
    global_memory: int
    max_allocation: int
    # Of the host's processor, which runs machine code.
    architecture: str = ""
    features: frozenset[str] = frozenset()
    # Of a driver's device.
    handle: Any = None
    max_work_group_size: int = 1
    local_memory: int = 0
    shares_host_memory: bool = True
    extensions: frozenset[str] = frozenset()
    has_64_bit_integers: bool = True
    # Both only on NVIDIA's own driver: as major * 10 + minor, and as 580.
    compute_capability: int | None = None
    nvidia_release: int | None = None

    @property
    def is_native(self) -> bool:
        return self.handle is None

    def __repr__(self) -> str:
        return f"{self.name} ({self.kind}, {self.platform})"
