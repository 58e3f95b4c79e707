"""The scratch memory and queue that models take turns in."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from weakref import WeakKeyDictionary

import pyopencl as cl

from . import driver
from .errors import DeviceError
from .memory import Allocation, Pool


def largest(demands: Iterable[list[int]]) -> list[int]:
    """Buffer sizes that serve each of `demands`."""
    return [max(1, *sizes) for sizes in zip_longest(*demands, fillvalue=0)]


class Arena:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.queue = cl.CommandQueue(pool.context, pool.device.handle)
        self.lock = threading.RLock()
        self.parts: list[Allocation] = []
        self.generation = 0  # changes with the buffers, which kernels must then be given again
        self.demands: WeakKeyDictionary[object, list[int]] = WeakKeyDictionary()  # buffer sizes, by user
        self.holder: object = None  # the upload whose tensors are in the arena
        self.overdue: cl.Event | None = None

    def growth(self, sizes: list[int]) -> list[int]:
        """The buffers that a new user with these sizes would need."""
        held = [part.buffer.size for part in self.parts]
        return [size for size, has in zip_longest(sizes, held, fillvalue=0) if size > has]

    def fit(self, *newcomers: list[int]) -> None:
        """Takes the size that the largest user needs, and keeps what has been uploaded."""
        sizes = largest([*self.demands.values(), *newcomers])
        if sizes and self.is_overdue():
            return
        parts = []
        for size, old in zip_longest(sizes, self.parts[: len(sizes)]):
            parts.append(old if old and old.buffer.size == size else self._replace(old, size))
        if parts != self.parts:
            self.generation += 1
            self.parts = parts

    @contextmanager
    def borrowed(self, sizes: list[int]) -> Iterator[None]:
        """Puts back what an upload has in the first `sizes` bytes of the buffers, if the block succeeds."""
        holder = self.holder
        saved = [
            (part, bytearray(size)) for part, size in zip(self.parts, sizes, strict=False) if holder and size
        ]
        for part, data in saved:
            cl.enqueue_copy(self.queue, data, part.buffer)
        yield
        for part, data in saved:
            cl.enqueue_copy(self.queue, part.buffer, data)
        self.holder = holder

    def wait(self, deadline: float) -> None:
        """Waits for the queue until `deadline` or Ctrl-C. OpenCL cannot cancel what has not finished."""
        self.overdue = cl.enqueue_marker(self.queue)
        self.queue.flush()
        started = time.monotonic()
        while self.is_overdue():
            if (now := time.monotonic()) >= deadline:
                raise DeviceError("the timeout expired before the device finished")
            time.sleep(min((now - started) / 16, deadline - now, 0.005))

    def _replace(self, old: Allocation | None, size: int) -> Allocation:
        new = self.pool.allocate(size)
        if old and self.holder:
            cl.enqueue_copy(self.queue, new.buffer, old.buffer, byte_count=min(old.buffer.size, size)).wait()
        else:  # drivers allocate on first use, and a lack of memory should show now
            cl.enqueue_copy(self.queue, new.buffer, b"\0")
        return new

    def is_overdue(self) -> bool:
        if self.overdue and self.overdue.command_execution_status <= 0:
            self.overdue = None
        return self.overdue is not None


class Turn:
    """Exclusive use of the arena. Gives the moment, on the monotonic clock, at which `seconds` end.

    As a generator, it would add a microsecond to every run.
    """

    def __init__(self, arena: Arena, doing: str, seconds: float | None = None) -> None:
        self._arena, self._doing, self._seconds = arena, doing, seconds

    def __enter__(self) -> float | None:
        arena, seconds = self._arena, self._seconds
        deadline = None if seconds is None else time.monotonic() + seconds
        driver.refuse_after_fork()
        if not arena.lock.acquire(True, -1 if seconds is None else min(max(0, seconds), 1e6)):
            raise DeviceError("the timeout expired while another thread was using the device")
        try:
            if arena.overdue and arena.is_overdue():
                raise DeviceError("the device is still busy with a run that timed out or was interrupted")
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return deadline

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, cl.Error):
                self._arena.holder = None
                raise driver.device_error(error, self._doing) from None
        finally:
            self._arena.lock.release()
