"""The bytes alive at each position of an order of steps, kept up to date as stretches are rearranged."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple


class Step(NamedTuple):
    """The buffers that a step reads and writes, and the steps that must come before it."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    after: tuple[int, ...]


class Timeline:
    """An order of steps. A buffer is alive from position `first` to position `last`, both included."""

    def __init__(
        self, steps: Sequence[Step], sizes: Sequence[int], keep: Collection[int], order: Sequence[int]
    ) -> None:
        self.steps = steps
        self.sizes = sizes
        self.order = list(order)
        self.first: dict[int, int] = {}
        self.last: dict[int, int] = {}
        for position, step in enumerate(order):
            for buffer in steps[step].reads:
                self.first.setdefault(buffer, -1)  # Not written yet, so it is an input.
                self.last[buffer] = position
            for buffer in steps[step].writes:
                self.first.setdefault(buffer, position)
                self.last[buffer] = position
        for buffer in keep:
            self.first.setdefault(buffer, -1)
            self.last[buffer] = len(order)

        change = [0] * (len(order) + 2)
        for buffer, first in self.first.items():
            change[max(first, 0)] += sizes[buffer]
            change[self.last[buffer] + 1] -= sizes[buffer]
        self.usage = list(accumulate(change[:-2]))

    def users(self, start: int, stop: int) -> dict[int, int]:
        """For each buffer used in a stretch, the steps that use it: bit 0 is the step at `start`."""
        users: dict[int, int] = {}
        for place, step in enumerate(self.order[start:stop]):
            for buffer in (*self.steps[step].reads, *self.steps[step].writes):
                users[buffer] = users.get(buffer, 0) | 1 << place
        return users

    def rearrange(self, start: int, steps: Sequence[int], usage: Sequence[int]) -> None:
        """Replace a stretch by the same steps in another order. Nothing changes outside it."""
        stop = start + len(steps)
        self.order[start:stop] = steps
        self.usage[start:stop] = usage
        for buffer, users in self.users(start, stop).items():
            if self.first[buffer] >= start:
                self.first[buffer] = start + (users & -users).bit_length() - 1
            if self.last[buffer] < stop:
                self.last[buffer] = start + users.bit_length() - 1
