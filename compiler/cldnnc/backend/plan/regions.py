"""The launches of each loop and branch."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.backend.layouts.storage import Storage
from cldnnc.backend.memory.arena import Span
from cldnnc.ir.compare import structure
from cldnnc.ir.control import Assign, Enter, Exit, counted_down
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.reference import evaluate_node
from cldnnrt.format import Launch, Region


def spans_of(dispatches: Sequence[Dispatch], storage: Storage) -> list[Span]:
    """Those that have any launch, each before those within it."""
    spans: dict[int, Span] = {}
    entered: list[tuple[int, int]] = []
    launches = 0
    for number, item in enumerate(dispatches):
        op = item.node.op
        launches += len(item.kernels)
        if isinstance(op, Enter):
            entered.append((number, launches))
        elif isinstance(op, Exit):
            start, first = entered.pop()
            assert op.variable not in storage.aliases
            if first < launches:
                spans[start] = Span(first, launches, op.variable, op.repeats, item.node.layers[0])
    return [spans[start] for start in sorted(spans)]


def fixed_passes(flag: Tensor, graph: Graph) -> int:
    """Of a loop that counts down from a number, or else 0."""
    first = graph.producers[flag]
    updates = [x.value for x in graph.readers[flag] if isinstance(x.op, Assign) and x.op.variable is flag]
    if first.inputs or flag.shape != (2,) or list(map(structure, updates)) != [structure(counted_down(flag))]:
        return 0
    return max(int(evaluate_node(first, {})[0]), 0)


def regions_among(regions: Sequence[Region], launches: Sequence[Launch]) -> tuple[Region, ...]:
    """The same regions, where `launches` do the work of the plan's steps."""
    counts = (int(x.parameters["kernels"]) if x.template == "persistent" else 1 for x in launches)
    numbers = {step: number for number, step in enumerate(accumulate(counts, initial=0))}
    return tuple(
        replace(x, first_launch=numbers[x.first_step], end_launch=numbers[x.end_step]) for x in regions
    )
