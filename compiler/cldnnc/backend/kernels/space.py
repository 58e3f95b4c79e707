"""Partitions the points of a shape among work-items, in the order of memory and in vectors where they fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cldnnc.backend.codegen.body import first_lane, lanes
from cldnnc.backend.codegen.kernel import Point
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.ir.dtypes import Shape
from cldnnc.ir.expr import Load
from cldnnc.ir.index import Index, Lookup, Quotient, Remainder, Var, total, unflatten, variable

# On a CPU a work-item loops over about this many vectors, as long as enough tiles are left for all cores.
_CPU_STEPS = 256
_CPU_TILES_PER_UNIT = 4


class MemoryDim(NamedTuple):
    """`extent` values of `axis`, `step` apart, which lie `stride` elements apart in memory."""

    stride: int
    axis: int
    step: int
    extent: int


@dataclass(frozen=True)
class IterationSpace:
    """`point` in terms of `item`, `step` and `lane`: an item has `steps` vectors of `width` points."""

    point: Point
    items: int
    steps: int
    width: int


def memory_order(context: KernelContext, load: Load, loops: Sequence[Index]) -> list[MemoryDim]:
    """The variables `loops`, split and sorted as `load` meets them in memory, outermost first."""
    address = context.storage.address(load.tensor, load.indices)

    def distance(loop: Index, value: int) -> int:
        def at(leaf: Var | Lookup) -> Index:
            return Index(value if leaf == loop.atom else 0)

        return address.substitute(at).constant - address.substitute(lambda _: Index()).constant

    dims = []
    for axis, loop in enumerate(loops):
        extent = loop.high + 1
        if extent == 1:
            continue
        step, stride = 1, distance(loop, 1)
        for period in sorted(_periods(address, loop)):
            divides = step < period < extent and period % step == 0 and extent % period == 0
            if stride and divides and distance(loop, period) != period // step * stride:
                dims.append(MemoryDim(abs(stride), axis, step, period // step))
                step, stride = period, distance(loop, period)
        dims.append(MemoryDim(abs(stride), axis, step, extent // step))
    # Variables that do not move the load go outermost.
    return sorted(dims, key=lambda dim: -dim.stride if dim.stride else -math.inf)


def _periods(index: Index, loop: Index) -> set[int]:
    """The values of `loop` at which `index` may jump: the ends of a layout's blocks, or of merged axes."""
    found = set()
    for atom in index.terms:
        if isinstance(atom, Quotient | Remainder) and loop.atom in atom.of.leaves():
            inner = _periods(atom.of, loop)
            found |= inner | {atom.by * period for period in (1, *inner)}
    return found


def point_at(position: Index, dims: Sequence[MemoryDim], rank: int) -> Point:
    digits = list(zip(unflatten(position, [dim.extent for dim in dims]), dims, strict=True))
    return tuple(
        total((digit, dim.step) for digit, dim in digits if dim.axis == axis) for axis in range(rank)
    )


def widest_vector(context: KernelContext, load: Load) -> int:
    """16 bytes on a GPU; on a CPU two registers, which hides latency."""
    if context.target.kind == "cpu":
        return min(16, 2 * context.target.vector_width)
    return min(8, 16 // load.tensor.dtype.size)


def is_vector(context: KernelContext, load: Load, width: int) -> bool:
    return first_lane(context.storage.address(load.tensor, load.indices), width) is not None


def partition(
    context: KernelContext,
    shape: Shape,
    dims: Sequence[MemoryDim],
    widest: int,
    stays_vector: Callable[[Point, int], bool],
    work_per_point: int = 1,
) -> IterationSpace:
    """Vectors lie within the innermost dimension, or cross it where `stays_vector` finds accesses whole."""
    count = math.prod(shape)

    def space(width: int) -> IterationSpace:
        steps = 1
        if context.target.kind == "cpu":
            most = count // width // (context.target.compute_units * _CPU_TILES_PER_UNIT)
            steps = _inner_divisor(dims, width, min(most, max(1, _CPU_STEPS // work_per_point)))
        items = count // width // steps
        position = (variable("item", items) * steps + variable("step", steps)) * width + lanes(width)
        return IterationSpace(point_at(position, dims, len(shape)), items, steps, width)

    within, across = math.gcd(dims[-1].extent if dims else 1, widest), math.gcd(count, widest)
    if across > within and stays_vector((wide := space(across)).point, across):
        return wide
    return space(within)


def _inner_divisor(dims: Sequence[MemoryDim], width: int, most: int) -> int:
    """A number of vectors, up to `most`, that covers whole inner dimensions and an even share of the next."""
    steps = 1
    for dim in reversed(dims):
        shared = math.gcd(dim.extent, width)
        extent, width = dim.extent // shared, width // shared
        if steps * extent > most:
            return steps * next(n for n in range(max(1, most // steps), 0, -1) if extent % n == 0)
        steps *= extent
    return steps
