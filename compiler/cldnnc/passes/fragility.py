"""Finds where a small error would change a result by much. Every inexact rewrite asks here first.

A fragile use is a comparison, a rounding, a divisor, an index, a sort, a suppression or the angle of a sine.
What flows into one is fragile, back to the nearest product, softmax or norm. Anything before those has been
rounded many times in any case, and a network that ends in an arg max keeps its speed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import reduce
from operator import and_, or_

from cldnnc.ir import ops
from cldnnc.ir.dtypes import HALF_MAX, HALF_MIN
from cldnnc.ir.expr import COMPARISONS, Apply, Const, Expr, Load, Result, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.rewrite import children, loads, walk
from cldnnc.passes.intervals import (
    PRODUCTS,
    Interval,
    fold_kind,
    identity,
    intervals_in,
    peak,
    sources,
    terms_of,
)

_ROUNDINGS = frozenset({"floor", "ceil", "rint", "rem"})
_PERIODIC = frozenset({"sin", "cos", "tan"})
_CARRYING = frozenset({"add", "sub", "mul", "div", "min", "max", "neg", "abs", "sqrt", "where", "cast"})
_LEAST_SAFE_DIVISOR = 1e-2
_TAME = 1 << 10  # values that are known to be no larger cannot drown their neighbours


@dataclass(frozen=True)
class Fragility:
    tensors: frozenset[Tensor] = frozenset()  # that reach a fragile use, or are a factor of an exact product
    exact: frozenset[Tensor] = frozenset()  # outputs of the nodes that must compute just what they state
    extreme: frozenset[Tensor] = frozenset()  # that hold a sentinel or an epsilon, which f16 would lose
    raw: frozenset[Tensor] = frozenset()  # the model's inputs, and what no product or norm has tamed yet
    deciding: frozenset[Tensor] = frozenset()  # outputs of the nodes that compare, round, sort or suppress

    def allows_winograd(self, node: Node) -> bool:
        """Its transforms spread each element's rounding error over a whole patch."""
        assert isinstance(node.op, ops.Conv)
        read = {load.tensor for load in loads(node.op.source.value)}
        return node.output not in self.exact and read.isdisjoint(self.raw) and read.isdisjoint(self.extreme)


class _Trait(Flag):
    FIXED = auto()  # made of constants and positions alone
    STATISTIC = auto()  # made of those and of the results of folds
    MAGNITUDE = auto()  # a square, an absolute value or an exponential
    NORM = auto()  # a statistic with a sum of magnitudes in it, in which nothing cancels
    RAW = auto()
    HUGE = auto()
    EPSILON = auto()
    SHRUNK = auto()  # by a factor that takes ordinary values below f16's range


_NONE = _Trait(0)
_EXTREME = _Trait.HUGE | _Trait.EPSILON | _Trait.SHRUNK
_CONSTANT = _Trait.FIXED | _Trait.STATISTIC


def find_fragility(graph: Graph) -> Fragility:
    traits = dict.fromkeys([*graph.inputs.values(), *(state.tensor for state in graph.states)], _Trait.RAW)
    ranges: dict[Tensor, Interval] = {}
    studies = []
    for node in graph.nodes:
        studies.append(study := _Study(node, traits, ranges))
        traits[node.output], ranges[node.output] = study.traits[node.value], study.intervals[node.value]

    fragile: set[Tensor] = set()
    exact: set[Tensor] = set()
    factors: set[Tensor] = set()
    deciding: set[Tensor] = set()
    for study in reversed(studies):
        node, uses = study.node, list(study.decisions())
        if uses:
            deciding.add(node.output)
        reached = study.reached(
            [*uses, *study.amplifiers(), *([node.value] if node.output in fragile else [])]
        )
        fragile.update(term.tensor for term in reached if isinstance(term, Load))
        if reached and not isinstance(node.op, PRODUCTS):
            exact.add(node.output)
        elif isinstance(node.op, ops.Conv | ops.MatMul) and any(isinstance(term, Result) for term in reached):
            exact.add(node.output)
            factors.update(load.tensor for load in loads(*node.op.expressions()))

    def having(wanted: _Trait) -> frozenset[Tensor]:
        return frozenset(tensor for tensor, found in traits.items() if found & wanted)

    return Fragility(
        frozenset(fragile | factors),
        frozenset(exact),
        having(_EXTREME),
        having(_Trait.RAW),
        frozenset(deciding),
    )


