"""The regions of a graph that is being built, and which of its nodes a run needs in which order."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cldnnc.ir.control import Assign, Exit
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Node, regions_of


@dataclass(frozen=True)
class Region:
    """The outputs of its markers."""

    enter: Tensor
    exit: Tensor


@dataclass
class Regions:
    open: list[Region] = field(default_factory=list)  # the outermost first
    # The marker before which a node stands, where that is not the place at which it was made.
    anchors: dict[Tensor, Tensor] = field(default_factory=dict)
    # For a check, the last marker before it. It may move back to its sources, but not past that.
    floors: dict[Tensor, Tensor | None] = field(default_factory=dict)
    last_marker: Tensor | None = None

    def needed_nodes(
        self, nodes: Iterable[Node], checks: Mapping[Tensor, Sequence[Node]], results: Collection[Tensor]
    ) -> list[Node]:
        """A tensor brings along its checks, its lengths and its region, and a variable its assignments."""
        made = {node.output: node for node in nodes}
        places = {tensor: float(place) for place, tensor in enumerate(made)}
        places |= {x: places[marker] - 0.5 for x, marker in self.anchors.items() if x in made}
        for check in (check for own in checks.values() for check in own):
            made[check.output] = check
            earlier = (*check.sources, self.floors[check.output])
            places[check.output] = max((places.get(x, -1) for x in earlier if x), default=-1)
        ordered = sorted(made.values(), key=lambda node: places[node.output])
        further = {tensor: [check.output for check in own] for tensor, own in checks.items()}
        regions = regions_of(ordered)
        for node in ordered:
            if isinstance(node.op, Assign):
                further.setdefault(node.op.variable, []).append(node.output)
            elif isinstance(node.op, Exit) and (enter := regions[node.output]):
                further[enter] = [node.output]
        needed, pending = set(), list(results)
        while pending:
            if (tensor := pending.pop()) not in needed and tensor in made:
                needed.add(tensor)
                pending += [*made[tensor].sources, *further.get(tensor, ()), regions[tensor] or tensor]
        return [node for node in ordered if node.output in needed]
