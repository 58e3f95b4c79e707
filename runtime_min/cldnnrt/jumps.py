"""A plan's launches in one list with the jumps that its loops and branches come to."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from .format import Place, Plan


class Jump(NamedTuple):
    """Forward unless the i32 `flag` is positive, or back if it is. `target` is a position in the list."""

    target: int
    flag: Place
    passes: int = 0  # see `Region`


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
                steps.append(Jump(start + 1, region.flag, region.passes))
            steps[start] = Jump(len(steps), region.flag, region.passes)
    return steps


def followed(
    plan: Plan,
    skipped: Collection[int],
    flag_at: Callable[[Place, int | None], int],
    most_repeats: int | None,
) -> Iterator[tuple[int, int]]:
    """The launches of a run, each with the further passes that it is to make.

    `flag_at` is asked only when in doubt. After a pass it is told how many one launch can make.
    """
    steps, position = with_jumps(plan, skipped), 0
    certain, taken = Counter[int](), Counter[int]()  # by the position after a jump back
    bodies = {
        at + 2: plan.launches[step].most_repeats
        for at, (step, back) in enumerate(pairwise(steps))
        if isinstance(step, int) and isinstance(back, Jump) and back.target == at
    }
    while position < len(steps):
        step, position = steps[position], position + 1
        if not isinstance(step, Jump):
            loop = position + 1
            repeats = min(bodies.get(loop, 0), certain[loop])
            repeats = repeats if most_repeats is None else min(repeats, most_repeats - taken[loop])
            certain[loop] -= repeats
            taken[loop] += repeats
            yield step, repeats
        elif step.target >= position:
            certain[step.target] = max(step.passes - 1, 0)  # a loop's jump back is the step before that
            position = position if step.passes or flag_at(step.flag, None) > 0 else step.target
        elif taken[position] != most_repeats:
            if not (certain[position] or step.passes):
                certain[position] = max(flag_at(step.flag, 1 + bodies.get(position, 0)), 0)
            if certain[position]:
                certain[position] -= 1
                taken[position] += 1
                position = step.target