class _Study:
    """What is known of each term of one node."""

    def __init__(
        self, node: Node, traits: Mapping[Tensor, _Trait], ranges: Mapping[Tensor, Interval]
    ) -> None:
        self.node, self._ranges, self._terms = node, ranges, terms_of(node)
        self._applied = [term for term in self._terms if isinstance(term, Apply)]
        self._sources = sources(node.op)
        self.intervals = intervals_in(node.op, self._terms, ranges)
        self.traits: dict[Expr, _Trait] = {}
        self._normalised: set[Expr] = set()
        for term in self._terms:
            self.traits[term] = self._settled(term, self._traits_of(term, traits))

    def decisions(self) -> Iterator[Expr]:
        """The floating-point terms at some value of which the node's result jumps."""
        op = self.node.op
        operands = list(op.expressions()) if isinstance(op, ops.Sort | ops.Suppress) else []
        used = {self.node.value, *op.expressions()}
        for term in self._applied:
            used.update(term.arguments[1:] if self._is_seamless(term) else term.arguments)
        for term in self._applied:
            compares = term.function in COMPARISONS and term in used and not _tests_finiteness(term)
            if (
                compares
                or term.function in _ROUNDINGS
                or (term.function == "cast" and not term.dtype.is_float)
            ):
                operands += term.arguments
        return (term for term in operands if term.dtype.is_float)

    def amplifiers(self) -> Iterator[Expr]:
        """Angles, and the divisors that may be near zero."""
        for term in self._applied:
            first, last = term.arguments[0], term.arguments[-1]
            is_reciprocal = term.function == "pow" and self.intervals[last][0] < 0
            if term.function in _PERIODIC or (is_reciprocal and not self._is_safe_divisor(first)):
                yield first
            elif term.function == "div" and not self._is_safe_divisor(last):
                yield last

    def reached(self, roots: Sequence[Expr]) -> set[Expr]:
        """The floating-point terms whose errors pass into `roots`."""
        found: set[Expr] = set()
        pending = list(roots)
        while pending:
            term = pending.pop()
            if term.dtype.is_float and term not in found and term not in self._normalised:
                found.add(term)
                pending += children(term)
                if isinstance(term, Result) and self._sources:
                    pending += self._sources[term.slot]
        return found

    def _is_safe_divisor(self, term: Expr) -> bool:
        low, high = self.intervals[term]
        return bool(self.traits[term] & _Trait.NORM) or max(low, -high) >= _LEAST_SAFE_DIVISOR

    def _is_seamless(self, term: Apply) -> bool:
        """Whether it chooses between two curves at a point where they meet, as a leaky ReLU does."""
        test = term.arguments[0]
        if term.function != "where" or not isinstance(test, Apply) or test.function not in ("lt", "le"):
            return False
        value, bound = sorted(test.arguments, key=lambda side: bool(self.traits[side] & _Trait.FIXED))
        at, other_end = self.intervals[bound]
        if not value.dtype.is_float or at != other_end:
            return False
        there = intervals_in(self.node.op, walk(term.arguments[1:]), self._ranges, (value, at))
        ends = [end for branch in term.arguments[1:] for end in there[branch]]
        return all(map(math.isfinite, ends)) and math.isclose(min(ends), max(ends), rel_tol=1e-6)

    def _settled(self, term: Expr, found: _Trait) -> _Trait:
        """Corrects what is inherited by what the term's interval shows."""
        size = peak(self.intervals[term])
        if not term.dtype.is_float:
            found &= ~_EXTREME
        elif found & _Trait.FIXED:
            found &= ~(_Trait.EPSILON | _Trait.SHRUNK)
            if any(HALF_MAX < abs(end) < math.inf for end in self.intervals[term]):
                found |= _Trait.HUGE
            if 0 < size < HALF_MIN:
                found |= _Trait.EPSILON
        return found & ~(_Trait.RAW | _Trait.HUGE) if size <= _TAME else found

    def _traits_of(self, term: Expr, tensors: Mapping[Tensor, _Trait]) -> _Trait:
        if isinstance(term, Load):
            stored = _CONSTANT if term.tensor.data is not None else tensors.get(term.tensor, _NONE)
            is_looked_up = any(not self.traits[index] & _Trait.FIXED for index in children(term))
            return stored & ~_CONSTANT if is_looked_up else stored
        if isinstance(term, Result):
            return self._of_result(term.slot) if self._sources else _NONE
        return self._of_function(term) if isinstance(term, Apply) else _CONSTANT

    def _of_result(self, slot: int) -> _Trait:
        parts = [self.traits[part] for part in self._sources[slot]]
        found = reduce(or_, parts) & (_Trait.RAW | _EXTREME) | reduce(and_, parts) & _Trait.FIXED
        if not isinstance(self.node.op, ops.Reduce | ops.Summary | ops.Row):
            return found
        is_norm = fold_kind(self.node.op, slot) == "add" and parts[0] & (_Trait.MAGNITUDE | _Trait.NORM)
        return found | _Trait.STATISTIC | (_Trait.NORM if is_norm else _NONE)

    def _of_function(self, term: Apply) -> _Trait:
        name, parts = term.function, [self.traits[argument] for argument in term.arguments]
        varying = [part for part in parts if not part & _Trait.FIXED]
        norms = [part for part in varying if part & _Trait.NORM]
        scales = name == "mul" or (name == "div" and parts[1] & _Trait.NORM)
        if scales and len(varying) == 2 and len(norms) == 1:
            self._normalised.add(term)
            return _NONE
        shared, any_of = reduce(and_, parts), reduce(or_, parts)
        found = shared & _CONSTANT | any_of & _Trait.RAW | self._extremes(name, parts)
        if shared & _Trait.STATISTIC:
            found |= any_of & _Trait.NORM
        first, last = term.arguments[0], term.arguments[-1]
        is_square = identity(first) == identity(last) if name == "mul" else name == "pow"
        is_scaled = name in ("mul", "div", "where", "cast") and len(varying) == 1
        if name in ("exp", "abs") or is_square or (is_scaled and varying[0] & _Trait.MAGNITUDE):
            found |= _Trait.MAGNITUDE
        return found

    @staticmethod
    def _extremes(name: str, parts: Sequence[_Trait]) -> _Trait:
        if name not in _CARRYING:
            return _NONE
        fixed = reduce(or_, (part for part in parts if part & _Trait.FIXED), _NONE)
        varying = [part for part in parts if not part & _Trait.FIXED]
        found = reduce(or_, varying, _NONE) & _EXTREME
        if name == "div" and parts[1] & _Trait.FIXED:
            found |= _Trait.SHRUNK if parts[1] & _Trait.HUGE else _NONE
            return found | _Trait.HUGE if parts[1] & _Trait.EPSILON else found
        if name == "div" and len(varying) == 2:
            return parts[0] & _EXTREME
        if name == "mul" and fixed & _Trait.EPSILON:
            return found | _Trait.SHRUNK
        if name in ("add", "sub") and not all(part & _Trait.SHRUNK for part in varying):
            found &= ~_Trait.SHRUNK
        # A huge bound of a clip stands for none.
        return found | fixed & (_Trait.EPSILON if name in ("min", "max") else _EXTREME)


def _tests_finiteness(comparison: Apply) -> bool:
    first, last = comparison.arguments
    is_infinite = any(isinstance(side, Const) and math.isinf(side.value) for side in (first, last))
    return is_infinite or identity(first) == identity(last)
