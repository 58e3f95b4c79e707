"""Backtracking search for a packing under a given capacity.

It takes canonical solutions, section inference and temporal decomposition from MiniMalloc (Moffitt,
ASPLOS 2023). It branches as exact-cover solvers do, on what covers the floor of one section, jumps back over
decisions that played no part in a failure, and restarts often, turning first to sections that failed before.

A section's floor is the lowest offset that one of its waiting buffers can still take. Its slack is how much
higher the floor could be with all of them still fitting, and its blame grows each time that falls below zero.
"""

import random
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cldnnc.backend.memory.problem import UNREACHABLE, Integers, PackingProblem
from cldnnc.backend.memory.sections import PartialPacking, Sections
from cldnnc.backend.memory.skyline import rank_by

_FAILURES_PER_DIVE = 30
_BLAME_KEPT_PER_DIVE = 0.8
_RANK_NOISE = 0.6


@dataclass
class Budget:
    """Work that may still be done. It is counted, never timed; a unit is roughly a microsecond."""

    left: int


def node_cost(entries: int, sections: int) -> int:
    """The work of one step of the search, over sections that hold this many buffers between them."""
    return 60 + entries // 120 + sections // 30


class _Focus(Enum):
    """Which section to decide next. No rule is best on all problems, so dives take turns."""

    LEAST_SLACK = 0
    LOWEST_FLOOR = 1
    FEWEST_CHOICES = 2


class _Agenda(NamedTuple):
    """A linked list of independent spans of sections that are still to be packed."""

    left: int
    right: int
    rest: "_Agenda | None"


class _Valley(NamedTuple):
    """Sections with one floor between higher ones. Nothing can come to lie under a buffer placed there."""

    left: int
    right: int
    floor: int
    left_wall: int
    right_wall: int


class _Decision(NamedTuple):
    """A buffer was placed or, once that had failed because of `culprits`, lifted."""

    buffer: int
    mark: int  # the length of the trail before it
    agenda: _Agenda
    culprits: NDArray[np.bool_] | None


class Search:
    """Makes short, varied dives into one problem and remembers where they failed."""

    def __init__(self, problem: PackingProblem, budget: Budget) -> None:
        self.problem = problem
        self.budget = budget
        self.sections = Sections(problem)
        self.blame = {focus: np.ones(problem.sections) for focus in _Focus}
        self.random = random.Random(0)
        self.dives = 0

    def dive(self, capacity: int) -> Integers | None:
        """Try once to fit into `capacity`, which is at least the lower bound."""
        turn, index = divmod(self.dives, len(_Focus))
        self.dives += 1
        focus = _Focus(index)
        blame = self.blame[focus]
        blame[:] = 1 + (blame - 1) * _BLAME_KEPT_PER_DIVE
        # Turns last 1, 2, 1, 4, 1, 2, 1, 8... times the shortest, so that deep searches get their share.
        patience = _FAILURES_PER_DIVE * ((turn + 1) & -(turn + 1))
        packing = PartialPacking(self.sections, capacity)
        # The rank repeats every three turns and this choice every five, so all their pairs come up.
        dive = _Dive(packing, focus, blame, self._rank(turn), prefer_flush=turn % 5 not in (2, 4))
        return packing.offsets if dive.run(patience, self.budget) else None

    def _rank(self, turn: int) -> list[int]:
        length = self.problem.end - self.problem.first
        size = self.problem.size
        noise = np.array([1 + _RANK_NOISE * self.random.random() for _ in size]) if turn > 1 else 1.0
        merit = (length * noise, length * noise * size, size * noise)[turn % 3]
        rank: list[int] = rank_by(-merit, -size).tolist()
        return rank


