"""Depthwise convolution over one or two axes. A tile copies a padded band of one block of features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from cldnnc.backend.codegen.body import INT_MAX, lanes
from cldnnc.backend.codegen.kernel import Kernel, Point
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.cpu import machine
from cldnnc.backend.kernels.cpu.epilogue import has_light_epilogue
from cldnnc.backend.kernels.cpu.grid import CpuGrid, TiledAxis
from cldnnc.backend.kernels.maps import stage
from cldnnc.backend.kernels.products import padded, two_axes
from cldnnc.common.arithmetic import ceil_div, round_up
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, unflatten, variable

_MOST_TAPS_ACROSS = 7  # their weights stay in registers, beside the sums
_MOST_PIXELS = 8
_COPY_CYCLES = 2.0  # per vector


@dataclass(frozen=True)
class _Tiling:
    pixels: int  # of a line, whose sums are in registers at once
    lines: int  # of a band


def depthwise_candidates(node: Node, op: ops.Conv, context: KernelContext) -> Iterator[Candidate]:
    target, block = context.target, math.gcd(op.shape[1], 16)
    if op.weights.shape[1] != 1 or op.groups == 1 or len(op.shape) not in (3, 4) or block < 4:
        return
    usual = tuple(max(1, sz.typical(size)) for size in node.output.sizes)
    (down, across), widest = two_axes(op, usual), two_axes(op)[1].extent
    if across.taps > _MOST_TAPS_ACROSS or op.source.value.dtype not in (DType.f32, DType.i32):
        return
    pixels = min(range(_MOST_PIXELS, 0, -1), key=lambda count: ceil_div(across.extent, count) * (count + 3))
    width = round_up(across.extent, pixels)
    planes, vectors = usual[0] * op.shape[1] // block, ceil_div(block, target.vector_width)
    for lines in sorted({ceil_div(down.extent, count) for count in machine.tile_counts(down.extent)}):
        bands, copied = ceil_div(down.extent, lines), down.reach(lines) * across.reach(width)
        held = down.reach(lines) * across.reach(round_up(widest, pixels))
        if 4 * block * (held + down.taps * across.taps) > target.stack_bytes or planes * bands > INT_MAX:
            continue
        copy_cycles = _COPY_CYCLES * (1 if 4 * block * copied <= 0.75 * target.l1_bytes else 2)
        band_cycles = copied * copy_cycles + lines * width * (down.taps * across.taps / 2 + 2)
        seconds = machine.seconds(target, planes * vectors * bands * band_cycles, planes * bands)
        tiling = _Tiling(pixels, lines)
        build = partial(_kernels, node, op, context, tiling)
        yield Candidate("cpu_depthwise", dict(vars(tiling)), seconds, build)


def _kernels(node: Node, op: ops.Conv, context: KernelContext, tiling: _Tiling) -> list[Kernel]:
    (images, features, *_), (down, across), taps = op.shape, two_axes(op), op.weights.shape[2:]
    block, dtype = math.gcd(features, 16), op.source.value.dtype
    blocks, width = features // block, min(block, context.target.vector_width)
    *_, height, length = 1, *node.output.sizes[2:]
    bands, strips = ceil_div(max(1, sz.typical(height)), tiling.lines), ceil_div(across.extent, tiling.pixels)

    def weight(point: Point) -> Expr:
        return op.weights.at((point[0] * block + point[-1], Index(), *point[1:-1]))

    weights, packing = stage(context, f"{node.output.name}#weights", (blocks, *taps, block), dtype, weight)
    builder, image = context.builder(), variable("image", images)
    feature = variable("block", blocks) * block + lanes(block)
    y = variable("y", down.reach(down.extent)) - down.pad
    x = variable("x", across.reach(strips * tiling.pixels)) - across.pad
    source = replace(op.source, sizes=(*op.source.shape[:2], *op.source.sizes[2:]))
    element = padded(source, (image, feature // (features // op.groups), *(y, x)[-len(taps) :]))
    part = variable("part", features // width) * width + lanes(width)
    tap = unflatten(variable("tap", math.prod(taps)), taps)
    packed = weights[(part // block, *tap, part % block)]
    written = (image, part, *(variable("y", down.extent), variable("x", across.extent))[-len(taps) :])
    end = across.reach(sz.ceiling(length, tiling.pixels) * tiling.pixels)
    edges = [sz.minimum(edge, end) for edge in (0, across.pad, across.pad + op.source.sizes[-1], end)]
    kernel = CpuGrid(node.output.sizes[0] * blocks, TiledAxis("row", height, bands)).kernel(
        builder,
        "cpu_depthwise",
        dict(vars(tiling)),
        dtype=dtype,
        down=down,
        across=across,
        block=block,
        blocks=blocks,
        width=width,
        strips=strips,
        length=length,
        pieces=[(first, end, sz.highest(end - first)) for first, end in pairwise(edges) if first != end],
        unrolls_epilogue=has_light_epilogue(node),
        read_source=builder.reader("source", element, ("image", "block", "y", "x"), block),
        read_weight=builder.reader("weight", packed, ("part", "tap"), width),
        store=builder.epilogue("store", node, written, ("image", "part", "y", "x"), width, [(dtype, width)]),
    )
    return [*packing, kernel]
