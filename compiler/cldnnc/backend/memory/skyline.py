"""Greedy packing: fill the lowest stretch of the skyline with the best buffer that fits inside it."""

import heapq
from collections.abc import Iterator

import numpy as np

from cldnnc.backend.memory.problem import UNREACHABLE, Integers, PackingProblem

# How many buffers compete for a stretch at a time. The next ones are looked at only if none of them fits.
_WINDOW = 4096


def rankings(problem: PackingProblem) -> Iterator[Integers]:
    """Yield ranks of the buffers, 0 for the most preferred."""
    length = problem.end - problem.first
    yield rank_by(-length, -problem.size)
    yield rank_by(problem.first, -length, -problem.size)  # optimal on chains


def rank_by(*keys: np.ndarray) -> Integers:
    """The position of each element when sorted by the keys, most significant first."""
    return np.argsort(np.lexsort(keys[::-1]))


def pack_skyline(problem: PackingProblem, rank: Integers) -> Integers:
    """Return offsets, preferring buffers of low rank."""
    firsts, ends, sizes = problem.first.tolist(), problem.end.tolist(), problem.size.tolist()
    waiting = _Waiting(problem, rank)
    skyline = _Skyline(problem.sections)
    offsets = [0] * len(problem)
    for _ in range(len(problem)):
        height, left, right = skyline.pop_lowest()
        while (buffer := waiting.take_best(left, right)) is None:
            skyline.give_up(left, right)
            height, left, right = skyline.pop_lowest()
        offsets[buffer] = height
        skyline.add(height, left, firsts[buffer])
        skyline.add(height, ends[buffer], right)
        skyline.add(height + sizes[buffer], firsts[buffer], ends[buffer])
    return np.array(offsets, np.int64)


class _Waiting:
    """The buffers that have no offset yet."""

    def __init__(self, problem: PackingProblem, rank: Integers) -> None:
        self.born_before = problem.born_before
        self.merit = (len(problem) - rank).astype(np.int32)
        self.end = problem.end.astype(np.int32)

    def take_best(self, left: int, right: int) -> int | None:
        """Remove and return the best buffer that lives only in the sections from `left` to `right`."""
        stop = self.born_before[right]
        for start in range(self.born_before[left], stop, _WINDOW):
            window = slice(start, min(start + _WINDOW, stop))
            merit = self.merit[window] * (self.end[window] <= right)
            best = int(merit.argmax())
            if merit[best]:
                self.merit[start + best] = 0
                return start + best
        return None


class _Skyline:
    """The top of what is placed, as stretches (height, left, right) of equal height."""

    def __init__(self, sections: int) -> None:
        self.by_left: dict[int, tuple[int, int, int]] = {}
        self.by_right: dict[int, tuple[int, int, int]] = {}
        self.heap: list[tuple[int, int, int]] = []
        self.add(0, 0, sections)

    def add(self, height: int, left: int, right: int) -> None:
        if left == right:
            return
        if (before := self.by_right.get(left)) and before[0] == height:
            left = self._remove(before)[1]
        if (after := self.by_left.get(right)) and after[0] == height:
            right = self._remove(after)[2]
        self.by_left[left] = self.by_right[right] = stretch = (height, left, right)
        heapq.heappush(self.heap, stretch)

    def pop_lowest(self) -> tuple[int, int, int]:
        while True:
            stretch = heapq.heappop(self.heap)
            if self.by_left.get(stretch[1]) is stretch:
                return self._remove(stretch)

    def give_up(self, left: int, right: int) -> None:
        """Put back a stretch that nothing fits, level with its lower neighbour."""
        wall = (UNREACHABLE, 0, 0)
        self.add(min(self.by_right.get(left, wall)[0], self.by_left.get(right, wall)[0]), left, right)

    def _remove(self, stretch: tuple[int, int, int]) -> tuple[int, int, int]:
        del self.by_left[stretch[1]], self.by_right[stretch[2]]
        return stretch
