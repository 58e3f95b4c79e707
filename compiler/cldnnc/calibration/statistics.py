"""What the samples show of each channel of a tensor, in memory that does not grow with their number."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cldnnc.ir.dtypes import Array

# With fewer different ones, a channel's range says little, and its mean would give a sample away.
_FEWEST_ROWS = 16


@dataclass(frozen=True)
class Statistics:
    rows: int
    lows: Array  # [2, channel], for two halves of the samples. How those differ tells how far others may go.
    highs: Array
    sums: Array  # [3, channel]: of the values, of their squares, and the count of those that are not 0
    digests: Array  # of different rows, up to `_FEWEST_ROWS`

    @staticmethod
    @np.errstate(all="ignore")
    def of(values: Array, axis: int, half: int) -> Statistics:
        moved = np.moveaxis(values, axis, 0)
        table = np.asarray(moved, np.float32).reshape(len(moved), -1)
        lows, highs = np.zeros((2, 2, len(table)), np.float32)
        lows[half], highs[half] = table.min(1, initial=0), table.max(1, initial=0)
        sums = table.sum(1, np.float64), np.square(table, dtype=np.float64).sum(1), (table != 0).sum(1)
        factors = np.random.default_rng(0).integers(1 << 32, size=len(table), dtype=np.uint64)
        digests = np.einsum("c,cr->r", factors, table.view(np.uint32))
        return Statistics(table.shape[1], lows, highs, np.array(sums, np.float64), _some(digests))

    @np.errstate(all="ignore")
    def __add__(self, other: Statistics) -> Statistics:
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        digests = _some(np.concatenate([self.digests, other.digests]))
        return Statistics(self.rows + other.rows, lows, highs, self.sums + other.sums, digests)

    @property
    def has_enough_rows(self) -> bool:
        """Copies do not count, such as those that fill a batch."""
        return len(self.digests) == _FEWEST_ROWS

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.sums).all())

    @property
    def peak(self) -> float:
        return float(max(self.highs.max(), -self.lows.min()))

    @property
    def means(self) -> Array:
        return np.asarray(self.sums[0] / self.rows)

    @property
    def squares(self) -> Array:
        return np.asarray(self.sums[1] / self.rows)

    @property
    def variances(self) -> Array:
        return np.asarray(np.maximum(self.squares - self.means**2, 0))

    @property
    def densities(self) -> Array:
        return np.asarray(self.sums[2] / self.rows)

    def pooled(self) -> Statistics:
        """As if all channels were alike."""
        ones = np.ones(self.sums.shape[1], np.float32)
        lows, highs = self.lows.min(1, keepdims=True), self.highs.max(1, keepdims=True)
        return replace(
            self, lows=lows * ones, highs=highs * ones, sums=self.sums.mean(1, keepdims=True) * ones
        )


def _some(digests: Array) -> Array:
    return np.unique(digests)[:_FEWEST_ROWS].copy()
