"""A packing that is built from the bottom up and can be taken back, as the search needs it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cldnnc.backend.memory.problem import UNREACHABLE, Integers, PackingProblem


class Sections:
    """Which buffers live in which section."""

    def __init__(self, problem: PackingProblem) -> None:
        self.problem = problem
        length = problem.end - problem.first
        owner = np.repeat(np.arange(len(problem)), length)
        section = np.arange(len(owner)) - np.repeat(np.cumsum(length) - problem.end, length)
        # The buffers of section `s` are members[start[s] : start[s + 1]].
        self.members = owner[np.argsort(section, kind="stable")]
        self.population = np.bincount(section)
        self.start = np.concatenate(([0], np.cumsum(self.population)))
        self._rivals: dict[int, Integers] = {}

    @cached_property
    def rows(self) -> list[tuple[int, int, int]]:
        """(first, end, size) of each buffer as Python integers, which are quicker one at a time."""
        problem = self.problem
        return list(zip(problem.first.tolist(), problem.end.tolist(), problem.size.tolist(), strict=True))

    def alive_in(self, section: int) -> Integers:
        return self.members[self.start[section] : self.start[section + 1]]

    def rivals(self, buffer: int) -> Integers:
        """The other buffers that share a section with this one."""
        if buffer not in self._rivals:
            first, end, _ = self.rows[buffer]
            born_before = self.problem.born_before
            alive = self.alive_in(first)
            later = np.arange(born_before[first + 1], born_before[end])
            self._rivals[buffer] = np.concatenate((alive[alive != buffer], later))
        return self._rivals[buffer]


class _Placed(NamedTuple):
    """A placement, with what its rivals' `lowest` and `support` were before."""

    buffer: int
    lowest: Integers
    support: Integers


class _Lifted(NamedTuple):
    buffer: int
    lowest: int


class PartialPacking:
    """Some buffers placed under a capacity, and what that implies for those that still wait.

    Only packings in which every buffer rests on another or on the ground are considered, since any
    packing can be shaken down into one.
    """

    def __init__(self, sections: Sections, capacity: int) -> None:
        problem = sections.problem
        self.sections = sections
        self.capacity = capacity
        self.offsets = np.zeros(len(problem), np.int64)
        # Per buffer: the least offset still possible (UNREACHABLE once placed), and the top of what is
        # placed below it. It can be placed only while the two agree.
        self.lowest = np.zeros(len(problem), np.int64)
        self.support = np.zeros(len(problem), np.int64)
        # Per section: the highest floor on which its waiting buffers still fit, and how many of them
        # live on into the next section.
        self.highest_floor = capacity - problem.load
        self.crossing = problem.total_per_section(np.ones(len(problem), np.int64), problem.end - 1)
        self.trail: list[_Placed | _Lifted] = []

    def place(self, buffer: int) -> None:
        """Put a buffer at its lowest offset; all its waiting rivals will lie above it."""
        first, end, size = self.sections.rows[buffer]
        rivals = self.sections.rivals(buffer)
        lowest, support = self.lowest[rivals], self.support[rivals]
        self.trail.append(_Placed(buffer, lowest, support))
        self.offsets[buffer] = offset = self.lowest[buffer]
        self.lowest[rivals] = np.maximum(lowest, offset + size)
        self.support[rivals] = np.maximum(support, offset + size)
        self.lowest[buffer] = UNREACHABLE
        self.highest_floor[first:end] += size
        self.crossing[first : end - 1] -= 1

    def lift(self, buffer: int) -> None:
        """Rule out a buffer's lowest offset: it must then rest on a rival that still waits.

        No waiting rival may be able to lie lower, or the buffer could sink into what is placed. That holds on
        the floor of a valley, the only place where the search decides.
        """
        rivals = self.sections.rivals(buffer)
        self.trail.append(_Lifted(buffer, self.lowest[buffer]))
        tops = self.lowest[rivals] + self.sections.problem.size[rivals]
        self.lowest[buffer] = tops.min(initial=self.capacity)

    def rewind(self, mark: int) -> None:
        """Take back every change since the trail was `mark` long."""
        while len(self.trail) > mark:
            change = self.trail.pop()
            if isinstance(change, _Lifted):
                self.lowest[change.buffer] = change.lowest
                continue
            buffer, lowest, support = change
            rivals = self.sections.rivals(buffer)
            first, end, size = self.sections.rows[buffer]
            self.lowest[rivals] = lowest
            self.support[rivals] = support
            self.lowest[buffer] = self.offsets[buffer]
            self.highest_floor[first:end] -= size
            self.crossing[first : end - 1] += 1

    def independent_spans(self, left: int, right: int) -> list[tuple[int, int]]:
        """Split these sections where no waiting buffer joins them, and drop those that are finished."""
        cuts = ((self.crossing[left:right] == 0).nonzero()[0] + left + 1).tolist()
        spans = zip([left, *cuts], cuts, strict=False)
        return [(start, stop) for start, stop in spans if self.highest_floor[start] < self.capacity]
