"""A plan's launches in one list with the jumps that its loops and branches come to."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from .format import Place, Plan


class Jump(NamedTuple):
    """Forward unless the i32 `flag` is positive, or back if it is. `target` is a position in the list."""

    target: int
    flag: Place


def with_jumps(plan: Plan, skipped: Collection[int] = ()) -> list[int | Jump]:
    """A loop of which any launch is `skipped` makes one pass at most."""
    steps: list[int | Jump] = []
    waiting, entered = list(reversed(plan.regions)), []
    for number in range(len(plan.launches)):
        while waiting and waiting[-1].first_launch == number:
            entered.append((waiting.pop(), len(steps)))
            steps.append(number)  # for now
        if number not in skipped:
            steps.append(number)
        while entered and entered[-1][0].end_launch == number + 1:
            region, start = entered.pop()
            if region.kind == "loop" and not any(region.first_launch <= x <= number for x in skipped):
                steps.append(Jump(start + 1, region.flag))
            steps[start] = Jump(len(steps), region.flag)
    return steps


def followed(
    steps: Sequence[int | Jump], flag_at: Callable[[Place, bool], int], most_repeats: int | None
) -> Iterator[int]:
    """The launches of a run. `flag_at` is told whether a pass has ended, and asked only when in doubt."""
    certain, taken = Counter[int](), Counter[int]()  # by the position after a jump back
    position = 0
    while position < len(steps):
        step, position = steps[position], position + 1
        if not isinstance(step, Jump):
            yield step
        elif step.target >= position:
            certain[step.target] = 0  # a loop's jump back is the step before that
            position = position if flag_at(step.flag, False) > 0 else step.target
        elif taken[position] != most_repeats:
            if certain[position] <= 0:
                certain[position] = flag_at(step.flag, True)
            if certain[position] > 0:
                certain[position] -= 1
                taken[position] += 1
                position = step.target
