"""Index arithmetic: sums of variables, quotients and remainders, simplified by their ranges.

Views, layouts and tilings are all maps of this kind. Composing and simplifying them is how the compiler
learns that a chain of reshapes is free, or that eight neighbouring elements are neighbours in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from cldnnc.ir.dtypes import Shape

T = TypeVar("T")
Other = TypeVar("Other")


@dataclass(frozen=True, slots=True)
class Var:
    """A loop variable in `range(extent)`."""

    name: str
    extent: int


@dataclass(frozen=True, slots=True)
class Quotient:
    of: Index  # never negative, so C's division agrees with Python's
    by: int


@dataclass(frozen=True, slots=True)
class Remainder:
    of: Index
    by: int


@dataclass(frozen=True, slots=True)
class Clamped:
    """`of`, forced into `range(extent)`."""

    of: Index
    extent: int


@dataclass(frozen=True, slots=True)
class Lookup:
    """An integer known only at run time, forced into `range(extent)`."""

    value: Any  # an `Expr`, whose module builds on this one
    extent: int


Atom = Var | Quotient | Remainder | Clamped | Lookup
_LEAVES = (Var, Lookup)

# Views that do not simplify nest their divisions, and each level multiplies the size of an index.
_MAX_COMPOSED_ATOMS = 64


def bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, _LEAVES):
        return 0, atom.extent - 1
    if isinstance(atom, Quotient):
        return atom.of.low // atom.by, atom.of.high // atom.by
    if isinstance(atom, Remainder):
        return 0, atom.by - 1
    return max(atom.of.low, 0), min(atom.of.high, atom.extent - 1)


class Index:
    """`constant` plus a multiple of each atom in `terms`. Its value always lies in `low..high`."""

    __slots__ = ("_hash", "_leaves", "constant", "high", "low", "size", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.constant = self.low = self.high = int(constant)
        self.terms: dict[Atom, int] = {}
        self.size = 0  # atoms, at every depth
        self._hash: int | None = None
        self._leaves: tuple[Var | Lookup, ...] | None = None
        for atom, factor in (terms or {}).items():
            low, high = bounds(atom)
            if low == high:
                self.constant += factor * low
            elif factor:
                self.terms[atom] = factor
                self.size += 1 if isinstance(atom, _LEAVES) else 1 + atom.of.size
            self.low += factor * (low if factor > 0 else high)
            self.high += factor * (high if factor > 0 else low)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        return total([(self, 1), (as_index(other), 1)])

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return total([(self, 1), (as_index(other), -1)])

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        return total([(self, int(factor))])

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, int(divisor))[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, int(divisor))[1]

    def __repr__(self) -> str:
        return self.format(_describe)

    def format(self, atom_text: Callable[[Atom], str]) -> str:
        """The sum as text, largest factors first, so that equal indices read the same."""
        terms = sorted((-abs(factor), atom_text(atom), factor) for atom, factor in self.terms.items())
        parts = [
            (factor, text if abs(factor) == 1 else f"{text} * {abs(factor)}") for _, text, factor in terms
        ]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text.removeprefix("+ ")

    def within(self, extent: int) -> bool:
        return self.low >= 0 and self.high < extent

    def clamp(self, extent: int) -> Index:
        if self.within(extent):
            return self
        if self.high <= 0 or self.low >= extent - 1:
            return Index(0 if self.high <= 0 else extent - 1)
        return of_atom(Clamped(self, extent))

    @property
    def atom(self) -> Atom | None:
        """The one atom that this index is, if it is no more than that."""
        if self.constant == 0 and len(self.terms) == 1:
            ((atom, factor),) = self.terms.items()
            return atom if factor == 1 else None
        return None

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, Var) for atom in self.terms)

    def leaves(self) -> tuple[Var | Lookup, ...]:
        if self._leaves is None:
            leaves: list[Var | Lookup] = []
            for atom in self.terms:
                leaves += (atom,) if isinstance(atom, _LEAVES) else atom.of.leaves()
            self._leaves = tuple(leaves)
        return self._leaves

    def substitute(self, replace: Callable[[Var | Lookup], Index | None]) -> Index:
        """This index with each leaf replaced; None keeps a leaf."""
        if not self.terms:
            return self

        def rewrite(atom: Atom) -> Index:
            if isinstance(atom, _LEAVES):
                return replace(atom) or of_atom(atom)
            inner = atom.of.substitute(replace)
            if isinstance(atom, Clamped):
                return inner.clamp(atom.extent)
            return inner // atom.by if isinstance(atom, Quotient) else inner % atom.by

        if (only := self.atom) is not None:
            return _recombine(rewrite(only))
        parts = [(rewrite(atom), factor) for atom, factor in self.terms.items()]
        return _recombine(total(parts, self.constant))


def of_atom(atom: Atom) -> Index:
    return Index(0, {atom: 1})


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index(value)


@lru_cache(maxsize=4096)
def variable(name: str, extent: int) -> Index:
    return of_atom(Var(name, extent))


@lru_cache(maxsize=4096)
def axes(shape: Shape, prefix: str = "i") -> tuple[Index, ...]:
    """One variable per axis. A node's axes are `i0, i1, ...` and those it folds over `r0, r1, ...`."""
    return tuple(variable(f"{prefix}{axis}", extent) for axis, extent in enumerate(shape))


