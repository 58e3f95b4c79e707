"""Gives buffers with known lifetimes their offsets in one arena."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate


def plan_offsets(buffers: Iterable[Sequence[int]], alignment: int = 1) -> list[int]:
    """Return an offset for each `(first_step, end_step, size)`; `end_step` is exclusive."""
    return pack(buffers, alignment)


def pack(buffers: Iterable[Sequence[int]], alignment: int = 1) -> list[int]:
    """The compiler's entry: like `plan_offsets`, with a small budget."""
    rows = _rounded(buffers, alignment)
    offsets = [0] * len(rows)
    placed: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: -rows[index][2]):
        first, end, size = rows[index]
        if first >= end or not size:
            continue
        rivals = [other for other in placed if rows[other][0] < end and first < rows[other][1]]
        for other in sorted(rivals, key=offsets.__getitem__):
            if offsets[other] - offsets[index] >= size:
                break
            offsets[index] = max(offsets[index], offsets[other] + rows[other][2])
        placed.append(index)
    return offsets


def lower_bound(buffers: Iterable[Sequence[int]], alignment: int = 1) -> int:
    """The most bytes alive at one step."""
    change: Counter[int] = Counter()
    for first, end, size in _rounded(buffers, alignment):
        change[first] += size
        change[end] -= size
    return max(accumulate(change[step] for step in sorted(change)), default=0)


def _rounded(buffers: Iterable[Sequence[int]], alignment: int) -> list[tuple[int, int, int]]:
    rows = [tuple(map(operator.index, row)) for row in buffers]
    return [(first, end, -(-size // alignment) * alignment) for first, end, size in rows]
