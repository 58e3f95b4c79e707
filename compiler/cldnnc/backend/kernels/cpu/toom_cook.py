"""Winograd's minimal filtering along one axis, by Toom-Cook interpolation at points of opposite sign."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from cldnnc.ir.dtypes import Array

# A name, and the coefficients and names of the values that it is the sum of.
Step = tuple[str, tuple[tuple[float, str], ...]]

_SPACINGS = (1.3, 1.4, 1.5, 1.6, 1.8, 2.0, 2.25, 2.5, 3.0)


@dataclass(frozen=True, eq=False)
class Transform:
    """`outputs = finish @ ((spread @ taps)[weight_of] * (prepare @ inputs))`."""

    prepare: Array
    spread: Array
    finish: Array
    weight_of: tuple[int, ...]
    pairs: tuple[int, ...]  # the first of each two neighbouring products whose points differ only in sign

    @property
    def size(self) -> int:
        return len(self.prepare)

    @property
    def inputs(self) -> int:
        return len(self.prepare.T)

    @property
    def outputs(self) -> int:
        return len(self.finish)

    @cached_property
    def error_growth(self) -> float:
        """The rounding error of an output, over that of the plain sum."""
        products = np.square(self.prepare).sum(1) * np.square(self.spread).mean(1)[list(self.weight_of)]
        return float(np.sqrt((np.square(self.finish) @ products).mean()))

    @property
    def prepare_steps(self) -> list[Step]:
        """From `in0, ...` to `out0, ...`. A pair of rows is the sum and difference of two shorter sums."""
        steps = []
        for first in self.pairs:
            plus, minus = self.prepare[first : first + 2]
            halves = [f"same{first}", f"opposite{first}"]
            steps += [_step(halves[0], (plus + minus) / 2), _step(halves[1], (plus - minus) / 2)]
            steps += [_step(f"out{first}", [1, 1], halves), _step(f"out{first + 1}", [1, -1], halves)]
        single = (row for row in range(self.size) if row not in self.pairs and row - 1 not in self.pairs)
        return steps + [_step(f"out{row}", self.prepare[row]) for row in single]

    @property
    def finish_steps(self) -> list[Step]:
        """From `in0, ...` to `out0, ...`. Each output takes either the sum or the difference of a pair."""
        steps, names, coefficients = [], [f"in{number}" for number in range(self.size)], self.finish.copy()
        for first in self.pairs:
            pair, (plus, minus) = slice(first, first + 2), self.finish.T[first : first + 2]
            steps += [_step(f"sum{first}", [1, 1], names[pair]), _step(f"gap{first}", [1, -1], names[pair])]
            names[pair] = f"sum{first}", f"gap{first}"
            coefficients.T[pair] = (plus + minus) / 2, (plus - minus) / 2
        return steps + [_step(f"out{row}", coefficients[row], names) for row in range(self.outputs)]


def _step(name: str, coefficients: Array | list[int], names: list[str] | None = None) -> Step:
    names = names or [f"in{number}" for number in range(len(coefficients))]
    terms = [
        (round(float(coefficient), 10), source)
        for coefficient, source in zip(coefficients, names, strict=True)
    ]
    # A term without a coefficient goes first, so that each of the others is one multiply-add.
    return name, tuple(sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1))


@cache
def transform(outputs: int, taps: int, stride: int) -> Transform:
    """With a stride, the taps fall into phases, each a filter without one over inputs of its own."""
    phases = [_unstrided(outputs, len(range(phase, taps, stride))) for phase in range(min(stride, taps))]
    prepare: list[Array] = []
    spread: list[Array] = []
    weight_of: list[int] = []
    pairs: list[int] = []
    for number, phase in enumerate(phases):
        pairs += [len(weight_of) + first for first in phase.pairs]
        weight_of += [sum(map(len, spread)) + row for row in phase.weight_of]
        prepare.append(phase.prepare @ np.eye((outputs - 1) * stride + taps)[number::stride])
        spread.append(phase.spread @ np.eye(taps)[number::stride])
    finish = np.hstack([phase.finish for phase in phases])
    return Transform(np.vstack(prepare), np.vstack(spread), finish, tuple(weight_of), tuple(pairs))


@cache
def _unstrided(outputs: int, taps: int) -> Transform:
    """The most accurate transform that gives `outputs` from `outputs + taps - 1` products."""
    if taps == 1:
        return Transform(np.eye(outputs), np.eye(1), np.eye(outputs), (0,) * outputs, ())
    options = (_interpolating(outputs, taps, spacing) for spacing in _SPACINGS)
    return min(options, key=lambda option: option.error_growth)


def _interpolating(outputs: int, taps: int, spacing: float) -> Transform:
    size = outputs + taps - 1
    pairs, zeros = divmod(size - 1, 2)
    sizes = spacing ** (np.arange(pairs) - (pairs - 1) / 2)
    points = np.outer(sizes, [1, -1]).ravel().tolist() + [0.0] * zeros
    prepare, spread, finish = np.zeros((size, size)), np.zeros((size, taps)), np.zeros((outputs, size))
    for number, point in enumerate(points):
        others = points[:number] + points[number + 1 :]
        prepare[number, :-1] = _with_roots(others)
        spread[number] = point ** np.arange(taps) / math.prod(point - other for other in others)
        finish[:, number] = point ** np.arange(outputs)
    # The last point is infinity.
    prepare[-1], spread[-1, -1], finish[-1, -1] = _with_roots(points), 1, 1
    return Transform(prepare, spread, finish, tuple(range(size)), tuple(range(0, 2 * pairs, 2)))


def _with_roots(roots: list[float]) -> list[float]:
    """A polynomial's coefficients, the constant first."""
    coefficients = [1.0]
    for root in roots:
        coefficients = [lower - root * own for lower, own in pairwise([0.0, *coefficients, 0.0])]
    return coefficients
