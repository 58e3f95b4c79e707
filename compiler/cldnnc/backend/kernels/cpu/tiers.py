"""Further kernels for the ends of a range. In each run, the tiers that are not wanted have no tiles."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.cpu.blocks import EXACT, ROUNDED
from cldnnc.backend.kernels.cpu.bytes import BYTES
from cldnnc.backend.kernels.cpu.gemv import MOST_ROWS, gemv_kernels, streams_weights
from cldnnc.backend.kernels.products import as_product
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.graph import Node

# The way from each symbol's lowest value to its typical one, on a logarithmic scale.
_SHARES = (0.2, 0.42, 0.7)
_LEAST_SPAN = 2  # by which the work of two tiers differs
_WORTH_MORE_WEIGHTS = 1.25
# Of a layer that may have several of Winograd's forms, each some times as large.
_SMALL_WEIGHT_BYTES = 4 << 20
_WINOGRAD, _PATCH = "cpu_winograd", ("patch_height", "patch_width")

Offer = Callable[[KernelContext], Sequence[Candidate]]


class _Tier(NamedTuple):
    assumed: dict[sz.Symbol, int]
    work: int
    choice: Candidate


def tiered(node: Node, context: KernelContext, offer: Offer, usual: Candidate) -> list[Kernel]:
    """`offer` gives the candidates, the cheapest first, and `usual` is that for the typical size."""
    work = sz.product(node.output.sizes)
    has_tiers = context.target.kind == "cpu" and isinstance(node.op, ops.Conv | ops.MatMul)
    has_tiers &= usual.template not in (EXACT, ROUNDED, BYTES)  # one of these serves any number of rows
    tiers = _tiers(node, work, context, offer, usual) if has_tiers and usual.seconds < math.inf else []
    kernels, are_many = _few_rows(node, context) if usual.template == "cpu_gemm" and tiers else ([], 1)
    if len(tiers) < 2 and not kernels:
        return usual.build()
    edges = (math.isqrt(large.work * small.work) for large, small in pairwise(tiers))
    is_above = [0, *(sz.minimum(sz.maximum(work - edge, 0), 1) for edge in edges), 1]
    for tier, (higher, own_or_higher) in zip(tiers, pairwise(is_above), strict=True):
        with sz.tuned_for(tier.assumed, tier.assumed.values()):
            offered = offer(replace(context, gate=(own_or_higher - higher) * are_many))
            kernels += next(item for item in offered if _is_same(item, tier.choice)).build()
    return kernels


def _few_rows(node: Node, context: KernelContext) -> tuple[list[Kernel], sz.Size]:
    """The tier for a range's first few rows, if it is worth one, and the gate of the others."""
    product = as_product(node)
    if not product or not sz.lowest(product.row_count) <= MOST_ROWS < product.rows:
        return [], 1
    if not streams_weights(product, context):
        return [], 1
    are_many = sz.minimum(sz.maximum(product.row_count - MOST_ROWS, 0), 1)
    return gemv_kernels(product, replace(context, gate=1 - are_many)), are_many


def _tiers(node: Node, work: sz.Size, context: KernelContext, offer: Offer, usual: Candidate) -> list[_Tier]:
    """The largest comes first."""
    tiers = [_Tier({}, sz.typical(work), usual)]
    is_small = sum(x.nbytes for x in node.inputs if x.data is not None) <= _SMALL_WEIGHT_BYTES
    for assumed in _samples(work):
        with sz.tuned_for(assumed, assumed.values()):
            own = max(1, sz.typical(work))
            if any(max(own, x.work) < _LEAST_SPAN * min(own, x.work) for x in tiers):
                continue
            offered = offer(context)
        is_larger = own > tiers[0].work
        choice = _larger(usual, offered[0], is_small) if is_larger else _smaller(tiers, offered, is_small)
        if choice:
            tiers.append(_Tier(assumed, own, choice))
    return sorted(tiers, key=lambda tier: -tier.work)


def _is_same(one: Candidate, other: Candidate) -> bool:
    return (one.template, one.parameters) == (other.template, other.parameters)


def _form(candidate: Candidate) -> tuple[object, ...]:
    """Equal for those that read the same weights."""
    return candidate.template, *map(candidate.parameters.get, _PATCH)


def _samples(work: sz.Size) -> Iterator[dict[sz.Symbol, int]]:
    """The smallest comes first, so that others may share the plain weights that it needs."""
    symbols = list(sz.symbols_of([work]))
    for share in _SHARES:
        yield {x: int(max(x.low, 1) ** (1 - share) * x.typical**share) for x in symbols}
    yield {x: x.high if x.is_given else x.typical for x in symbols}


def _larger(usual: Candidate, best: Candidate, is_small: bool) -> Candidate | None:
    """The usual tiling serves more work as well, by more tiles. Only much larger patches gain."""
    old, new = (math.prod(int(x.parameters.get(side, 1)) for side in _PATCH) for x in (usual, best))
    return best if is_small and new > _WORTH_MORE_WEIGHTS * old else None


def _smaller(tiers: Sequence[_Tier], offered: Sequence[Candidate], is_small: bool) -> Candidate | None:
    """One that shares another tier's weights, unless that is slow and a further form costs little."""
    forms, best = {_form(tier.choice) for tier in tiers}, offered[0]
    alike = next((candidate for candidate in offered if _form(candidate) in forms), None)
    is_slow = not alike or alike.seconds > _WORTH_MORE_WEIGHTS * best.seconds
    is_cheap = is_small if best.template == _WINOGRAD else all(form[0] == _WINOGRAD for form in forms)
    return best if is_slow and is_cheap else alike
