"""Copies into a concatenation by lines, where a map would lack vectors or read past an input's end."""

import math
from collections.abc import Iterator
from functools import partial

from cldnnc.backend.codegen.body import INT_MAX, lanes
from cldnnc.backend.codegen.kernel import Accessor, Kernel, Point
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.cpu import machine
from cldnnc.backend.kernels.items import ItemLoop
from cldnnc.backend.kernels.space import is_vector
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import Load
from cldnnc.ir.extents import unflat
from cldnnc.ir.graph import Node
from cldnnc.ir.index import axes, unflatten, variable
from cldnnc.ir.rewrite import at, loads

_PIECE = 1 << 11  # elements of a line in one item


def copy_candidates(node: Node, context: KernelContext) -> Iterator[Candidate]:
    output, source, width = node.output, node.value, context.target.vector_width
    if not isinstance(node.op, ops.Map) or not isinstance(source, Load):
        return
    if output not in context.storage.aliases or not 0 < output.size < INT_MAX // 2:
        return
    first = next((axis for axis in range(output.rank) if _is_line(node, axis, context)), None)
    if first is None:
        return
    is_varying_input = source.tensor in context.storage.inputs and not source.tensor.is_fixed
    if is_varying_input or math.prod(output.shape[first:]) % width:
        seconds = machine.seconds(context.target, sz.typical(sz.product(output.sizes)) / width, 1)
        yield Candidate("cpu_copy", {}, seconds, partial(_kernels, node, first, context))


def _point(node: Node, first: int, width: int) -> Point:
    """In terms of `line`, which counts the axes before `first`, and of `x` and `lane`."""
    shape, sizes = node.output.shape, node.output.sizes
    line = variable("line", math.prod(shape[:first]))
    x = variable("x", math.prod(shape[first:]) - width + 1) + lanes(width)
    return *(unflat(line, sizes[:first]) if first else ()), *unflatten(x, shape[first:])


def _is_line(node: Node, first: int, context: KernelContext) -> bool:
    """Whether the axes from `first` on are one stretch of memory on both sides."""
    output, width = node.output, context.target.vector_width
    if not sz.is_fixed(output.sizes[first + 1 :]) or math.prod(output.shape[first:]) < width:
        return False
    sides = (
        at(x, output.shape, _point(node, first, width)) for x in (node.value, output[axes(output.shape)])
    )
    return all(is_vector(context, loads(side)[-1], width) for side in sides)


def _kernels(node: Node, first: int, context: KernelContext) -> list[Kernel]:
    builder, sizes, width = context.builder(), node.output.sizes, context.target.vector_width
    builder.keep_within_extents()
    length = sz.product(sizes[first:])
    pieces = sz.ceiling(length, _PIECE)

    def copier(name: str, count: int) -> Accessor:
        return builder.epilogue(name, node, _point(node, first, count), ("line", "x"), count, ())

    work = max(1, min(sz.typical(length), _PIECE) // width)
    kernel = ItemLoop.partitioned(context.target, sz.product(sizes[:first]) * pieces, work).kernel(
        builder,
        "cpu_copy",
        length=length,
        pieces=pieces,
        piece=_PIECE,
        width=width,
        copy_vector=copier("copy_vector", width),
        copy=copier("copy", 1),
    )
    return [kernel]
