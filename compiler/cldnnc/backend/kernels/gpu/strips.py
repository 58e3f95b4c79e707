"""Depthwise convolution and pooling in strips: neighbouring windows of one work-item share their loads."""

import math
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from cldnnc.backend.codegen.body import INT_MAX, lanes
from cldnnc.backend.codegen.kernel import Kernel, Point
from cldnnc.backend.kernels.context import Candidate, KernelContext, Workload
from cldnnc.backend.kernels.gpu.costs import PRICES, bytes_moved
from cldnnc.backend.kernels.simple import convolution_as_reduction
from cldnnc.backend.kernels.space import is_vector, widest_vector
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.expr import Expr, Load, Result, apply, position
from cldnnc.ir.extents import unflat
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, variable
from cldnnc.ir.rewrite import binding, loads, memory_loads, rewrite
from cldnnc.ir.sizes import Size, Sizes

_LENGTHS = (1, 2, 3, 4, 5, 7)
_MAX_TERMS = 100  # of all the windows of a strip, which are unrolled


def strip_candidates(node: Node, context: KernelContext) -> Iterator[Candidate]:
    op, output = node.op, node.output
    if not 3 <= output.rank <= 5 or output.size > INT_MAX // 2:
        return
    if op.counts or not sz.is_fixed(output.sizes[1:2]):
        return
    if isinstance(op, ops.Conv) and op.weights.shape[1] == 1 and op.groups == op.shape[1]:
        taps, stride, sources = math.prod(op.weights.shape[2:]), op.strides[-1], loads(op.source.value)
    elif isinstance(op, ops.Reduction) and len(op.extents) == output.rank - 2 and op.shape[-1] > 1:
        sources = memory_loads(op.fold.body)
        taps, stride = math.prod(op.extents), _stride(sources, op)
    else:
        return
    written = Load(node.value.dtype, output, axes(op.shape))
    width = math.gcd(op.shape[1], widest_vector(context, written))
    bound = binding(op.shape, _point(output.sizes, width, 1)[1])
    if width < 4 or not stride or not is_vector(context, loads(rewrite(written, bound=bound))[-1], width):
        return
    for length in _LENGTHS:
        if length <= op.shape[-1] and length * taps <= _MAX_TERMS:
            items = max(1, sz.typical(_point(output.sizes, width, length)[0]))
            workload = partial(_workload, node, context.target, items, length, taps, stride)
            seconds = workload().seconds(PRICES["strips"])
            build = partial(_build, node, context, width, length)
            yield Candidate("strips", {"length": length}, seconds, build, workload)


def _workload(node: Node, target: Target, items: int, length: int, taps: int, stride: int) -> Workload:
    side = taps**0.5
    loaded = side * (side + min(stride, side) * (length - 1))
    threads = ceil_div(items, target.group_size * target.compute_units) * target.group_size
    serial = {"launch": 1, "own_load": loaded, "spread": items * loaded * (stride - 1) * length}
    per_thread = {"load": loaded, "item": taps, "term": taps * length, "register": length**2}
    issued = {name: threads * amount for name, amount in per_thread.items()}
    return Workload(serial, (issued, {"byte": bytes_moved(node)}))


def _stride(sources: list[Load], op: ops.Reduction) -> int:
    """How far the window moves for each output along the last axis; 0 if the reduction is no such window."""
    if len(sources) != 1 or sources[0].tensor.rank != len(op.shape):
        return 0
    slides = {axes(op.shape)[-1].atom, axes(op.extents, "r")[-1].atom} <= set(sources[0].indices[-1].leaves())
    return max(1, round(sources[0].tensor.shape[-1] / op.shape[-1])) if slides else 0


def _point(shape: Sizes, width: int, length: int) -> tuple[Size, Point]:
    """How many strips there are, and the first point of strip `item`."""
    images, features, *sizes = shape
    extents = (images, *sizes[:-1], sz.ceiling(sizes[-1], length), features // width)
    items = sz.product(extents)
    image, *pixel, strip, vector = unflat(variable("item", sz.highest(items)), extents)
    return items, (image, vector * width + lanes(width), *pixel, strip * length)


def _build(original: Node, context: KernelContext, width: int, length: int) -> list[Kernel]:
    node = convolution_as_reduction(original, context) if isinstance(original.op, ops.Conv) else original
    op, builder = node.op, context.builder()
    assert isinstance(op, ops.Reduction)
    items, first = _point(node.output.sizes, width, length)

    def in_range(expr: Expr) -> Expr:
        """The last strip of a row may hang over its end."""
        return expr.tensor[expr.indices] if isinstance(expr, Load) else expr

    def value_at(point: Point) -> Expr:
        bound = binding(op.shape, point)
        terms = [
            rewrite(op.fold.body, in_range, bound | binding(op.extents, list(map(Index, tap)), "r"))
            for tap in np.ndindex(*op.extents)
        ]
        combine, across = partial(apply, op.fold.kind), op.extents[-1]
        # Without weights, neighbouring windows also share what each column folds to.
        columns = (
            terms if node is not original else [reduce(combine, terms[x::across]) for x in range(across)]
        )
        total = reduce(combine, columns)
        return rewrite(node.value, lambda expr: total if isinstance(expr, Result) else in_range(expr), bound)

    points = [(*first[:-1], first[-1] + step) for step in range(length)]
    result, group_size = [(node.value.dtype, width)], context.target.group_size
    extent = builder.bound(node.output.sizes[-1])
    kernel = builder.finish(
        "strips",
        tiles=sz.ceiling(items, group_size),
        group_size=group_size,
        parameters={"length": length},
        items=builder.bound(items),
        dtype=node.value.dtype,
        width=width,
        vectors=op.shape[1] // width,
        extent=extent,
        first_x=None if isinstance(extent, int) else builder.reader("x", position(first[-1]), ("item",)),
        values=[builder.reader(f"value{n}", value_at(at), ("item",), width) for n, at in enumerate(points)],
        stores=[
            builder.writer(f"store{n}", Result(node.value.dtype), node.output, at, ("item",), width, result)
            for n, at in enumerate(points)
        ],
    )
    return [kernel]
