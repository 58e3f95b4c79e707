"""Device memory: counted allocations, shared weights, and the arena that models take turns in."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import pyopencl as cl

from .container import Container
from .devices import Device
from .errors import DeviceError
from .format import BlobEntry, Plan

_KEPT_ALIGNMENT = 128


@dataclass(eq=False)
class Allocation:
    """A buffer, freed when its last user drops it."""

    buffer: cl.Buffer
    size: int
    file: Container | None = None  # whose mapping it lies in


class Pool:
    """The allocations of one engine."""

    def __init__(self, device: Device, context: cl.Context) -> None:
        self.device, self.context = device, context
        self._live: WeakSet[Allocation] = WeakSet()
        self._weights: WeakValueDictionary[BlobEntry, Allocation] = WeakValueDictionary()
        self.lock = threading.RLock()

    @property
    def bytes_held(self) -> int:
        with self.lock:
            return sum(allocation.size for allocation in self._live)

    def require_room(self, sizes: list[int], weights: Iterable[BlobEntry]) -> None:
        """Refuses, before anything is allocated, buffers and weights that the device cannot hold."""
        sizes = sizes + [entry.size for entry in set(weights) if entry not in self._weights]
        device, held = self.device, self.bytes_held
        if max(sizes, default=0) > device.max_allocation:
            raise DeviceError(
                f"out of memory: one tensor takes {max(sizes):,} bytes, "
                f"and {device.name} allows {device.max_allocation:,} in one allocation"
            )
        if held + sum(sizes) > device.global_memory:
            raise DeviceError(
                f"out of memory: the model needs {sum(sizes):,} bytes, and {device.name} has "
                f"{device.global_memory:,}, of which this engine holds {held:,}"
            )

    def allocate(self, size: int, flags: int = cl.mem_flags.READ_WRITE) -> Allocation:
        size = max(size, 1)  # OpenCL has no empty buffer
        return self._counted(Allocation(cl.Buffer(self.context, flags, size), size))

    def weight(self, container: Container, index: int, queue: cl.CommandQueue) -> Allocation:
        """The blob on the device. A CPU reads a read-only file in place; another could be overwritten."""
        entry = container.blob_entries[index]
        with self.lock:
            if (allocation := self._weights.get(entry)) is not None:
                return allocation
            if self.device.kind == "cpu" and container.is_read_only and entry.size:
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
                buffer = cl.Buffer(self.context, flags, hostbuf=container.contents.blobs[index])
                allocation = self._counted(Allocation(buffer, entry.size, container))
            else:
                allocation = self.allocate(entry.size, cl.mem_flags.READ_ONLY)
                for offset, piece in container.blob_pieces(index):
                    cl.enqueue_copy(queue, allocation.buffer, piece, dst_offset=offset)
            self._weights[entry] = allocation
            return allocation

    def _counted(self, allocation: Allocation) -> Allocation:
        with self.lock:
            self._live.add(allocation)
        return allocation


@dataclass(frozen=True)
class ArenaLayout:
    """A plan's arena as buffers that the device can allocate."""

    sizes: list[int]
    places: list[tuple[int, int]]  # per block: which buffer, and the offset in it


def lay_out(plan: Plan, limit: int) -> ArenaLayout:
    """Splits the arena into buffers of at most `limit` bytes, where no single block is larger."""
    if plan.arena_bytes <= limit:
        return ArenaLayout([plan.arena_bytes], [(0, block.offset) for block in plan.blocks])
    starts: list[int] = []
    sizes: list[int] = []
    places = [(0, 0)] * len(plan.blocks)
    for index, block in sorted(enumerate(plan.blocks), key=lambda item: item[1].offset):
        end = block.offset + block.size
        part = next((part for part, start in enumerate(starts) if end - start <= limit), len(starts))
        if part == len(starts):
            starts.append(block.offset - block.offset % _KEPT_ALIGNMENT)
            sizes.append(0)
        sizes[part] = max(sizes[part], end - starts[part])
        places[index] = (part, block.offset - starts[part])
    return ArenaLayout(sizes, places)


def largest(demands: Iterable[list[int]]) -> list[int]:
    """Buffer sizes that serve each of `demands`."""
    return [max(sizes) for sizes in zip_longest(*demands, fillvalue=0)]


class Arena:
    """Scratch memory and a queue, used by one model at a time under `lock`."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.queue = cl.CommandQueue(pool.context, pool.device.handle)
        self.lock = threading.RLock()
        self.parts: list[Allocation] = []
        self.generation = 0  # changes with the buffers, which kernels must then be given again
        self.holder: object = None  # the upload whose tensors are in the arena
        self._demands: WeakKeyDictionary[object, list[int]] = WeakKeyDictionary()
        self._overdue: cl.Event | None = None

    def growth(self, sizes: list[int]) -> list[int]:
        """The buffers that `join` would allocate."""
        held = [part.size for part in self.parts]
        return [size for size, has in zip_longest(sizes, held, fillvalue=0) if size > has]

    def join(self, user: object, sizes: list[int]) -> None:
        self._resize(largest([*self._demands.values(), sizes]))
        self._demands[user] = sizes

    def leave(self, user: object) -> None:
        self._demands.pop(user, None)
        if not (self._demands and self.is_overdue()):
            self._resize(largest(self._demands.values()))

    def _resize(self, sizes: list[int]) -> None:
        parts = []
        for size, old in zip_longest(sizes, self.parts[: len(sizes)]):
            if old is not None and old.size == max(size, 1):
                parts.append(old)
                continue
            new = self.pool.allocate(size)
            if old is not None and self.holder is not None:
                cl.enqueue_copy(self.queue, new.buffer, old.buffer, byte_count=min(old.size, new.size)).wait()
            else:  # drivers allocate on first use, and a lack of memory should show now
                cl.enqueue_copy(self.queue, new.buffer, b"\0")
            parts.append(new)
        if parts != self.parts:
            self.parts = parts
            self.generation += 1

    def is_overdue(self) -> bool:
        """Whether a run that timed out is still on the device. OpenCL cannot cancel it."""
        if self._overdue is not None and self._overdue.command_execution_status <= 0:
            self._overdue = None
        return self._overdue is not None

    def wait(self, deadline: float) -> None:
        """Waits for the queue until `deadline` on the monotonic clock."""
        marker = cl.enqueue_marker(self.queue)
        self.queue.flush()
        started = time.monotonic()
        while marker.command_execution_status > 0:
            now = time.monotonic()
            if now >= deadline:
                self._overdue, self.holder = marker, None
                raise DeviceError("the timeout expired before the device finished")
            time.sleep(min((now - started) / 16, deadline - now, 0.01))
        marker.wait()  # raises if a launch failed
