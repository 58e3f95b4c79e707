"""Random numbers from Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").

The seed, the number of the run, the layer and the iterations of the loops around it make a stream.
An element is then a function of its stream and its row-major position, so it is the same on every target.
"""

import hashlib
import math
from collections.abc import Callable, Sequence

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import reductions
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Scalar, ShapeError, Tensor
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Size

Words = Sequence[Expr]  # four u32

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox(counter: Words, key: Sequence[Expr]) -> Words:
    a, b, c, d = counter
    for number in range(_ROUNDS):
        first, second = (word + number * step % 2**32 for word, step in zip(key, _KEY_STEPS, strict=True))
        low_a, high_a = _halves(fn.cast(a, DType.u64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(fn.cast(c, DType.u64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return a, b, c, d


def _halves(value: Scalar) -> tuple[Expr, Expr]:
    wide = fn.cast(value, DType.u64)
    return fn.cast(wide, DType.u32), fn.cast(fn.apply("shr", wide, 32), DType.u32)


def _draw(stream: Tensor, number: Scalar) -> Words:
    return philox((*_halves(number), stream[2], stream[3]), (stream[0], stream[1]))


def _stored(builder: Builder, words: Words) -> Tensor:
    def word(at: Index) -> Expr:
        pairs = (fn.where(fn.equal(at % 2, 0), *words[start : start + 2]) for start in (0, 2))
        return fn.where(fn.position(at) < 2, *pairs)

    return builder.compute([4], DType.u32, lambda point: word(point[0]))


def _new_stream(builder: Builder, seed: float | None) -> Tensor:
    """Named after the layer, so that cutting a graph leaves the numbers of what remains as they were."""
    generator, name = builder.generator()
    digest = hashlib.sha256(repr((name, seed)).encode()).digest()
    layer = _halves(int.from_bytes(digest[:8], "little"))
    stream = _stored(builder, philox((*_halves(generator[1]), *layer), _halves(generator[0])))
    for iteration in builder.iterations:
        stream = _stored(builder, _draw(stream, iteration))
    return stream


def _drawn(
    builder: Builder,
    shape: Sequence[Size],
    dtype: DType,
    seed: float | None,
    element: Callable[[Words, Point], Expr],
) -> Tensor:
    sizes, stream = builder.checked_sizes(shape, dtype), _new_stream(builder, seed)

    def at(point: Point) -> Expr:
        number: Expr = fn.constant(0, DType.u64)
        for index, size in zip(point, sizes, strict=True):
            number = number * fn.cast(size, DType.u64) + fn.cast(index, DType.u64)
        return element(_draw(stream, number), point)

    return builder.compute(sizes, dtype, at)


def _fraction(words: Words, dtype: DType) -> Expr:
    """From 0 up to but not including 1, exactly, in as many bits of the first two words as the type has."""
    if dtype is not DType.f64:
        return fn.cast(fn.cast(fn.apply("shr", words[0], 8), DType.i32), DType.f32) * 2.0**-24
    high, low = (fn.cast(word, DType.u64) for word in words[:2])
    return fn.cast(fn.apply("shl", high, 21) | fn.apply("shr", low, 11), DType.f64) * 2.0**-53


def uniform(
    builder: Builder, shape: Sequence[Size], dtype: DType, low: float, high: float, seed: float | None
) -> Tensor:
    def element(words: Words, _: Point) -> Expr:
        share = _fraction(words, dtype)
        # Not `low + share * (high - low)`, whose span can overflow.
        return fn.clip((1.0 - share) * low + share * high, min(low, high), max(low, high))

    return _drawn(builder, shape, dtype, seed, element)


def normal(
    builder: Builder, shape: Sequence[Size], dtype: DType, mean: float, scale: float, seed: float | None
) -> Tensor:
    """By Box and Muller's transform."""

    def element(words: Words, _: Point) -> Expr:
        radius = fn.sqrt(abs(2.0 * fn.log(1.0 - _fraction(words, dtype))))
        return radius * fn.apply("cos", _fraction(words[2:], dtype) * math.tau) * scale + mean

    return _drawn(builder, shape, dtype, seed, element)


def bernoulli(builder: Builder, chances: Tensor, dtype: DType, seed: float | None) -> Tensor:
    return _drawn(
        builder, chances.sizes, dtype, seed, lambda words, at: _fraction(words, chances.dtype) < chances[at]
    )


def multinomial(builder: Builder, logits: Tensor, count: int, dtype: DType, seed: float | None) -> Tensor:
    """`count` classes for each row of unnormalised log-probabilities."""
    if logits.rank != 2 or not logits.shape[1]:
        raise ShapeError(f"its input must be [batch, classes], not of shape {list(logits.sizes)}")
    (batch, classes), wide = logits.sizes, logits.dtype.widened
    peak = builder.fold("max", [batch], [classes], lambda at, step: logits[at[0], step[0]])
    weights = builder.compute(logits.sizes, wide, lambda at: fn.exp(logits[at] - peak[at[0]]))
    sums = reductions.cumulative(builder, weights, "add", 1)
    marks = _drawn(
        builder,
        [batch, count],
        wide,
        seed,
        lambda words, at: _fraction(words, wide) * sums[at[0], classes - 1],
    )

    # The last class that starts at or before the mark. However sums round, it is never an impossible one.
    def candidate(at: Point, step: Point) -> Expr:
        row, (which,) = at[0], step
        start = fn.where(fn.position(which) > 0, sums[row, which - 1], 0.0)
        return fn.where((weights[row, which] > 0) & (start <= marks[at]), which, 0)

    chosen = builder.fold("max", [batch, count], [classes], candidate)
    return builder.elementwise(lambda x: x, chosen, dtype=dtype)
