"""An arena in a driver's buffers, with its queue."""

import time
from collections.abc import Sequence

import pyopencl as cl

from ..arena import Arena, nap
from ..container import Container
from ..device import Device
from ..errors import DeviceError
from ..memory import Allocation, Buffer, Pool
from . import driver


class DriverPool(Pool):
    def __init__(self, device: Device, context: cl.Context) -> None:
        super().__init__(device)
        self.context = context

    def new_buffer(self, size: int) -> Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)


class DriverArena(Arena):
    pool: DriverPool

    def __init__(self, pool: DriverPool) -> None:
        super().__init__(pool)
        self.context, self.queue = pool.context, cl.CommandQueue(pool.context, pool.device.handle)
        driver.owners.add(self)

    @staticmethod
    def on(device: Device, context: cl.Context | None) -> "DriverArena":
        with driver.using("opening it"):
            return DriverArena(DriverPool(device, context or driver.shared_context(device.handle)))

    def clone(self) -> "DriverArena":
        driver.refuse_after_fork()
        return DriverArena(self.pool)

    def require_ready(self) -> None:
        driver.refuse_after_fork()
        super().require_ready()

    def after_fork(self, was_in_use: bool) -> None:
        self.is_lost = True

    def failure(self, error: BaseException, doing: str) -> DeviceError | None:
        return driver.device_error(error, doing) if isinstance(error, cl.Error) else None

    def wait(self, deadline: float, spin_seconds: float = 0) -> None:
        """Waits for the queue until `deadline` or Ctrl-C. OpenCL cannot cancel what has not finished."""
        self.overdue = cl.enqueue_marker(self.queue)
        self.queue.flush()
        started = time.monotonic()
        while self.is_overdue():
            if time.monotonic() - started >= spin_seconds:
                nap(started, deadline)

    def is_overdue(self) -> bool:
        if self.overdue and self.overdue.command_execution_status <= 0:
            self.overdue = None
        return self.overdue is not None

    def load_blobs(self, container: Container, indices: Sequence[int]) -> list[Allocation]:
        return [self._load_blob(container, index) for index in indices]

    def read(self, buffer: Buffer, size: int) -> bytearray:
        data = bytearray(size)
        cl.enqueue_copy(self.queue, data, buffer)
        return data

    def write(self, buffer: Buffer, data: bytes | bytearray | memoryview, offset: int = 0) -> None:
        cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        cl.enqueue_copy(self.queue, target, source, byte_count=size).wait()

    def _load_blob(self, container: Container, index: int) -> Allocation:
        blob = container.contents.blobs[index]
        if self.pool.device.kind == "cpu" and container.is_read_only and blob.nbytes:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
            return Allocation(cl.Buffer(self.context, flags, hostbuf=blob), container)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_ONLY, blob.nbytes or 1)
        for offset, piece in container.pieces(container.blob_starts[index], blob.nbytes):
            self.write(buffer, piece, offset)
        return Allocation(buffer)
