"""Device memory: counted allocations, shared weights, and how an arena divides into buffers."""

from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import pyopencl as cl

from .container import Container
from .devices import Device
from .errors import DeviceError
from .format import BlobEntry, Plan

Address = tuple[cl.Buffer, int]
_KEPT_ALIGNMENT = 128


@dataclass(eq=False)
class Allocation:
    """A buffer, freed when its last user drops it."""

    buffer: cl.Buffer
    file: Container | None = None  # whose mapping it lies in


class Pool:
    """The allocations of one engine."""

    def __init__(self, device: Device, context: cl.Context) -> None:
        self.device, self.context = device, context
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
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size or 1)  # OpenCL has no empty buffer
        return self._live.setdefault(object(), Allocation(buffer))

    def weight(self, container: Container, index: int, queue: cl.CommandQueue) -> Allocation:
        """The blob on the device. A CPU reads a read-only file in place; another could be overwritten."""
        entry = container.blob_entries[index]
        if shared := self._live.get(entry):
            return shared
        if self.device.kind == "cpu" and container.is_read_only and entry.size:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
            buffer = cl.Buffer(self.context, flags, hostbuf=container.contents.blobs[index])
            return self._live.setdefault(entry, Allocation(buffer, container))
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_ONLY, entry.size or 1)
        for offset, piece in container.pieces(container.blob_starts[index], entry.size):
            cl.enqueue_copy(queue, buffer, piece, dst_offset=offset)
        return self._live.setdefault(entry, Allocation(buffer))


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
