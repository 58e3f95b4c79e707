"""The sizes at which random goldens try a graph's ranges: small, odd where it can be, and valid."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.goldens.trials import reads
from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.sizes import Symbol
from cldnnc.reference import evaluate_node
from cldnnc.reference.cost import elements, held_elements

Choice = tuple[int, ...]  # a size for each of a graph's ranges

_MORE_ELEMENTS = 1 << 23  # that the larger sample may cost over the smallest
_STEPS = 8  # from the ranges' lowest sizes to the typical ones
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128, *range(3, 33), 160, 256, 320, 512)
_LARGEST_CHECK = 1 << 16


def size_values(graph: Graph, choice: Choice) -> dict[Tensor, Array]:
    """As the reference takes them."""
    return {graph.ranges[0].tensor: np.array(choice, np.int32)} if graph.ranges else {}


def likely_values(graph: Graph, choice: Choice) -> dict[Tensor, Array]:
    """With a guess at the sizes that depend on data."""
    lengths = {x for node in graph.nodes for x in node.symbols if not x.is_given} if graph.lengths else ()
    guesses = {x.tensor: np.full(x.tensor.shape, x.typical, np.int32) for x in lengths}
    return guesses | size_values(graph, choice)


def sample_sizes(
    graph: Graph,
    held: Mapping[Symbol, int] | None = None,
    is_allowed: Callable[[Choice], bool] = bool,
    more_elements: int = _MORE_ELEMENTS,
) -> list[Choice]:
    """Two, if the model takes them. The larger comes first, so that the smaller runs on what it has left.

    `held` are the sizes that a state has already.
    """
    if not graph.ranges:
        return [()]
    checks, steps = _SizeChecks(graph), [_step(graph.ranges, n / _STEPS) for n in range(_STEPS + 1)]
    lowest = tuple(max(x.low, 1) for x in graph.ranges)
    named = [tuple(x.typical for x in graph.ranges), tuple(x.high for x in graph.ranges)]

    def cost(choice: Choice) -> int:
        values = likely_values(graph, choice)
        return sum(elements(node, values) for node in graph.nodes)

    def valid(choices: Sequence[Choice]) -> Iterator[Choice]:
        own = (tuple(map((held or {}).get, graph.ranges, choice)) for choice in choices)
        mended = (checks.mended(choice, held or {}) for choice in dict.fromkeys(own))
        return filter(is_allowed, filter(None, mended))

    if not (smallest := next(valid([lowest, *steps, *named]), None)):
        return []
    most, larger = cost(smallest) + more_elements, None
    for choice in valid([*steps, *named]):
        if larger and (choice in named or cost(choice) > most):
            break
        larger = choice if choice != smallest else larger
    return [larger, smallest] if larger else [smallest]


def _step(ranges: Sequence[Symbol], share: float) -> Choice:
    """Above the lowest, and odd and all different where the ranges have room, to show up a mix-up."""
    sizes: list[int] = []
    for symbol in ranges:
        low = max(symbol.low, 1)
        size = max(round(low * (max(symbol.typical, low) / low) ** share), low + 1) | 1
        while size in sizes and size + 2 <= symbol.high and sizes.count(size) + len(sizes) < 8:
            size += 2
        sizes.append(min(size, symbol.high))
    return tuple(sizes)


class _SizeChecks:
    """Those of a graph's checks that follow from the inputs' shapes alone."""

    def __init__(self, graph: Graph) -> None:
        of_data = {*graph.inputs.values(), *(state.tensor for state in graph.states)}
        for node in graph.nodes:
            if not of_data.isdisjoint(reads(node)):
                of_data.add(node.output)
        checks = tuple(x for x in graph.checks if x not in of_data and graph.producers[x].symbols)
        lengths = tuple(x for x in graph.lengths if x not in of_data)
        cone = replace(graph, outputs={}, states=(), checks=checks, lengths=lengths)
        self._graph = cone.with_nodes(graph.nodes)

    def mended(self, choice: Choice, held: Collection[Symbol]) -> Choice | None:
        """With other values for the sizes that a check objects to."""
        if not (blamed := self._blamed(choice)):
            return choice
        ranges, seen = self._graph.ranges, {choice}
        for other in self._alternatives(choice, blamed, blamed - {*held}):
            if other not in seen and all(x.low <= other[x.slot] <= x.high for x in ranges):
                seen.add(other)
                if not self._blamed(other, first_only=True):
                    return other
        return None

    def _alternatives(self, choice: Choice, blamed: set[Symbol], free: set[Symbol]) -> Iterator[Choice]:
        """Equal sizes, or multiples, as strides and reshapes need; then a sum, as a cache's mask has."""
        pairs, sizes = list(zip(self._graph.ranges, choice, strict=True)), [choice[x.slot] for x in blamed]
        for multiple in _MULTIPLES:
            for least in (0, max(sizes)):
                yield tuple(
                    ceil_div(max(size, least), multiple) * multiple if symbol in free else size
                    for symbol, size in pairs
                )
        for total in (symbol for symbol, _ in pairs if symbol in free and len(blamed) > 1):
            yield tuple(sum(sizes) - size if symbol is total else size for symbol, size in pairs)

    def _blamed(self, choice: Choice, first_only: bool = False) -> set[Symbol]:
        """The ranges on which the checks that fail depend."""
        graph, blamed = self._graph, set[Symbol]()
        values = size_values(graph, choice)
        causes: dict[Tensor, set[Symbol]] = {}
        for node in graph.nodes:
            if not self._can_evaluate(node, values):
                continue
            values[node.output] = evaluate_node(node, values)
            causes[node.output] = {x for x in node.symbols if x.is_given}
            causes[node.output].update(*(causes.get(tensor, ()) for tensor in reads(node)))
            if node.output in graph.checks and values[node.output]:
                blamed |= causes[node.output]
                if first_only:
                    break
        return blamed

    @staticmethod
    def _can_evaluate(node: Node, values: dict[Tensor, Array]) -> bool:
        """The sample's own run makes the checks that are too large for a search."""
        return all(x in values for x in reads(node)) and held_elements(node, values) <= _LARGEST_CHECK
