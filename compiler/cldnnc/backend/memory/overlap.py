"""Checks a finished plan. It shares no code with the packer, so that one fault cannot fool both."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from cldnnc.errors import CompileError


def check_no_overlap(buffers: Iterable[Sequence[int]], offsets: Sequence[int]) -> None:
    """Raise `CompileError` if two `(first_step, end_step, size)` buffers share a byte while both live."""
    rows = [(int(first), int(end), int(size)) for first, end, size in buffers]
    if len(rows) != len(offsets):
        raise CompileError(f"faulty memory plan: {len(rows)} buffers have {len(offsets)} offsets")
    events = []
    for index, (first, end, size) in enumerate(rows):
        if offsets[index] < 0:
            raise CompileError(f"faulty memory plan: buffer {index} has the negative offset {offsets[index]}")
        if size > 0 and first < end:
            # False sorts first: a buffer that ends at a step makes room for one that starts there.
            events += [(first, True, index), (end, False, index)]

    # Live ranges are disjoint and sorted by address, so a new one can only hit its two neighbours.
    live: list[tuple[int, int, int]] = []
    for step, is_birth, index in sorted(events):
        start = int(offsets[index])
        stop = start + rows[index][2]
        position = bisect_left(live, (start, stop, index))
        if not is_birth:
            del live[position]
            continue
        for other_start, other_stop, other in live[max(position - 1, 0) : position + 1]:
            if other_start < stop and start < other_stop:
                raise CompileError(
                    f"faulty memory plan: buffers {min(index, other)} and {max(index, other)} are both alive "
                    f"at step {step} and share bytes {max(start, other_start)} to {min(stop, other_stop) - 1}"
                )
        live.insert(position, (start, stop, index))
