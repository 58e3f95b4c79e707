"""Discrete Fourier transforms of any length, in n log n steps.

Short ones are a matrix product, and lengths with small factors take a pass of Stockham's for each factor.
Bluestein's convolution does the others, and those that are known only at run time.

The passes work on `[2, length, *batch]`: the real parts, then the imaginary ones, with the batch innermost so
that it fills the vectors whatever a pass's stride.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import linear, views
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, ShapeError, Subscript, Tensor
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Size

_RADICES = (4, 2, 3, 5, 7, 11, 13)
_LONGEST_PRODUCT = 64


def dft(builder: Builder, x: Tensor, axis: int, length: Size, inverse: bool, one_sided: bool) -> Tensor:
    """Along `axis`, cut or padded with zeros to `length`. The last axis holds real and imaginary parts.

    A one-sided transform gives half of a real signal's spectrum, and its inverse gives the signal.
    """
    if sz.highest(length) > limits.MAX_DFT_LENGTH:
        raise ShapeError(f"a transform of length {length} is over the limit of {limits.MAX_DFT_LENGTH:,}")
    builder.sizing.require_at_most(1, length, "got a transform of a length under 1")
    length, dtype = sz.maximum(length, 1), x.dtype.widened
    to_real = inverse and one_sided
    bins = length // 2 + 1 if one_sided and not inverse else length
    # Batch axes by rising size.
    others = sorted((at for at in range(x.rank - 1) if at != axis), key=lambda at: x.shape[at])
    order = [x.rank - 1, axis, *others]
    signal = views.permute(builder, x, order)
    signal = _whole_spectrum(builder, signal, length) if to_real else _resized(builder, signal, length)
    sign = 1 if inverse else -1
    if isinstance(length, int) and length <= _LONGEST_PRODUCT:
        result = _product(builder, views.convert(builder, signal, dtype), sign, sz.highest(bins))
    elif isinstance(length, int) and _radices(length):
        result = _stockham(builder, signal, sign, bins)
    else:
        result = _bluestein(builder, signal, length, sign, bins)
    if x.shape[-1] == 1 and not inverse and not (isinstance(length, int) and length.bit_count() == 1):
        result = _off_the_real_axis(builder, result)

    def element(point: Point) -> Expr:
        value = result[tuple(point[at] for at in order)]
        return value / fn.cast(length, dtype) if inverse else value

    sizes = (*x.sizes[:axis], bins, *x.sizes[axis + 1 : -1], 1 if to_real else 2)
    return builder.compute(sizes, x.dtype, element)


def _like(builder: Builder, x: Tensor, parts: int, length: Size, element: Callable[[Point], Expr]) -> Tensor:
    return builder.compute((parts, length, *x.sizes[2:]), x.dtype.widened, element)


def _resized(builder: Builder, x: Tensor, length: Size) -> Tensor:
    return _like(
        builder, x, x.shape[0], length, lambda at: fn.where(fn.inside(at[1:2], x.sizes[1:2]), x[at], 0)
    )


def _whole_spectrum(builder: Builder, half: Tensor, length: Size) -> Tensor:
    """The upper bins are the conjugates of the lower ones."""

    def element(point: Point) -> Expr:
        part, own = point[0], fn.position(point[1])
        source = fn.minimum(own, length - own)
        value = half[(part, source, *point[2:])]
        is_negated = (source < own) & fn.equal(part, 1)
        return fn.where(source < half.sizes[1], fn.where(is_negated, -value, value), 0)

    return _like(builder, half, 2, length, element)


def _off_the_real_axis(builder: Builder, spectrum: Tensor) -> Tensor:
    """Imaginary parts of 0 become positive, by far less than rounding could make them.

    Exporters spell a phase as `atan(y / x)`, which is NaN at 0 and gives -pi for `y = 0 > x` where atan2
    gives pi. Models get by because ONNX Runtime leaves noise there, unless the length is a power of two.
    """
    trace = 4.0 ** (1 - spectrum.dtype.digits)

    def element(point: Point) -> Expr:
        size = abs(spectrum[(0, *point[1:])]) + abs(spectrum[(0, 0, *point[2:])])
        return fn.where(fn.equal(point[0], 1) & fn.equal(spectrum[point], 0), size * trace, spectrum[point])

    return builder.compute(spectrum.sizes, spectrum.dtype, element)


def _roots(length: int, sign: int) -> Array:
    """`exp(sign 2 pi i k / length)` as `_times` takes it. Those on an axis are exact."""
    turns = np.arange(length)
    roots = np.exp(sign * 2j * np.pi * turns / length)
    roots = np.where(4 * turns % length == 0, np.round(roots), roots)
    return np.asarray(np.stack([-roots.imag, roots.real, roots.imag]) + 0.0)


def _times(x: Tensor, place: Sequence[Subscript], factors: Tensor, which: Index, part: Index) -> Expr:
    """One part of a complex product. The rows of `factors` are -imaginary, real and imaginary."""
    product = x[(0, *place)] * factors[part + 1, which]
    return product + x[(1, *place)] * factors[part, which] if x.shape[0] == 2 else product


def _product(builder: Builder, x: Tensor, sign: int, bins: int) -> Tensor:
    (parts, length), batch = x.shape[:2], x.sizes[2:]
    roots = _roots(length, sign)[:, np.outer(np.arange(length), np.arange(bins)) % length]
    matrix = np.stack([roots[1:], roots[:2]][:parts]).transpose(0, 2, 1, 3).reshape(parts * length, 2 * bins)
    rows = views.reshape(
        builder, views.permute(builder, x, [*range(2, x.rank), 0, 1]), (*batch, parts * length)
    )
    spectra = views.reshape(
        builder, linear.matmul(builder, rows, builder.constant(matrix, x.dtype)), (*batch, 2, bins)
    )
    return views.permute(builder, spectra, [len(batch), len(batch) + 1, *range(len(batch))])


def _radices(length: int) -> list[int]:
    """Empty if it has a larger prime factor."""
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else []


def _stockham(builder: Builder, x: Tensor, sign: int, bins: Size) -> Tensor:
    """A pass gives `[2, done, left, *batch]`: the transforms of `left` interleaved subsequences."""
    length, batch, dtype = x.shape[1], x.sizes[2:], x.dtype.widened
    roots = builder.constant(_roots(length, sign), dtype)

    def butterfly(source: Tensor, radix: int, point: Point) -> Expr:
        part, own, start, *rest = point
        done, left = source.shape[1], source.shape[2] // radix
        total = source[(part, own % done, start, *rest)]
        if source.shape[0] == 1:
            total = fn.where(fn.equal(part, 0), total, 0)
        for leg in range(1, radix):
            place = (own % done, start + leg * left, *rest)
            total += _times(source, place, roots, own * leg % (done * radix) * left, part)
        return total

    x = views.with_new_axes(builder, x, [1])
    for radix in _radices(length):
        left = x.shape[2] // radix
        sizes = (2, length // left if left > 1 else bins, left, *batch)
        x = builder.compute(sizes, dtype, partial(butterfly, x, radix))
    return views.entry(builder, x, 2, 0)


def _bluestein(builder: Builder, x: Tensor, length: Size, sign: int, bins: Size) -> Tensor:
    """Since 2 j k = j^2 + k^2 - (k - j)^2, it is a convolution between two products with a chirp."""
    dtype, least = x.dtype.widened, max(sz.highest(length) + sz.highest(bins) - 1, 2)
    padded = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))

    def chirp_at(point: Point) -> Expr:
        # Reduced exactly, to half a turn either way: the square itself is far beyond a float's precision.
        own, n = fn.cast(point[1], DType.i64), fn.cast(length, DType.i64)
        steps = fn.apply("rem", own * own + n, 2 * n) - n
        angle = fn.cast(steps, dtype) / fn.cast(length, dtype) * (sign * math.pi)
        sine = fn.apply("sin", angle)
        return fn.where(
            fn.equal(point[0], 1), fn.apply("cos", angle), fn.where(fn.equal(point[0], 0), -sine, sine)
        )

    chirp = builder.compute((3, length), dtype, chirp_at)

    def conjugate_at(point: Point) -> Expr:
        own = fn.position(point[1])
        distance = fn.where(own < bins, own, padded - own)
        return fn.where(distance < length, chirp[1 - point[0], distance], 0) / padded

    response = _stockham(builder, builder.compute((2, padded), dtype, conjugate_at), -1, padded)
    factors = builder.compute(
        (3, padded),
        dtype,
        lambda at: fn.where(fn.equal(at[0], 0), -response[1, at[1]], response[at[0] - 1, at[1]]),
    )

    def scaled(source: Tensor, by: Tensor, count: Size) -> Tensor:
        def element(at: Point) -> Expr:
            return fn.where(fn.inside(at[1:2], by.sizes[1:]), _times(source, at[1:], by, at[1], at[0]), 0)

        return _like(builder, x, 2, count, element)

    spectrum = _stockham(builder, scaled(x, chirp, padded), -1, padded)
    return scaled(_stockham(builder, scaled(spectrum, factors, padded), 1, bins), chirp, bins)
