"""The packing problem in the form that the packers work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

# Above every real offset, with room left to add a size to it.
UNREACHABLE = 1 << 61


@dataclass(frozen=True)
class PackingProblem:
    """Buffers, sorted by `first`, that live from section `first` up to but excluding section `end`.

    A section is a moment at which the set of live buffers is maximal. No other moment constrains a packing.
    """

    first: Integers
    end: Integers
    size: Integers

    @staticmethod
    def from_steps(first: Integers, end: Integers, size: Integers) -> "PackingProblem":
        """Turn steps into sections. The buffers are sorted by `first`, and keep their order."""
        deaths = np.unique(end)
        # A section closes at the first death after each birth.
        closes = np.unique(deaths[np.searchsorted(deaths, first, "right")])
        return PackingProblem(
            np.searchsorted(closes, first, "right"), np.searchsorted(closes, end, "right"), size
        )

    def __len__(self) -> int:
        return len(self.size)

    @cached_property
    def sections(self) -> int:
        return int(self.end.max())

    @cached_property
    def load(self) -> Integers:
        """The total size alive in each section."""
        return self.total_per_section(self.size, self.end)

    @cached_property
    def born_before(self) -> list[int]:
        """For each section, and for the end, how many buffers start in an earlier one."""
        counts: list[int] = np.searchsorted(self.first, np.arange(self.sections + 1)).tolist()
        return counts

    def total_per_section(self, amounts: Integers, end: Integers) -> Integers:
        """Add each buffer's amount to the sections from its first up to its entry in `end`."""
        change = np.zeros(self.sections + 1, np.int64)
        np.add.at(change, self.first, amounts)
        np.subtract.at(change, end, amounts)
        return np.cumsum(change[:-1])

    def height(self, offsets: Integers) -> int:
        return int((offsets + self.size).max())

    def subset(self, chosen: NDArray[np.bool_]) -> "PackingProblem":
        return PackingProblem.from_steps(self.first[chosen], self.end[chosen], self.size[chosen])
