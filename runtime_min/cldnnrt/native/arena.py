"""An arena in the process's own memory."""

import weakref
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ..arena import Arena
from ..container import Container
from ..memory import Allocation, Buffer, Pool
from ..threads import in_parts
from . import system
from .team import STOP, STOPPED

_ALIGNMENT = 128
_PIECE_BYTES = 4 << 20


class NativePool(Pool):
    def new_buffer(self, size: int) -> Buffer:
        return system.allocate(size)

    def allocate(self, size: int) -> Allocation:
        return _discarded_at_end(super().allocate(size))

    def new_weights(self, sizes: Sequence[int]) -> list[Allocation]:
        """Side by side, so that small ones too lie in huge pages."""
        *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        whole = system.allocate(total)
        parts = (whole[at : at + size] for at, size in zip(starts, sizes, strict=True))
        return [_discarded_at_end(Allocation(part)) for part in parts]


def _discarded_at_end(allocation: Allocation) -> Allocation:
    """Its mapping may last longer, for the weights beside it or in the job of an idle model."""
    weakref.finalize(allocation, system.discard, allocation.buffer).atexit = False
    return allocation


class NativeArena(Arena):
    def clone(self) -> "NativeArena":
        return NativeArena(self.pool)

    @property
    def has_lasting_states(self) -> bool:
        users = [user for reference in self.demands.keyrefs() if (user := reference())]
        return any(plan.commit is not None or plan.carried for user in users for plan in user.plans)

    def after_fork(self, was_in_use: bool) -> None:
        self.overdue = self.running = None
        self.holder = None if was_in_use else self.holder
        for user in self.demands:
            user.team.after_fork()
            user.has_stopped_early |= was_in_use

    def is_overdue(self) -> bool:
        if self.overdue and self.overdue.ask(STOP, 1000) <= STOPPED:  # with no time, it drops one ticket
            self.overdue.mark_busy(False)
            self.overdue = None
        return bool(self.overdue or self.running)

    def load_blobs(self, container: Container, indices: Sequence[int]) -> list[Allocation]:
        blobs = [container.contents.blobs[index] for index in indices]
        if container.is_read_only:
            return [Allocation(np.frombuffer(blob, np.uint8), container) for blob in blobs]
        weights = self.pool.new_weights([blob.nbytes for blob in blobs])
        pieces = [
            (each.buffer[at : at + _PIECE_BYTES], container.blob_starts[index] + at)
            for each, index in zip(weights, indices, strict=True)
            for at in range(0, each.buffer.size, _PIECE_BYTES)
        ]

        def fill(part: slice) -> None:
            for target, start in pieces[part]:
                for offset, piece in container.pieces(start, target.size):
                    self.write(target, piece, offset)

        in_parts(fill, [target.size for target, _ in pieces], container.threads)
        return weights

    def read(self, buffer: Buffer, size: int) -> bytearray:
        return bytearray(buffer[:size])

    def write(self, buffer: Buffer, data: bytes | bytearray | memoryview, offset: int = 0) -> None:
        buffer[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        target[:size] = source[:size]
