"""The weights of an integer product, in quads: the four signed bytes that a dot instruction gives a lane.

Without such an instruction, x86 multiplies unsigned by signed bytes into 16-bit sums that saturate. Those are
exact if the positive weights in each come to at most 128, and the negative ones too. What exceeds that is
split off into extra quads. Where there would be too many, both operands are widened to 16 bits instead.

After a ReLU, few of the source's bytes exceed 128. A kernel may split those in the same way as it runs, and
the weights then have nearly twice the budget.
"""

import math
from dataclasses import dataclass

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir.dtypes import Array

QUAD = 4
LARGEST, LARGEST_CLIPPED = 255, 128  # of the source's bytes
# The time for a quad, by how many share a 16-bit sum. With 0 they are widened.
_SPAN_COSTS = {0: 1.33, 1: 1.0, 2: 0.85, 4: 0.77}
_EXTRA_COST = 1.3
_CLIPPING_COST = 0.12
_SAMPLED_RUNS = 16


@dataclass(frozen=True)
class SplitWeights:
    """A run is the quads of one chunk and panel."""

    span: int
    largest: int  # byte of the source that `quads` may meet
    quads: Array  # [run, quad, column, 4]
    extras: Array  # [extra, column, 4]
    places: Array  # of each extra, the quad of its run that it adds to
    starts: Array  # each run's first extra, and the end of the last


def offsets_of(values: Array) -> Array:
    """What to take from each column of `[group, column, term]` to make it signed bytes."""
    return np.asarray(np.maximum(values.max(-1) - 127, 0) + np.minimum(values.min(-1) + 128, 0))


def split(quads: Array, *, has_dot: bool, is_rectified: bool, may_change: bool = True) -> SplitWeights:
    """In the way that is likely to be fastest. With a dot instruction, splitting would only cost time."""
    sample = quads[:: ceil_div(len(quads), _SAMPLED_RUNS)]
    allows_extras = may_change and not has_dot

    def cost(way: tuple[int, int]) -> float:
        share = float(len(_split(sample, *way).places) / (len(sample) * quads.shape[1]))
        if share and not allows_extras:
            return math.inf
        return _SPAN_COSTS[way[0]] + _EXTRA_COST * share + _CLIPPING_COST * (way[1] < LARGEST)

    spans = [span for span in ([1] if has_dot else _SPAN_COSTS) if span and quads.shape[1] % span == 0]
    ways = [(span, LARGEST) for span in (0, *spans)]
    ways += [(span, LARGEST_CLIPPED) for span in spans if is_rectified and not has_dot]
    options = (_split(quads, *way) for way in sorted(ways, key=cost))
    return next(weights for weights in options if allows_extras or not len(weights.places))


def _split(quads: Array, span: int, largest: int) -> SplitWeights:
    kept = _within_budget(quads, span, largest) if span else quads
    runs, places = np.nonzero((quads != kept).reshape(*quads.shape[:2], -1).any(-1))
    rest = quads[runs, places] - kept[runs, places]
    # An extra has a 16-bit sum to itself, which may still be too little.
    first = _within_budget(rest[:, None], 1, LARGEST)[:, 0]
    (again,) = np.nonzero((rest != first).any((1, 2)))
    extras = np.concatenate([first, (rest - first)[again]])
    runs, places = np.concatenate([runs, runs[again]]), np.concatenate([places, places[again]])
    order = np.argsort(runs, kind="stable")
    starts = np.searchsorted(runs[order], np.arange(len(quads) + 1))
    return SplitWeights(
        span, largest, kept, extras[order], places[order].astype(np.int32), starts.astype(np.int32)
    )


def _within_budget(quads: Array, span: int, largest: int) -> Array:
    """Each weight, cut down to what the earlier ones of its 16-bit sum have left."""
    pairs = quads.reshape(len(quads) * quads.shape[1] // span, span, 2 * quads.shape[2], 2)
    kept = np.empty(pairs.shape, np.int8)
    high = np.full(pairs[:, 0, :, 0].shape, ((1 << 15) - 1) // largest, np.int16)
    low = -high
    for quad, side in np.ndindex(span, 2):
        kept[:, quad, :, side] = part = np.clip(pairs[:, quad, :, side], low, high)
        high -= np.maximum(part, 0)
        low -= np.minimum(part, 0)
    return kept.reshape(quads.shape)
