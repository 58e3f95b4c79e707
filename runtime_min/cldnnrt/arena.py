"""The scratch memory that models take turns in, and their way to the device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary

from .container import Container
from .errors import DeviceError, Error
from .memory import Allocation, Buffer, Pool


def largest(demands: Iterable[list[int]]) -> list[int]:
    """Buffer sizes that serve each of `demands`."""
    return [max(1, *sizes) for sizes in zip_longest(*demands, fillvalue=0)]


def nap(started: float, deadline: float) -> None:
    """Sleeps for a small share of the time that a wait has taken so far."""
    if (now := time.monotonic()) >= deadline:
        raise DeviceError("the timeout expired before the device finished")
    time.sleep(min((now - started) / 16, deadline - now, 0.005))


class Arena(ABC):
    queue: Any = None  # a driver's
    context: Any = None
    is_lost = False  # in a fork, after which even freeing it could hang

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.parts: list[Allocation] = []
        self.generation = 0  # changes with the buffers, which kernels must then be given again
        self.demands: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()  # buffer sizes, by user
        self.holder: object = None  # the upload whose tensors are in the arena
        self.overdue: Any = None  # a run that timed out or was interrupted, and may not have ended
        self.running: Any = None  # a run that its caller is still in, as only a signal's handler can see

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
        holder, used = self.holder, zip(self.parts, sizes, strict=False)
        saved = [(part, self.read(part.buffer, size)) for part, size in used if holder and size]
        yield
        for part, data in saved:
            self.write(part.buffer, data)
        self.holder = holder

    def _replace(self, old: Allocation | None, size: int) -> Allocation:
        new = self.pool.allocate(size)
        if old and self.holder:
            self.copy(new.buffer, old.buffer, min(old.buffer.size, size))
        else:  # drivers allocate on first use, and a lack of memory should show now
            self.write(new.buffer, b"\0")
        return new

    def require_ready(self) -> None:
        if self.running:
            raise Error("a signal's handler cannot use an engine that is in the middle of a run")
        if self.is_overdue():
            raise DeviceError("the device is still busy with a run that timed out or was interrupted")

    @contextmanager
    def using(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if failure := self.failure(error, doing):
                raise failure from None
            raise

    @property
    def has_lasting_states(self) -> bool:
        """Whether a model in it has state that a forked process would go on from."""
        return False

    @abstractmethod
    def after_fork(self, was_in_use: bool) -> None:
        """Called in the child."""

    def failure(self, error: BaseException, doing: str) -> DeviceError | None:
        """What to raise instead of `error`, if that is a driver's."""
        return None

    @abstractmethod
    def clone(self) -> "Arena":
        """An empty one in the same pool."""

    @abstractmethod
    def is_overdue(self) -> bool: ...

    @abstractmethod
    def load_blobs(self, container: Container, indices: Sequence[int]) -> list[Allocation]:
        """A CPU reads a read-only file in place; another could be overwritten."""

    @abstractmethod
    def read(self, buffer: Buffer, size: int) -> bytearray: ...

    @abstractmethod
    def write(self, buffer: Buffer, data: bytes | bytearray | memoryview, offset: int = 0) -> None: ...

    @abstractmethod
    def copy(self, target: Buffer, source: Buffer, size: int) -> None: ...
