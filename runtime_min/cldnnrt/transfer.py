"""Copies between the caller's arrays and device buffers. All are queued, and complete at `finish`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from .driver import in_threads
from .errors import InputError

Address = tuple[cl.Buffer, int]
_PIECE_BYTES = 2 << 20  # one piece crosses the bus while the host copies the next
_COPYING_THREADS = 4  # one core copies far slower than the bus
MAX_PINNED_BYTES = 256 << 20


class Transfers:
    """With `pinned_bytes`, copies go through page-locked memory, which a discrete GPU reads much faster."""

    def __init__(self, queue: cl.CommandQueue, pinned_bytes: int) -> None:
        self._queue = queue
        self._events: list[cl.Event] = []  # pyopencl waits for a host copy when its event is dropped
        self._arrivals: list[tuple[NDArray[np.uint8], NDArray[np.uint8]]] = []
        self._used = 0
        self._copiers = ThreadPoolExecutor(_COPYING_THREADS)  # starts its threads when first used
        self._pinned: NDArray[np.uint8] = np.empty(0, np.uint8)
        if pinned_bytes:
            size = min(pinned_bytes, MAX_PINNED_BYTES)
            buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            self._pinned = self._map(buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, size)

    def write(self, address: Address, array: NDArray[Any]) -> None:
        buffer, offset = address
        if not array.size:
            return
        if not (array.flags.c_contiguous or self._pinned.size):  # gathered straight into the arena
            mapped = self._map(buffer, cl.map_flags.WRITE_INVALIDATE_REGION, offset, array.nbytes)
            mapped.view(array.dtype).reshape(array.shape)[...] = array
            mapped.base.release(self._queue)
            return
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        staged = self._stage(data.size)
        if staged is None:
            self._events.append(
                cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset, is_blocking=False)
            )
            return

        def fill(start: int) -> int:
            staged[start : start + _PIECE_BYTES] = data[start : start + _PIECE_BYTES]
            return start

        starts = range(0, data.size, _PIECE_BYTES)
        for start in in_threads(self._copiers, fill, starts) if len(starts) > 2 else map(fill, starts):
            piece = staged[start : start + _PIECE_BYTES]
            event = cl.enqueue_copy(self._queue, buffer, piece, dst_offset=offset + start, is_blocking=False)
            self._events.append(event)
            self._queue.flush()

    def read(self, address: Address, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """A new array, which is filled by the time `finish` returns."""
        buffer, offset = address
        array = np.empty(shape, dtype)
        if array.size:
            data = array.reshape(-1).view(np.uint8)
            if (staged := self._stage(data.size)) is not None:
                self._arrivals.append((data, staged))
                data = staged
            self._events.append(
                cl.enqueue_copy(self._queue, data, buffer, src_offset=offset, is_blocking=False)
            )
        return array

    def check_device_array(self, name: str, array: Any, dtype: np.dtype[Any]) -> None:
        if array.context != self._queue.context:
            raise InputError(f"the device array for {name!r} is in another context; make it on model.queue")
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise InputError(f"the device array for {name!r} must be C-contiguous and of type {dtype}")

    def copy(self, address: Address, array: Any, *, to_array: bool) -> None:
        """Copies on the device, from or to a `pyopencl.array.Array`."""
        if not array.size:
            return
        if array.queue is not None and array.queue != self._queue:
            array.queue.finish()
        other = (array.base_data, array.offset)
        (source, source_offset), (target, target_offset) = (address, other) if to_array else (other, address)
        cl.enqueue_copy(
            self._queue,
            target,
            source,
            byte_count=array.nbytes,
            src_offset=source_offset,
            dst_offset=target_offset,
            wait_for=array.events,
        )

    def finish(self) -> None:
        try:
            self._queue.finish()
            for data, staged in self._arrivals:
                data[:] = staged
        finally:
            self.forget()

    def forget(self) -> None:
        self._events.clear()
        self._arrivals.clear()
        self._used = 0

    def _map(self, buffer: cl.Buffer, access: int, offset: int, size: int) -> Any:
        map_buffer: Any = cl.enqueue_map_buffer  # its annotation omits the event that it also returns
        return map_buffer(self._queue, buffer, access, offset, (size,), np.uint8)[0]

    def _stage(self, size: int) -> NDArray[np.uint8] | None:
        if self._used + size > self._pinned.size:
            return None
        start, self._used = self._used, self._used + padded(size)
        return self._pinned[start : start + size]


def padded(size: int) -> int:
    """The pinned memory that a copy of `size` bytes takes."""
    return size + -size % 256
