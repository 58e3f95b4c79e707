"""Reads the flags of a run's loops and branches, for which the host must wait for the device."""

import time
from math import inf

import numpy as np
import pyopencl as cl

from ..arena import nap
from ..memory import Address
from .arena import DriverArena

_SPIN_SECONDS = 1e-3  # a nap would take longer than most passes
_LOOK_SECONDS = 0.02  # of queued passes, between two looks at the deadline
_GRACE_SECONDS = 0.5  # for those to end once it has passed, so that the model stays usable
_FIRST_PASSES, _MOST_PASSES = 64, 4096


class Flags:
    """A loop ends once any of the first `words` of the `status` is set."""

    def __init__(
        self, arena: DriverArena, queue: cl.CommandQueue, status: Address | None, words: int, deadline: float
    ) -> None:
        self._arena, self._queue, self._status, self._deadline = arena, queue, status, deadline
        self._found = np.zeros(1 + words, np.int32)
        self._events: list[cl.Event] = []
        self._passes, self._last_look = _FIRST_PASSES if deadline == inf else 1, time.monotonic()

    def read(self, flag: Address, per_launch: int | None) -> int:
        """The passes to queue before the next look. `per_launch` is None where a region is entered."""
        is_end = per_launch is not None
        self._found[:] = 0
        parts = [
            (self._found[:1], flag),
            *([(self._found[1:], self._status)] if is_end and self._status else []),
        ]
        self._events = [
            cl.enqueue_copy(self._queue, words, buffer, src_offset=offset, is_blocking=False)
            for words, (buffer, offset) in parts
        ]
        self._arena.wait(self._deadline + _GRACE_SECONDS, _SPIN_SECONDS)
        cl.wait_for_events(self._events)
        if (now := time.monotonic()) >= self._deadline:
            nap(now, self._deadline)  # which raises
        passes = 0 if self._found[1:].any() else min(int(self._found[0]), max(self._passes, per_launch or 1))
        is_quick, self._last_look = now - self._last_look < _LOOK_SECONDS, now
        if not is_quick:
            self._passes = max(self._passes // 2, 1)
        elif is_end and passes < self._found[0]:
            self._passes = min(2 * self._passes, _MOST_PASSES)
        return passes
