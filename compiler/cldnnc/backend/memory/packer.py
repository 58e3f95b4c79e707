"""Gives buffers with known lifetimes their offsets in one arena.

Greedy passes come first and usually meet the lower bound. Where they do not, a search goes on for a counted
amount of work, so the result depends neither on the clock nor on the order of the buffers.
"""

import heapq
import operator
import reprlib
from collections.abc import Iterable
from typing import NamedTuple, SupportsIndex

import numpy as np

from cldnnc.backend.memory.problem import UNREACHABLE, Integers, PackingProblem
from cldnnc.backend.memory.search import Budget, Search, node_cost
from cldnnc.backend.memory.skyline import pack_skyline, rankings
from cldnnc.common.arithmetic import ceil_div

Buffers = Iterable[Iterable[SupportsIndex]]


class Effort(NamedTuple):
    """How much work to spend at most (see `Budget`), and what fraction above the bound is good enough."""

    work: int
    tolerance: float


_QUICK = Effort(work=600_000, tolerance=0.005)
_THOROUGH = Effort(work=10_000_000, tolerance=0.0)

_WORK_PER_PAIR_OF_BUFFERS = 1000
_FULL_EFFORT_BUFFERS = 2000
_WORK_FOR_LARGE_PROBLEMS = 2_400_000


class _Buffer(NamedTuple):
    first: int
    end: int
    size: int


def plan_offsets(buffers: Buffers, alignment: int = 1) -> list[int]:
    """Returns an offset for each buffer, such that no two live buffers overlap and the arena is small.

    A buffer is `(first_step, end_step, size)`, and `end_step` is exclusive. Offsets are multiples of
    `alignment`. A buffer with no size or no lifetime gets offset 0. The call returns as soon as the arena is
    no larger than the most bytes alive at one step; a hard problem can take some ten seconds.

    Raises `ValueError` for malformed input, and for sizes that add up to 2**60 or more.
    """
    return pack(buffers, alignment, _THOROUGH)


def pack(buffers: Buffers, alignment: int = 1, effort: Effort = _QUICK) -> list[int]:
    """`plan_offsets` with a chosen effort. The default suits the compiler: under a second for most plans."""
    rows, alignment = _validate(buffers, alignment)
    offsets = [0] * len(rows)
    order = sorted((index for index, row in enumerate(rows) if _takes_room(row)), key=rows.__getitem__)
    if order:
        problem, unit = _to_problem([rows[index] for index in order], alignment)
        for index, offset in zip(order, _solve(problem, effort).tolist(), strict=True):
            offsets[index] = offset * unit
    return offsets


def lower_bound(buffers: Buffers, alignment: int = 1) -> int:
    """The most bytes alive at one step, with the padding that all but the topmost buffer must have."""
    rows, alignment = _validate(buffers, alignment)
    endings: list[tuple[int, int]] = []
    paddings: list[tuple[int, int]] = []
    alive = bound = 0
    for first, end, size in sorted(filter(_takes_room, rows)):
        padding = -size % alignment
        alive += size + padding
        heapq.heappush(endings, (end, size + padding))
        heapq.heappush(paddings, (-padding, end))
        while endings[0][0] <= first:
            alive -= heapq.heappop(endings)[1]
        while paddings[0][1] <= first:
            heapq.heappop(paddings)
        largest_padding = -paddings[0][0]
        bound = max(bound, alive - largest_padding)
    return bound


def _takes_room(buffer: _Buffer) -> bool:
    return buffer.size > 0 and buffer.first < buffer.end


def _validate(buffers: Buffers, alignment: int) -> tuple[list[_Buffer], int]:
    if not isinstance(alignment, int | np.integer) or alignment < 1:
        raise ValueError(f"alignment must be a positive integer, not {reprlib.repr(alignment)}")
    if not isinstance(buffers, Iterable):
        raise ValueError(
            f"buffers must be a list of (first_step, end_step, size), not {reprlib.repr(buffers)}"
        )
    rows = []
    for index, entry in enumerate(buffers):
        try:
            row = _Buffer(*map(operator.index, entry))
        except TypeError:
            expected = "three integers (first_step, end_step, size)"
            raise ValueError(f"buffer {index} must be {expected}, not {reprlib.repr(entry)}") from None
        if row.size < 0:
            raise ValueError(f"buffer {index} has the negative size {row.size}")
        if row.end < row.first:
            raise ValueError(f"buffer {index} ends at step {row.end}, before its first step {row.first}")
        rows.append(row)
    return rows, int(alignment)


def _to_problem(rows: list[_Buffer], alignment: int) -> tuple[PackingProblem, int]:
    """Return the problem with sizes in the largest unit that divides them all, and that unit in bytes."""
    blocks = [ceil_div(row.size, alignment) for row in rows]
    if sum(blocks) >= UNREACHABLE // 2:
        raise ValueError("the sizes add up to 2**60 or more, which is above the limit")
    divisor = int(np.gcd.reduce(blocks))
    # Only the order of the steps matters, and they may not fit a machine word.
    steps = sorted({row.first for row in rows} | {row.end for row in rows})
    position = {step: index for index, step in enumerate(steps)}
    first = np.array([position[row.first] for row in rows], np.int64)
    end = np.array([position[row.end] for row in rows], np.int64)
    return PackingProblem.from_steps(first, end, np.array(blocks, np.int64) // divisor), divisor * alignment


def _solve(problem: PackingProblem, effort: Effort) -> Integers:
    offsets = np.zeros(len(problem), np.int64)
    # Buffers that live throughout lose nothing by lying at the bottom, and may hide gaps between the others.
    lasting = (problem.first == 0) & (problem.end == problem.sections)
    offsets[lasting] = np.cumsum(problem.size[lasting]) - problem.size[lasting]
    if not lasting.all():
        base = int(problem.size[lasting].sum())
        bound = int(problem.load.max())
        goal = bound + int(bound * effort.tolerance) - base
        offsets[~lasting] = base + _lowest(problem.subset(~lasting), goal, _budget(len(problem), effort))
    return offsets


def _budget(buffers: int, effort: Effort) -> Budget:
    """Spend less on a small problem, which is soon exhausted, and on a large one, which is out of reach."""
    if_small = _WORK_PER_PAIR_OF_BUFFERS * buffers**2
    if_large = max(effort.work * _FULL_EFFORT_BUFFERS // buffers, _WORK_FOR_LARGE_PROBLEMS)
    return Budget(min(effort.work, if_small, if_large))


def _lowest(problem: PackingProblem, goal: int, budget: Budget) -> Integers:
    """The first packing that is no higher than `goal`, or else the lowest one that the budget finds."""
    greedy = []
    for rank in rankings(problem):
        greedy.append(pack_skyline(problem, rank))
        if problem.height(greedy[-1]) <= goal:
            return greedy[-1]
    best = min(greedy, key=problem.height)
    entries = int((problem.end - problem.first).sum())
    if len(problem) * node_cost(entries, problem.sections) > 2 * budget.left:
        return best  # Not even one dive would reach the end.
    search = Search(problem, budget)
    # The goal may be out of reach, so every other dive settles for this share of the way there.
    share, settles = 0.5, False
    while (height := problem.height(best)) > goal and budget.left > 0:
        capacity = max(goal, height - 1 - int((height - goal) * share)) if settles else goal
        if (found := search.dive(capacity)) is not None:
            best = found
        elif settles:
            share = share * 0.8 if share > 0.05 else 0.5
        settles = not settles
    return best