def total(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """The sum of `index * factor` over `parts`."""
    terms: dict[Atom, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for atom, inner in index.terms.items():
            terms[atom] = terms.get(atom, 0) + inner * factor
    return Index(constant, terms)


def is_compact(indices: Iterable[Index]) -> bool:
    """Whether the indices of one element are small enough to be composed with others."""
    return sum(index.size for index in indices) <= _MAX_COMPOSED_ATOMS


def strides_of(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major position of an element."""
    return _recombine(total(zip(indices, strides_of(shape), strict=True)))


def with_axis(items: Sequence[T], axis: int, item: Other) -> tuple[T | Other, ...]:
    """A point or a shape with one entry replaced."""
    return (*items[:axis], item, *items[axis + 1 :])


def unflatten(position: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    return tuple(position // stride % extent for stride, extent in zip(strides_of(shape), shape, strict=True))


def _split(index: Index, unit: int) -> tuple[Index, Index]:
    """`index` as `whole * unit + rest`, where the least value of `rest` is in `range(unit)`."""
    whole = {atom: factor // unit for atom, factor in index.terms.items() if factor % unit == 0}
    rest = Index(index.constant, {atom: factor for atom, factor in index.terms.items() if factor % unit})
    carried = rest.low // unit
    return Index(carried, whole), rest - carried * unit


@lru_cache(maxsize=1 << 14)
def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole, rest
    # (8 * block + lane) // 64 is block // 8: terms too small to carry leave the division.
    for unit in sorted({math.gcd(divisor, factor) for factor in rest.terms.values()} - {1}, reverse=True):
        coarse, fine = _split(rest, unit)
        if fine.high < unit:
            quotient, remainder = _divide(coarse, divisor // unit)
            return whole + quotient, remainder * unit + fine
    quotient, remainder = of_atom(Quotient(rest, divisor)), of_atom(Remainder(rest, divisor))
    atom = rest.atom
    if isinstance(atom, Quotient):
        quotient = atom.of // (atom.by * divisor)
    elif isinstance(atom, Remainder) and atom.by % divisor == 0:
        quotient, remainder = atom.of // divisor % (atom.by // divisor), atom.of % divisor
    return whole + quotient, remainder


def _recombine(index: Index) -> Index:
    """Turn `x // n * n + x % n` back into `x`, and `x // n % m * n + x % n` into `x % (m * n)`."""
    for atom, factor in index.terms.items():
        if not isinstance(atom, Remainder):
            continue
        quotient = atom.of // atom.by
        for other, other_factor in index.terms.items():
            if other_factor != factor * atom.by:
                continue
            if quotient.atom == other:
                joined = atom.of
            elif isinstance(other, Remainder) and other.of == quotient:
                joined = atom.of % (atom.by * other.by)
            else:
                continue
            parts = [(index, 1), (of_atom(atom), -factor), (of_atom(other), -other_factor), (joined, factor)]
            return _recombine(total(parts))
    return index


def _describe(atom: Atom) -> str:
    if isinstance(atom, Var):
        return atom.name
    if isinstance(atom, Lookup):
        return f"clamp({atom.value!r}, {atom.extent})"
    if isinstance(atom, Clamped):
        return f"clamp({atom.of!r}, {atom.extent})"
    return f"(({atom.of!r}) {'//' if isinstance(atom, Quotient) else '%'} {atom.by})"
