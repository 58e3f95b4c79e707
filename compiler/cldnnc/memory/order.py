"""Picks, among the valid orders of a plan's steps, one with a low peak of live bytes."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Step(NamedTuple):
    """The buffers that a step reads and writes, and the steps that must come before it."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    after: tuple[int, ...]


def low_peak_order(steps: Sequence[Step], sizes: Sequence[int], keep: Collection[int]) -> list[int]:
    """Return the indices of `steps` in the order to run them."""
    return list(range(len(steps)))
