"""Further kernels for the small end of a range. In each run, the tiers that are not wanted have no tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.graph import Node

# The way from each symbol's lowest value to its typical one, on a logarithmic scale.
_SHARES = (0.7, 0.33)
_LEAST_SPAN = 3  # by which the work of two tiers differs
_WORTH_MORE_WEIGHTS = 1.25

Offer = Callable[[KernelContext], Sequence[Candidate]]


class _Tier(NamedTuple):
    assumed: dict[sz.Symbol, int]
    work: int
    choice: Candidate


def tiered(node: Node, context: KernelContext, offer: Offer, usual: Candidate) -> list[Kernel]:
    """`offer` gives the candidates, the cheapest first, and `usual` is that for the typical size."""
    work = sz.product(node.output.sizes)
    tiers = [_Tier({}, sz.typical(work), usual)]
    has_tiers = context.target.kind == "cpu" and isinstance(node.op, ops.Conv | ops.MatMul)
    for share in _SHARES if has_tiers and math.isfinite(usual.seconds) else ():
        assumed = {x: int(max(x.low, 1) ** (1 - share) * x.typical**share) for x in sz.symbols_of([work])}
        with sz.tuned_for(assumed, assumed.values()):
            own = max(1, sz.typical(work))
            if _LEAST_SPAN * own <= tiers[-1].work and (choice := _next(tiers, offer(context))):
                tiers.append(_Tier(assumed, own, choice))
    if len(tiers) == 1:
        return usual.build()
    edges = (math.isqrt(large.work * small.work) for large, small in pairwise(tiers))
    is_above = [0, *(sz.minimum(sz.maximum(work - edge, 0), 1) for edge in edges), 1]
    kernels = []
    for tier, (higher, own_or_higher) in zip(tiers, pairwise(is_above), strict=True):
        with sz.tuned_for(tier.assumed, tier.assumed.values()):
            offered = offer(replace(context, gate=own_or_higher - higher))
            kernels += next(item for item in offered if _is_same(item, tier.choice)).build()
    return kernels


def _is_same(one: Candidate, other: Candidate) -> bool:
    return (one.template, one.parameters) == (other.template, other.parameters)


def _form(candidate: Candidate) -> tuple[object, ...]:
    """Equal for those that read the same weights."""
    return candidate.template, *map(candidate.parameters.get, ("patch_height", "patch_width"))


def _next(tiers: Sequence[_Tier], offered: Sequence[Candidate]) -> Candidate | None:
    """One that shares a larger tier's weights, unless those are all Winograd's and too large to read here."""
    forms = {_form(tier.choice) for tier in tiers}
    alike = next((candidate for candidate in offered if _form(candidate) in forms), None)
    is_slow = not alike or alike.seconds > _WORTH_MORE_WEIGHTS * offered[0].seconds
    return offered[0] if is_slow and all(form[0] == "cpu_winograd" for form in forms) else alike
