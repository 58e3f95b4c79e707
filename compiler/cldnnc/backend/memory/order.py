"""Picks, among the valid orders of a plan's steps, one with a low peak of live bytes.

A depth-first order replaces the given one wherever it is lower. Then the steps around the peak are searched
for a better order, and those around the next peak, until one cannot be lowered or a counted budget is spent.
"""

import heapq
from collections.abc import Collection, Sequence

from cldnnc.backend.memory.stretch import Stretch
from cldnnc.backend.memory.timeline import Step, Timeline

# How many steps on each side of a peak to rearrange. Short stretches are cheap, so they come first.
_REACHES = (4, 12, 40)
# A unit of work is about one step tried at one position.
_BASE_WORK = 100_000
_WORK_PER_STEP = 20


def low_peak_order(steps: Sequence[Step], sizes: Sequence[int], keep: Collection[int]) -> list[int]:
    """Return the indices of `steps` in the order to run them: as given, unless that has a higher peak.

    Only `after` constrains the order, and it may name only earlier steps. A buffer lives from its first write
    (from the start, if it is read before that) to its last use (to the end, if it is in `keep`).
    """
    for index, step in enumerate(steps):
        if not all(0 <= earlier < index for earlier in step.after):
            raise ValueError(f"step {index} must come after {step.after}, which are not all earlier steps")
    if not steps:
        return []
    given = Timeline(steps, sizes, keep, range(len(steps)))
    depth_first = Timeline(steps, sizes, keep, _depth_first(steps, sizes))
    timeline = Timeline(steps, sizes, keep, _lower_of(given, depth_first))
    _lower_peaks(timeline, _BASE_WORK + _WORK_PER_STEP * len(steps))
    return timeline.order if max(timeline.usage) < max(given.usage) else given.order


def _depth_first(steps: Sequence[Step], sizes: Sequence[int]) -> list[int]:
    """Run each step only once it is needed, and finish one branch before starting the next."""
    branches = _hungriest_first(steps, sizes)
    needed = {earlier for step in steps for earlier in step.after}
    stack = [(index, False) for index in reversed(range(len(steps))) if index not in needed]
    order, visited = [], set()
    while stack:
        index, is_ready = stack.pop()
        if is_ready:
            order.append(index)
        elif index not in visited:
            visited.add(index)
            stack.append((index, True))
            stack.extend((earlier, False) for earlier in reversed(branches[index]))
    return order


def _hungriest_first(steps: Sequence[Step], sizes: Sequence[int]) -> list[list[int]]:
    """Sort each step's branches by how far their peak exceeds their result, after Sethi and Ullman."""
    results = [sum(sizes[buffer] for buffer in step.writes) for step in steps]
    excess: list[int] = []
    branches = []
    for index, step in enumerate(steps):
        branches.append(sorted(set(step.after), key=lambda earlier: (-excess[earlier], earlier)))
        held = peak = 0
        for earlier in branches[-1]:
            held += results[earlier]
            peak = max(peak, held + excess[earlier])
        excess.append(max(peak - results[index], held))
    return branches


def _lower_of(given: Timeline, other: Timeline) -> list[int]:
    """Between each two positions at which both orders have run the same steps, follow the lower one."""
    order: list[int] = []
    latest = 0
    for position, step in enumerate(other.order):
        latest = max(latest, step)
        if latest == position:
            stretch = slice(len(order), position + 1)
            lower = other if max(other.usage[stretch]) < max(given.usage[stretch]) else given
            order += lower.order[stretch]
    return order


def _lower_peaks(timeline: Timeline, work_left: int) -> None:
    highest_first = [(-usage, position) for position, usage in enumerate(timeline.usage)]
    heapq.heapify(highest_first)
    while work_left > 0:
        negated_usage, position = highest_first[0]
        if timeline.usage[position] != -negated_usage:
            heapq.heappop(highest_first)  # outdated by a rearrangement
            continue
        for reach in _REACHES:
            start, stop = max(position - reach, 0), min(position + reach + 1, len(timeline.order))
            stretch = Stretch(timeline, start, stop)
            improved = stretch.improve()
            work_left -= stretch.work
            if improved:
                break
        else:
            return
        for changed in range(start, stop):
            heapq.heappush(highest_first, (-timeline.usage[changed], changed))
