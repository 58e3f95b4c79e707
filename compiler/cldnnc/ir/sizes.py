"""Sizes that are known only at run time: polynomials over symbols, with bounds.

Memory is planned for a size's `highest` value. A `Dim` is not an `int`, so each use has to choose between the
two. `==` compares forms; `same` also finds equal values in different forms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

_MOST_TRIED = 1 << 20  # combinations of symbols' values, to find exact bounds
_TUNED_FOR: ContextVar[dict[Symbol, int] | None] = ContextVar("tuned_for", default=None)


@dataclass(frozen=True, eq=False)
class Symbol:
    """An integer in `low..high` that is element `slot` of the i32 `tensor`.

    The runtime writes those of the inputs' ranges, and a node each of those that follow from data.
    """

    name: str
    low: int
    high: int
    typical: int  # that kernels are tuned for
    tensor: Any = field(repr=False)  # a `Tensor`, whose module builds on this one
    slot: int = 0
    is_given: bool = False


@dataclass(frozen=True)
class Floor:
    """The quotient, rounded down. A divisor under 1 counts as 1."""

    of: Size
    by: Size


@dataclass(frozen=True)
class Least:
    options: tuple[Size, Size]


Factor: TypeAlias = Symbol | Floor | Least
Term: TypeAlias = tuple[Factor, ...]  # a product; empty for the constant


@dataclass(frozen=True, repr=False)
class Dim:
    """Never a constant: arithmetic gives an `int` wherever only one value is possible."""

    terms: tuple[tuple[Term, int], ...]
    low: int = field(compare=False)
    high: int = field(compare=False)

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)]) if isinstance(other, int | Dim) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        return _sum((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Dim) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other if isinstance(other, int) else NotImplemented

    def __floordiv__(self, other: Size) -> Size:
        return _floor(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floor(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self!r} is 0 is known only at run time")

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        found = (symbols_of(_parts(x)) or (x,) for term, _ in self.terms for x in term)
        return tuple(dict.fromkeys(x for own in found for x in own if isinstance(x, Symbol)))

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @cached_property
    def _text(self) -> str:
        parts = (
            ("- " if n < 0 else "+ ")
            + "*".join([*[str(abs(n))] * (abs(n) != 1 or not term), *map(_text, term)])
            for term, n in self.terms
        )
        return " ".join(parts).removeprefix("+ ")


Size: TypeAlias = int | Dim
Sizes: TypeAlias = tuple[Size, ...]
ZERO: Size = 0


def of_symbol(symbol: Symbol) -> Size:
    return _sum([((symbol,), 1)])


def lowest(size: Size) -> int:
    return size.low if isinstance(size, Dim) else size


def highest(size: Size) -> int:
    return size.high if isinstance(size, Dim) else size


def typical(size: Size) -> int:
    chosen = _TUNED_FOR.get() or {}
    return int(value_of(size, lambda symbol: chosen.get(symbol, symbol.typical)))


@contextmanager
def tuned_for(symbols: Iterable[Symbol], values: Iterable[int]) -> Iterator[None]:
    """Within it, `typical` goes by these values. So one graph can give plans for several."""
    token = _TUNED_FOR.set(dict(zip(symbols, values, strict=True)))
    try:
        yield
    finally:
        _TUNED_FOR.reset(token)


def largest(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(highest, sizes))


def is_fixed(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in sizes)


def symbols_of(sizes: Iterable[Size]) -> tuple[Symbol, ...]:
    return tuple(dict.fromkeys(x for size in sizes if isinstance(size, Dim) for x in size.symbols))


def product(sizes: Iterable[Size]) -> Size:
    whole: Size = 1
    for size in sizes:
        whole *= size
    return whole


def same(a: Size, b: Size) -> bool:
    return a == b or a - b == 0


def at_most(a: Size, b: Size) -> bool:
    """Whether that holds in every run."""
    return highest(a - b) <= 0


def ceiling(size: Size, by: Size) -> Size:
    return (size + by - 1) // by


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b) or highest(a) <= lowest(b):
        return a
    if at_most(b, a) or highest(b) <= lowest(a):
        return b
    for inner, other in ((a, b), (b, a)):
        match _terms(inner):
            case [((Least(options),), 1)] if any(at_most(option, other) for option in options):
                return inner
    first, second = sorted((a, b), key=repr)
    return _sum([((Least((first, second)),), 1)])


def maximum(a: Size, b: Size) -> Size:
    return -minimum(-a, -b)


def value_of(size: Size, of_symbol: Callable[[Symbol], Any]) -> Any:
    """The symbols' values may be arrays."""

    def factor(x: Factor) -> Any:
        if isinstance(x, Symbol):
            return of_symbol(x)
        a, b = (value_of(part, of_symbol) for part in _parts(x))
        return a // np.maximum(b, 1) if isinstance(x, Floor) else np.minimum(a, b)

    return sum(n * math.prod(map(factor, term)) for term, n in _terms(size))


