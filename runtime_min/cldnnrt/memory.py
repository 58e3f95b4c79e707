"""Device memory: counted allocations, shared weights, and how an arena divides into buffers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from .container import Container
from .device import Device
from .errors import DeviceError
from .format import BlobEntry, Plan

Buffer = Any  # a driver's, or an array of bytes; either has a `size`
Address = tuple[Buffer, int]
_KEPT_ALIGNMENT = 128


class Transfers(Protocol):
    """Copies between the caller's arrays and the device. They are complete once the instance has waited."""

    def write(self, address: Address, array: NDArray[Any]) -> None: ...

    def read(self, address: Address, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...

    def copy(self, address: Address, array: Any, *, to_array: bool) -> None: ...

    def forget(self) -> None: ...


@dataclass(eq=False)
class Allocation:
    """A buffer, freed when its last user drops it."""

    buffer: Buffer
    file: Container | None = None  # whose mapping it lies in


class Pool(ABC):
    """The allocations of one engine on one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._live: WeakValueDictionary[object, Allocation] = WeakValueDictionary()  # weights by content

    @property
    def bytes_held(self) -> int:
        return sum(each.buffer.size for reference in self._live.valuerefs() if (each := reference()))

    def require_room(self, sizes: list[int], weights: Iterable[BlobEntry]) -> None:
        """Refuses, before anything is allocated, buffers and weights that the device cannot hold."""
        sizes = sizes + [entry.size for entry in set(weights) if entry not in self._live]
        for subject, needed, limit in (
            ("one tensor", max(sizes, default=0), self.device.max_allocation),
            ("the model", sum(sizes), self.device.global_memory - self.bytes_held),
        ):
            if needed > limit:
                raise DeviceError(f"out of memory: {subject} takes {needed:,} bytes, and {limit:,} would fit")

    def allocate(self, size: int) -> Allocation:
        return self._live.setdefault(object(), Allocation(self.new_buffer(size or 1)))

    def shared(self, entries: Iterable[BlobEntry]) -> dict[BlobEntry, Allocation]:
        """Those that some model has on the device already."""
        return {entry: found for entry in entries if (found := self._live.get(entry))}

    def share(self, weights: dict[BlobEntry, Allocation]) -> None:
        self._live.update(weights)  # type: ignore[arg-type]

    def new_weights(self, sizes: Sequence[int]) -> list[Allocation]:
        return [Allocation(self.new_buffer(size or 1)) for size in sizes]

    @abstractmethod
    def new_buffer(self, size: int) -> Buffer: ...


def lay_out(plan: Plan, limit: int) -> tuple[list[int], dict[int, tuple[int, int]]]:
    """The arena as the sizes of buffers of at most `limit` bytes, and each block's buffer and offset."""
    starts, sizes, places = [0], [plan.arena_bytes if plan.arena_bytes <= limit else 0], {}
    for index, block in sorted(enumerate(plan.blocks), key=lambda item: item[1].offset):
        end = block.offset + block.size
        part = next((part for part, start in enumerate(starts) if end - start <= limit), len(starts))
        if part == len(starts):
            starts.append(block.offset - block.offset % _KEPT_ALIGNMENT)
            sizes.append(0)
        sizes[part] = max(sizes[part], end - starts[part])
        places[index] = (part, block.offset - starts[part])
    return sizes, places