@dataclass
class _Dive:
    """One depth-first search."""

    packing: PartialPacking
    focus: _Focus
    blame: NDArray[np.float64]
    rank: list[int]
    prefer_flush: bool

    def run(self, patience: int, budget: Budget) -> bool:
        """Place every buffer, or give up after `patience` failures or when the budget is spent."""
        packing, sections = self.packing, self.packing.sections
        decisions: list[_Decision] = []
        agenda = self._split(_Agenda(0, sections.problem.sections, None))
        while agenda is not None:
            left, right, _ = agenda
            start = sections.start[left : right + 1]
            lowest = packing.lowest[sections.members[start[0] : start[-1]]]
            start = start[:-1] - start[0]
            floor = np.minimum.reduceat(lowest, start)
            slack = packing.highest_floor[left:right] - floor
            budget.left -= node_cost(len(lowest), right - left)
            if budget.left < 0:
                return False

            if len(overfull := (slack < 0).nonzero()[0]):
                self.blame[overfull + left] += 1 / len(overfull)
                patience -= 1
                if not patience or not (agenda := self._backjump(decisions, left + int(overfull[0]))):
                    return False
                continue

            on_floor = lowest == floor.repeat(sections.population[left:right])
            choices = np.add.reduceat(on_floor, start, dtype=np.int64)
            section, valley = self._choose_section(left, floor, slack, choices)
            buffer = self._choose_buffer(section, valley)
            if buffer is not None:
                decisions.append(_Decision(buffer, len(packing.trail), agenda, None))
                packing.place(buffer)
                first, end, _ = sections.rows[buffer]
                if right - left == 1 or not packing.crossing[first : end - 1].all():
                    agenda = self._split(agenda)
        return True

    def _split(self, agenda: _Agenda) -> _Agenda | None:
        """Replace the agenda's head by its independent spans, the likeliest to fail first."""
        spans = self.packing.independent_spans(agenda.left, agenda.right)
        if len(spans) > 1:
            spans.sort(key=lambda span: self.blame[span[0] : span[1]].max())
        rest = agenda.rest
        for left, right in spans:
            rest = _Agenda(left, right, rest)
        return rest

    def _choose_section(
        self, left: int, floor: Integers, slack: Integers, choices: Integers
    ) -> tuple[int, _Valley]:
        """The most constrained section that lies in a valley. The arrays start at the section `left`."""
        walled = np.concatenate(([UNREACHABLE], floor, [UNREACHABLE]))
        edges = (walled[1:] != walled[:-1]).nonzero()[0]
        if self.focus is _Focus.LOWEST_FLOOR:
            eligible = floor == floor.min()
        else:
            falls = walled[edges] > walled[edges + 1]
            eligible = (falls[:-1] > falls[1:]).repeat(edges[1:] - edges[:-1])
        # Leaving the floor bare is one more choice, wherever there is room for that.
        score = slack + 1 + choices / 100 if self.focus is _Focus.LEAST_SLACK else choices + (slack > 0)
        best = int(np.where(eligible, score / self.blame[left : left + len(floor)], np.inf).argmin())
        edge = edges.searchsorted(best, "right")
        start, stop = edges[edge - 1 : edge + 1].tolist()
        return left + best, _Valley(left + start, left + stop, floor[best], walled[start], walled[stop + 1])

    def _choose_buffer(self, section: int, valley: _Valley) -> int | None:
        """Pick a buffer for the section's floor, unless some that would hang in the air had to be lifted."""
        packing = self.packing
        alive = packing.sections.alive_in(section)
        candidates: list[int] = alive[packing.lowest[alive] == valley.floor].tolist()
        if unsupported := [buffer for buffer in candidates if packing.support[buffer] < valley.floor]:
            for buffer in unsupported:
                packing.lift(buffer)
            return None
        if not self.prefer_flush:
            return min(candidates, key=self.rank.__getitem__)

        def preference(buffer: int) -> tuple[int, int]:
            """Buffers that touch the valley's walls, or even end level with them, keep the skyline simple."""
            first, end, size = packing.sections.rows[buffer]
            flush = 0
            if first == valley.left:
                flush += 2 if valley.floor + size == valley.left_wall else 1
            if end == valley.right:
                flush += 2 if valley.floor + size == valley.right_wall else 1
            return -flush, self.rank[buffer]

        return min(candidates, key=preference)

    def _backjump(self, decisions: list[_Decision], overfull: int) -> _Agenda | None:
        """Turn the latest placement that pushed up a buffer of the overfull section into a lift.

        Returns the agenda to go on with, or None if no placement is to blame.
        """
        packing, sections = self.packing, self.packing.sections
        alive = sections.alive_in(overfull)
        culprits = np.zeros(len(packing.lowest), np.bool_)
        culprits[alive] = packing.lowest[alive] < UNREACHABLE
        while decisions:
            buffer, mark, agenda, earlier_culprits = decisions.pop()
            packing.rewind(mark)
            if earlier_culprits is not None:
                if culprits[buffer]:
                    culprits |= earlier_culprits
                continue
            rivals = sections.rivals(buffer)
            top = packing.lowest[buffer] + sections.rows[buffer][2]
            if culprits[buffer] or culprits[rivals[packing.lowest[rivals] < top]].any():
                decisions.append(_Decision(buffer, mark, agenda, culprits))
                # An identical buffer would fail in the same place.
                for other in [buffer, *rivals[packing.lowest[rivals] == packing.lowest[buffer]].tolist()]:
                    if sections.rows[other] == sections.rows[buffer]:
                        packing.lift(other)
                return agenda
        return None