def every_value(symbols: Iterable[Symbol]) -> dict[Symbol, Any] | None:
    """Arrays that broadcast to all combinations, unless those are too many."""
    own = list(symbols)
    if math.prod(symbol.high - symbol.low + 1 for symbol in own) > _MOST_TRIED:
        return None
    grids = np.meshgrid(*(np.arange(x.low, x.high + 1) for x in own), indexing="ij", sparse=True)
    return dict(zip(own, grids, strict=True))


def _terms(size: Size) -> tuple[tuple[Term, int], ...]:
    return size.terms if isinstance(size, Dim) else (((), int(size)),)


def _parts(factor: Factor) -> Sizes:
    return (factor.of, factor.by) if isinstance(factor, Floor) else getattr(factor, "options", ())


def _text(factor: Factor) -> str:
    if isinstance(factor, Symbol):
        return factor.name
    a, b = _parts(factor)
    return f"floor({a!r}, {b!r})" if isinstance(factor, Floor) else f"min({a!r}, {b!r})"


def _sum(terms: Iterable[tuple[Term, int]]) -> Size:
    joined: dict[Term, int] = {}
    for term, n in terms:
        key = tuple(sorted(term, key=_text))
        joined[key] = joined.get(key, 0) + n
    ordered = sorted(joined.items(), key=lambda item: (-len(item[0]), *map(_text, item[0])))
    return _bounded(tuple(item for item in ordered if item[1]))


@lru_cache(maxsize=1 << 12)
def _bounded(terms: tuple[tuple[Term, int], ...]) -> Size:
    low = high = 0
    for term, n in terms:
        ends = {n}
        for factor in term:
            ends = {end * own for end in (min(ends), max(ends)) for own in bounds(factor)}
        low, high = low + min(ends), high + max(ends)
    dim = Dim(terms, low, high)
    # Intervals are loose where a symbol both raises and lowers the value.
    uses = [x for term, _ in terms for factor in term for x in symbols_of(_parts(factor)) or (factor,)]
    is_monotonic = all(n > 0 and _is_rising(term) for term, n in terms if term)
    is_loose = len(uses) > len(set(uses)) or any(_parts(x) for term, _ in terms for x in term)
    is_worth_trying = low < high and is_loose and not is_monotonic and max(-low, high) < 1 << 62
    if is_worth_trying and (values := every_value(dim.symbols)):
        found = value_of(dim, values.__getitem__)
        low, high = int(found.min()), int(found.max())
    return low if low == high else Dim(terms, low, high)


def _is_rising(term: Term) -> bool:
    def rises(size: Size) -> bool:
        return all(n > 0 and _is_rising(inner) for inner, n in _terms(size) if inner)

    return all(
        all(map(rises, _parts(x))) and not (isinstance(x, Floor) and isinstance(x.by, Dim)) for x in term
    )


def bounds(factor: Factor) -> tuple[int, int]:
    if isinstance(factor, Symbol):
        return factor.low, factor.high
    a, b = _parts(factor)
    if isinstance(factor, Least):
        return min(lowest(a), lowest(b)), min(highest(a), highest(b))
    ends = [x // max(y, 1) for x in (lowest(a), highest(a)) for y in (lowest(b), highest(b))]
    return min(ends), max(ends)


def _floor(of: Size, by: Size) -> Size:
    if isinstance(by, Dim):
        content = math.gcd(*(n for _, n in by.terms))
        exact = _exact_quotient(of, by // content) if by.low >= 0 else None
        return _sum([((Floor(of, by),), 1)]) if exact is None else exact // content
    if by < 0:
        return _floor(-of, -by)
    # The constant is brought into `range(by)`, so that equal quotients have one form.
    whole = _sum((term, n // by) for term, n in _terms(of) if n % by == 0 or not term)
    rest = of - whole * by
    if lowest(rest) // by == highest(rest) // by:
        return whole + lowest(rest) // by
    shared = math.gcd(by, *(n for term, n in _terms(rest) if term))
    if shared > 1:
        return whole + _floor(_sum((term, n // shared) for term, n in _terms(rest)), by // shared)
    constant = dict(_terms(rest)).get((), 0)
    match _terms(rest - constant):
        case [((Floor(inner, int(first)),), 1)]:
            return whole + _floor(inner + constant * first, first * by)
    return whole + _sum([((Floor(rest, by),), 1)])


def _exact_quotient(of: Size, by: Size) -> Size | None:
    """Long division. Where the divisor is 0 so is the dividend, and any quotient would do."""
    (leading, coefficient), quotient = _terms(by)[0], _sum(())
    for _ in range(2 * len(_terms(of))):
        if of == 0:
            break
        term, n = _terms(of)[0]
        left = _without(term, leading)
        if left is None or n % coefficient:
            return None
        step = _sum([(left, n // coefficient)])
        quotient, of = quotient + step, of - step * by
    return quotient if of == 0 else None


def _without(term: Term, divisor: Term) -> Term | None:
    left = list(term)
    for factor in divisor:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)
