"""Sizes that are known only at run time, in expressions and indices."""

import math
from collections.abc import Sequence
from functools import reduce

from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, apply, cast, constant, extent, position, where
from cldnnc.ir.index import Index, Lookup, flatten, of_atom, unflatten
from cldnnc.ir.sizes import Dim, Factor, Floor, Size, Symbol, highest, lowest


def looked_up(value: Expr, low: int, high: int) -> Index:
    """`value`, forced into `low..high`."""
    return of_atom(Lookup(value - low if low else value, high - low + 1)) + low


def offset(size: Size) -> Index:
    """The size as an index. Adding it to another keeps that one's neighbours side by side."""
    return looked_up(extent(size), size.low, size.high) if isinstance(size, Dim) else Index(size)


def as_real(size: Size) -> Expr | int:
    """For arithmetic with floats."""
    return cast(size, DType.f32) if isinstance(size, Dim) else size


def not_past(cell: Expr, size: Size) -> Expr:
    """A load stops at the end of the largest shape by itself, but not at that of the actual one."""
    return apply("min", cell, size - 1) if isinstance(size, Dim) else cell


def times(index: Index, size: Size) -> Index:
    if not isinstance(size, Dim):
        return index * size
    if not index.terms:
        return offset(size * index.constant)
    ends = [a * b for a in (index.low, index.high) for b in (size.low, size.high)]
    wide = DType.i64 if max(map(abs, ends)) >= 1 << 30 else DType.i32
    return looked_up(cast(index, wide) * size, min(ends), max(ends))


def divided(index: Index, size: Size) -> tuple[Index, Index]:
    """The quotient and the remainder of an index that is not negative."""
    if not isinstance(size, Dim):
        return index // size, index % size
    quotient = position(index) / size
    remainder = looked_up(position(index) - quotient * size, 0, size.high - 1)
    return looked_up(quotient, 0, index.high // max(size.low, 1)), remainder


def flat(point: Sequence[Index], sizes: Sequence[Size]) -> Index:
    """The row-major position of an element among those that are there."""
    if sz.is_fixed(sizes[1:]):
        return flatten(point, sz.largest(sizes))
    return reduce(lambda outer, axis: times(outer, sizes[axis]) + point[axis], range(1, len(sizes)), point[0])


def unflat(place: Index, sizes: Sequence[Size]) -> tuple[Index, ...]:
    """The inverse of `flat`. Past the last element it gives any point of the largest shape."""
    if sz.is_fixed(sizes[1:]):
        return unflatten(place, sz.largest(sizes))
    point: list[Index] = []
    for size in reversed(sizes[1:]):
        place, within = divided(place, size)
        point.insert(0, within)
    return place.clamp(highest(sizes[0])), *point


def reshaped(point: Sequence[Index], sizes: Sequence[Size], source: Sequence[Size]) -> tuple[Index, ...]:
    """The point of a tensor of the sizes `source` that has the same row-major position.

    Only the stretches of axes that mix a size that varies with those before it divide at run time.
    """
    if sz.is_fixed((*sizes[1:], *source[1:])):
        return unflatten(flatten(point, sz.largest(sizes)), sz.largest(source))
    for own in range(len(sizes)):
        for other in range(len(source)):
            if own + other and sz.product(sizes[:own]) == sz.product(source[:other]) != 0:
                head = reshaped(point[:own], sizes[:own], source[:other])
                return *head, *reshaped(point[own:], sizes[own:], source[other:])
    return unflat(flat(point, sizes), source) if source else ()


def definition(size: Size) -> Expr:
    """How a kernel computes it from the symbols' tensors."""
    if not isinstance(size, Dim):
        return constant(size, _type_for(size))
    # A GPU takes several instructions for each in 64 bits.
    reach = sum(abs(n) * math.prod(map(_magnitude, term)) for term, n in size.terms)
    parts, wide = [], _type_for(reach)
    for term, n in size.terms:
        factors = [*map(_factor, term), *[constant(n, _type_for(n))] * (n != 1 or not term)]
        parts.append(reduce(lambda a, b: cast(a, wide) * b, factors))
    return cast(reduce(lambda a, b: cast(a, wide) + b, parts), extent(size).dtype)


def _factor(factor: Factor) -> Expr:
    if isinstance(factor, Symbol):
        stored: Expr = factor.tensor[factor.slot]
        return stored
    if not isinstance(factor, Floor):
        return apply("min", *map(definition, factor.options))
    of, by = definition(factor.of), definition(factor.by)
    by = apply("max", by, 1) if lowest(factor.by) < 1 else by
    return of / by if lowest(factor.of) >= 0 else where(of < 0, of - by + 1, of) / by


def _magnitude(factor: Factor) -> int:
    return max(1, *map(abs, sz.bounds(factor)))


def _type_for(number: int) -> DType:
    return DType.i32 if abs(number) < 1 << 30 else DType.i64
