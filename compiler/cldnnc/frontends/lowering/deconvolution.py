"""Transposed convolution, as ordinary convolutions.

Along an axis, taps that lie a period apart reach the same outputs: they are one phase. A phase is a
convolution with its share of the taps, and phases with equally many taps are the features of one
convolution. So no product is spent on a zero between inputs or taps, which would turn an infinity into NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering.views import Cells, strided_slice
from cldnnc.frontends.lowering.windows import Window, check_weights, convolution
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.index import Index, flatten, unflatten
from cldnnc.ir.sizes import Size


@dataclass(frozen=True)
class _Phases:
    """The phases of one axis that have equally many taps. Each is named by its first tap."""

    window: Window
    firsts: range

    @staticmethod
    def of(window: Window) -> list[_Phases]:
        period = _period(window)
        longer = window.size % period
        parts = range(longer), range(longer, min(period, window.size))
        return [_Phases(window, firsts) for firsts in parts if firsts]

    @property
    def taps(self) -> int:
        return len(range(self.firsts[0], self.window.size, _period(self.window)))

    @property
    def _before(self) -> int:
        assert isinstance(self.window.before, int)
        return self.window.before

    @property
    def _lead(self) -> int:
        """How many cells the outputs need ahead of the first input."""
        window = self.window
        return max(0, self.firsts[-1] * window.dilation // window.stride - self._before // window.stride)

    def tap(self, phase: Index, step: Index) -> Index:
        """The original tap at a step of the convolution, which runs through them backward."""
        return phase + self.firsts[0] + (self.taps - 1 - step) * _period(self.window)

    def sliding(self, extent: Size, size: Size) -> Window:
        """The convolution's window, for `extent` inputs and `size` outputs."""
        window = self.window
        dilation = window.dilation // math.gcd(window.stride, window.dilation) if self.taps > 1 else 1
        after = max(0, sz.highest((size - 1 + self._before) // window.stride + 1 - extent))
        return Window(self.taps, 1, dilation, (self.taps - 1) * dilation + self._lead, after)

    def place(self, output: Index) -> tuple[Expr, Index, Index]:
        """Whether one of these phases reaches `output`, which one, and at which cell of its convolution."""
        window, period = self.window, _period(self.window)
        shifted, common = output + self._before, window.stride // period
        first = shifted // common * pow(window.dilation // common, -1, period) % period
        phase, count = first - self.firsts[0], len(self.firsts)
        reaches = fn.inside([phase, shifted % common], [count, 1])
        cell = shifted // window.stride - first * window.dilation // window.stride + self._lead
        return reaches, phase.clamp(count), cell


def _period(window: Window) -> int:
    return window.stride // math.gcd(window.stride, window.dilation)


def deconvolution(
    builder: Builder,
    source: Tensor,
    weights: Tensor,
    windows: Sequence[Window],
    sizes: Sequence[Size],
    groups: int = 1,
) -> Tensor:
    """Input i and tap j add to output `i * stride + j * dilation - before`; the output's extents are `sizes`.

    Weights are `[o, i / groups, ...]`.
    """
    check_weights(builder, source, weights, groups)
    if min(sz.largest(sizes)) < 1:
        raise ShapeError(f"the padding leaves an output of size {list(sizes)}")
    for size in sizes:
        builder.sizing.require_at_most(1, size, "got an input of which its padding leaves nothing")
    sizes = [sz.maximum(size, 0) for size in sizes]
    if not sz.is_fixed(cropped := [window.before for window in windows]):
        # Which phase reaches an output must not vary, so the padding comes off afterwards.
        whole = [size + width for size, width in zip(sizes, cropped, strict=True)]
        full = deconvolution(builder, source, weights, [replace(w, before=0) for w in windows], whole, groups)
        return strided_slice(builder, full, list(map(Cells, (0, 0, *cropped), (*full.sizes[:2], *sizes))))

    def convolved(part: Sequence[_Phases]) -> Tensor:
        counts = [len(axis.firsts) for axis in part]
        phases = math.prod(counts)

        def weight(point: Point) -> Expr:
            taps = map(_Phases.tap, part, unflatten(point[0] % phases, counts), point[2:])
            return weights[(point[0] // phases, point[1], *taps)]

        shape = (weights.shape[0] * phases, weights.shape[1], *(axis.taps for axis in part))
        sliding = list(map(_Phases.sliding, part, source.sizes[2:], sizes))
        return convolution(builder, source, builder.compute(shape, weights.dtype, weight), sliding, groups)

    results = {part: convolved(part) for part in product(*map(_Phases.of, windows))}

    def element(point: Point) -> Expr:
        value: Expr = fn.constant(0, source.dtype)
        for part, result in results.items():
            tests, phase, cells = zip(*map(_Phases.place, part, point[2:]), strict=True)
            counts = [len(axis.firsts) for axis in part]
            feature = point[1] * math.prod(counts) + flatten(phase, counts)
            value = fn.where(fn.all_of(tests), result[(point[0], feature, *cells)], value)
        return value

    return builder.compute((source.sizes[0], weights.shape[0], *sizes), source.dtype, element)
