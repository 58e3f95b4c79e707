"""Chooses the scales of a source, by an estimate of the noise in the sums of the layers that read it.

Each channel has a scale of its own, which costs nothing, since the weights take it in. A finer scale makes
that channel's weights smaller, and so coarser, and the search weighs the one against the other.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cldnnc.calibration.layers import Layer
from cldnnc.calibration.scheme import LEVELS_PER_OCTAVE, SPANS, Quantizer
from cldnnc.calibration.statistics import Statistics
from cldnnc.calibration.weights import LARGEST, column_scales, fits_span, scaled
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType

_MEAN_GAP = 1.39  # between two peaks, in lengths of their tail
_CLIPPING_COST = 12 * 128**2  # over that of rounding
_QUIET, _WAKING = 8, 1 / 3
_STEP_BITS = 8
_ZEROS = (2, 4, 8, 12, 16, 24, 32, 48, 64, 96)  # and as far from the other end
_SYMMETRY_COST = 1.25  # more noise, which is worth a zero point of 0
_BALANCES = (0.25, 0.5, 1, 2)
# A span may leave a layer this share of the noise that one scale from the least and greatest value would.
_SPAN_NOISE = 0.7
_LEAST_SPAN_WORK = 1 << 22
_SAMPLED_COLUMNS = 128


class _Noise:
    """Of one layer, as variances that are summed over its columns."""

    def __init__(self, layer: Layer, seen: Statistics) -> None:
        self.layer, self._seen, weights = layer, seen, layer.weights
        self._taps = int(weights.shape[-1])
        self._peaks = np.abs(weights[:, :: self._stride]).max(-1)
        self.gains = np.einsum("gfct,gfct->gc", weights, weights, dtype=np.float64).reshape(-1)

    @property
    def _stride(self) -> int:
        return max(1, len(self.layer.matrix.values) // (self.layer.groups * _SAMPLED_COLUMNS))

    def of_source(self, scales: Array) -> float:
        return float(self.gains @ np.minimum(scales**2 / 12 * self._seen.densities, self._seen.squares))

    def of_weights(self, scales: Array, spreads: Array, span: int = 0) -> float:
        """`spreads` are the mean squares of what meets their errors."""
        layer, groups = self.layer, self.layer.groups
        if span:
            weights = scaled(layer, scales.astype(np.float32))[:, :: self._stride]
            steps = column_scales(weights.reshape(-1, *weights.shape[2:]), span).reshape(groups, -1)
        else:
            steps = (self._peaks * scales.reshape(groups, 1, -1)).max(-1) / LARGEST
        errors = np.square(steps, dtype=np.float64).mean(1) / 12 * len(layer.matrix.values) / groups
        return float(errors @ (spreads / scales**2).reshape(groups, -1).sum(1)) * self._taps

    @cached_property
    def plain(self) -> float:
        """With one scale for the source, and no correction."""
        seen = self._seen
        scales = np.full(self.layer.channels, (float(seen.highs.max()) - float(seen.lows.min())) / 255)
        return max(self.of_source(scales) + self.of_weights(scales, seen.squares), 1e-300)

    def share(self, scales: Array, span: int = 0) -> float:
        return (self.of_source(scales) + self.of_weights(scales, self._seen.variances, span)) / self.plain


def choose_scales(family: Sequence[Layer], seen: Statistics) -> tuple[Quantizer, dict[str, int]]:
    """With the span of each layer, by its key."""
    has_rows = seen.has_enough_rows
    seen = seen if has_rows else seen.pooled()
    noises = [_Noise(layer, seen) for layer in {layer.key: layer for layer in family}.values()]
    gains = np.sum([noise.gains / noise.plain for noise in noises], 0)
    dtype, zero, least = _grid(seen, gains, any(map(_is_padded, family)))
    unit = int(dtype.highest) - zero if seen.highs.max() else zero - int(dtype.lowest)
    step = _rounded_up(float(least.max()) * unit) / unit

    def noise_of(quantizer: Quantizer) -> float:
        return sum(noise.share(quantizer.scales.astype(np.float64)) for noise in noises)

    options = [least, np.full_like(least, step), *(_balanced(least, seen, gains) if has_rows else ())]
    best = min((_on_grid(dtype, zero, step, scales) for scales in options), key=noise_of)
    scales = best.scales.astype(np.float64)
    if has_rows:
        means = (np.rint(seen.means / scales) + zero).clip(dtype.lowest, dtype.highest)
        best = replace(best, means=means.astype(dtype.numpy))

    def span_of(noise: _Noise) -> int:
        return next(x for x in useful_spans(noise.layer) if not x or noise.share(scales, x) <= _SPAN_NOISE)

    return best, {noise.layer.key: span_of(noise) for noise in noises}


def useful_spans(layer: Layer) -> list[int]:
    """The fastest first."""
    is_worth = layer.work >= _LEAST_SPAN_WORK and layer.matrix.values.shape[1] > 1
    return [span for span in SPANS if not span or (is_worth and fits_span(layer, span))]


def branch_scales(seen: Statistics) -> Quantizer:
    """For a tensor that is only added to another."""
    below, above = _ranges(seen if seen.has_enough_rows else seen.pooled())
    scales = np.maximum(below, above) / LARGEST
    return _on_grid(DType.i8, 0, _rounded_up(float(scales.max())), scales)


def _on_grid(dtype: DType, zero: int, step: float, scales: Array) -> Quantizer:
    levels = np.ceil(np.log2(scales / step) * LEVELS_PER_OCTAVE - 1e-3).clip(-128, 127)
    return Quantizer(dtype, zero, step, levels.astype(np.int8), np.full(len(scales), zero, dtype.numpy))


def _is_padded(layer: Layer) -> bool:
    return isinstance(layer.node.op, ops.Conv) and any(layer.node.op.pads)


def _ranges(seen: Statistics) -> tuple[Array, Array]:
    """How far below and above 0 each channel may go, where clipping and a coarser scale cost the same.

    Peaks are taken to have an exponential tail, whose length shows in how two halves of the samples differ.
    """
    peaks = np.maximum(seen.highs, -seen.lows).astype(np.float64)
    larger, smaller = peaks.max(0), peaks.min(0)
    is_known = smaller > 0
    ends = -seen.lows.min(0).astype(np.float64), seen.highs.max(0).astype(np.float64)
    if not is_known.any():
        return np.full(len(larger), ends[0].max()), np.full(len(larger), ends[1].max())
    ratios = np.divide(larger, smaller, out=np.ones(len(larger)), where=is_known)
    tail = float(np.log(ratios[is_known]).mean()) / _MEAN_GAP

    def headroom(values: Array) -> Array:
        """Beyond the greatest of so many."""
        return np.asarray(tail * np.log(np.maximum(_CLIPPING_COST * tail / np.maximum(values, 1), 1)))

    own, whole = np.maximum(1 + headroom(seen.sums[2]), ratios), 1 + headroom(seen.sums[2].sum()) / 2
    # Inputs of a kind that the samples lack may wake a quiet channel.
    own *= np.minimum(larger.max() / np.where(is_known, larger, 1), _QUIET) ** _WAKING
    below, above = (np.minimum(np.where(is_known, x * own, np.inf), x.max() * whole) for x in ends)
    return below, above


def _grid(seen: Statistics, gains: Array, is_padded: bool) -> tuple[DType, int, Array]:
    """The type, the zero point, and the least scale that covers each channel."""
    below, above = _ranges(seen)
    if not below.any():
        return DType.u8, 0, above / 255

    def scales(zero: int) -> Array:
        return np.asarray(np.maximum(below / zero, above / (255 - zero)))

    def noise(zero: int) -> float:
        return float(gains @ (scales(zero) ** 2 * seen.densities))

    zero = min((*_ZEROS, *(255 - each for each in _ZEROS)), key=noise)
    # A GPU copies zeros around an image, and would have to make up for any other zero point.
    if noise(128) <= noise(zero) * _SYMMETRY_COST ** (1 + is_padded):
        return DType.i8, 0, scales(128)
    return DType.u8, zero, scales(zero)


def _balanced(least: Array, seen: Statistics, gains: Array) -> list[Array]:
    """The weights' noise is least for scales that go with the root of a channel's spread over its gain."""
    is_live = (seen.variances > 0) & (gains > 0)
    if not is_live.any():
        return []
    ideal = np.divide(seen.variances, gains, out=np.zeros(len(least)), where=is_live) ** 0.25
    ideal *= np.median(least[is_live] / ideal[is_live])
    return [np.maximum(least, ideal * balance) for balance in _BALANCES]


def _rounded_up(value: float) -> float:
    """To a few bits, with which ends such as 1, 6 and 255 stay as they are."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.ceil(math.ldexp(mantissa, _STEP_BITS) - 1e-3), exponent - _STEP_BITS)
