"""Winograd's minimal filtering along one axis, from Toom-Cook interpolation at points in pairs of opposite sign."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from cldnnc.ir.dtypes import Array

# A name, and the factors and names of the values that it is the sum of.
Step = tuple[str, tuple[tuple[float, str], ...]]

_SPACINGS = (1.3, 1.4, 1.5, 1.6, 1.8, 2.0, 2.25, 2.5, 3.0)


@dataclass(frozen=True, eq=False)
class Transform:
    """`outputs = finish @ ((spread @ taps) * (prepare @ inputs))`. The first `2 * pairs` points pair up."""

    prepare: Array
    spread: Array
    finish: Array
    pairs: int

    @property
    def size(self) -> int:
        return len(self.prepare)

    @property
    def outputs(self) -> int:
        return len(self.finish)

    @property
    def error_growth(self) -> float:
        """The rounding error of an output, over that of the plain sum."""
        products = np.square(self.prepare).sum(1) * np.square(self.spread).mean(1)
        return float(np.sqrt((np.square(self.finish) @ products).mean()))

    @property
    def prepare_steps(self) -> list[Step]:
        """From `in0, ...` to `out0, ...`. The rows of a pair are the sum and difference of two shorter sums."""
        steps = []
        for first in range(0, 2 * self.pairs, 2):
            plus, minus = self.prepare[first : first + 2]
            halves = [f"same{first}", f"opposite{first}"]
            steps += [_step(halves[0], (plus + minus) / 2), _step(halves[1], (plus - minus) / 2)]
            steps += [_step(f"out{first}", [1, 1], halves), _step(f"out{first + 1}", [1, -1], halves)]
        return steps + [_step(f"out{row}", self.prepare[row]) for row in range(2 * self.pairs, self.size)]

    @property
    def finish_steps(self) -> list[Step]:
        """From `in0, ...` to `out0, ...`. Each output takes either the sum or the difference of a pair."""
        steps, names, factors = [], [f"in{number}" for number in range(self.size)], self.finish.copy()
        for first in range(0, 2 * self.pairs, 2):
            pair, (plus, minus) = slice(first, first + 2), self.finish.T[first : first + 2]
            steps += [_step(f"sum{first}", [1, 1], names[pair]), _step(f"gap{first}", [1, -1], names[pair])]
            names[pair] = f"sum{first}", f"gap{first}"
            factors.T[pair] = (plus + minus) / 2, (plus - minus) / 2
        return steps + [_step(f"out{row}", factors[row], names) for row in range(self.outputs)]


def _step(name: str, factors: Array | list[int], names: list[str] | None = None) -> Step:
    names = names or [f"in{number}" for number in range(len(factors))]
    terms = [(round(float(factor), 10), source) for factor, source in zip(factors, names, strict=True)]
    # A term without a factor goes first, so that each of the others is one multiply-add.
    return name, tuple(sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1))


@cache
def transform(outputs: int, taps: int) -> Transform:
    """The most accurate transform that gives `outputs` from `outputs + taps - 1` products."""
    if outputs == 1:
        return Transform(np.eye(taps), np.eye(taps), np.ones((1, taps)), pairs=0)
    return min(
        (_interpolating(outputs, taps, spacing) for spacing in _SPACINGS), key=lambda t: t.error_growth
    )


def _interpolating(outputs: int, taps: int, spacing: float) -> Transform:
    size = outputs + taps - 1
    pairs, zeros = divmod(size - 1, 2)
    sizes = spacing ** (np.arange(pairs) - (pairs - 1) / 2)
    points = np.array([*np.outer(sizes, [1, -1]).flat, *[0.0] * zeros])
    prepare, spread, finish = np.zeros((size, size)), np.zeros((size, taps)), np.zeros((outputs, size))
    for number, point in enumerate(points):
        others = np.delete(points, number)
        prepare[number, :-1] = polynomial.polyfromroots(others)
        spread[number] = point ** np.arange(taps) / np.prod(point - others)
        finish[:, number] = point ** np.arange(outputs)
    # The last point is infinity.
    prepare[-1], spread[-1, -1], finish[-1, -1] = polynomial.polyfromroots(points), 1, 1
    return Transform(prepare, spread, finish, pairs)
