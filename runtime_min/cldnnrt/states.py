"""Device memory that lasts between the runs of one model instance."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyopencl as cl

from .format import State
from .memory import Arena

StateKey = tuple[str, int]


def key_of(state: State) -> StateKey:
    return state.name, state.size


class States:
    def __init__(self, initial: dict[StateKey, bytes | None], arena: Arena) -> None:
        self._initial, self._arena = initial, arena
        self._allocations = {key: arena.pool.allocate(key[1]) for key in initial}
        self.reset()

    def buffer(self, state: State) -> cl.Buffer:
        return self._allocations[key_of(state)].buffer

    def reset(self, keys: Iterable[StateKey] | None = None) -> None:
        queue = self._arena.queue
        for key in self._initial if keys is None else keys:
            allocation = self._allocations[key]
            if value := self._initial[key]:
                cl.enqueue_copy(queue, allocation.buffer, value)
            else:
                cl.enqueue_fill_buffer(queue, allocation.buffer, b"\0", 0, allocation.size)
        queue.finish()

    def reset_scratch(self) -> None:
        """Resets the kernels' own counters, which a run that stops early leaves half way."""
        self.reset(key for key in self._initial if key[0].startswith("#"))

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Runs the block from the initial state, and then puts the present one back."""
        saved = {allocation: bytearray(allocation.size) for allocation in self._allocations.values()}
        for allocation, value in saved.items():
            cl.enqueue_copy(self._arena.queue, value, allocation.buffer)
        self.reset()
        try:
            yield
        finally:
            for allocation, value in saved.items():
                cl.enqueue_copy(self._arena.queue, allocation.buffer, value)
