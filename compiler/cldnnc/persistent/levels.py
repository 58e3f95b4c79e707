"""Decides whether a plan is bound by launches, and orders its work so that parallel branches overlap."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from cldnnc.ir.graph import Node
from cldnnc.kernels.work import Work, flops_of
from cldnnc.options import Options
from cldnnc.targets import Target

FEWEST_KERNELS = 3
# A launch costs the host about 7 µs. Nodes that need less than this, at a large GPU's rates, wait for it.
_BRIEF_SECONDS = 4e-6
_BYTES_PER_SECOND = 2e12
_FLOPS_PER_SECOND = {"f16": 2e14, "tf32": 1e14, "native": 1.5e13}


def is_bound_by_launches(nodes: Sequence[Node], target: Target, options: Options) -> bool:
    if (
        not (options.optimize and options.persistent and target.guarantees_progress)
        or len(nodes) < FEWEST_KERNELS
    ):
        return False

    def seconds(node: Node) -> float:
        moved = node.output.nbytes + sum(
            min(tensor.nbytes, 64 * node.output.nbytes) for tensor in node.inputs
        )
        precision = "f16" if node.output.dtype.size == 2 else options.precision
        return max(flops_of(node) / _FLOPS_PER_SECOND[precision], moved / _BYTES_PER_SECOND)

    return sum(map(seconds, nodes)) < _BRIEF_SECONDS * len(nodes)


def by_levels(work: Sequence[Work]) -> list[list[Work]]:
    """Each level holds work that depends only on earlier levels, with the longest way ahead first."""
    depths: list[int] = []
    for item in work:
        depths.append(1 + max((depths[earlier] for earlier in item.after), default=-1))
    heights = [0] * len(work)
    for position in reversed(range(len(work))):
        for earlier in work[position].after:
            heights[earlier] = max(heights[earlier], heights[position] + 1)
    order = sorted(range(len(work)), key=lambda position: (depths[position], -heights[position]))
    return [[work[position] for position in level] for _, level in groupby(order, depths.__getitem__)]


def level_spans(levels: Sequence[Sequence[Work]]) -> list[range]:
    """For each kernel, the launches that may run at the same time, and so must not share its memory."""
    spans: list[range] = []
    for level in levels:
        count = sum(len(item.kernels) for item in level)
        spans += [range(len(spans), len(spans) + count)] * count
    return spans
