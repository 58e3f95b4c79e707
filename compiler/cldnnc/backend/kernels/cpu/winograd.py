"""Convolution by Winograd's minimal filtering: fewer products, for larger weights and two transforms.

A row is a patch of outputs. Each of its positions has a matrix product of its own. A tile transforms the
source of its rows itself, or, where many tiles would repeat that, finds it done by an earlier launch.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cldnnc.backend.codegen.body import lanes
from cldnnc.backend.codegen.kernel import Accessor, Kernel, KernelBuilder, Point
from cldnnc.backend.kernels.context import Candidate, KernelContext, candidates_of
from cldnnc.backend.kernels.cpu import machine
from cldnnc.backend.kernels.cpu.epilogue import cpu_epilogue
from cldnnc.backend.kernels.cpu.grid import TiledAxis, product_grid
from cldnnc.backend.kernels.cpu.loops import Loop, nest
from cldnnc.backend.kernels.cpu.weights import pack_transformed, packed_type
from cldnnc.backend.kernels.cpu.winograd_tilings import Patches, WinogradSizes, WinogradTiling, best_tilings
from cldnnc.backend.kernels.products import Product, padded, two_axes
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.index import Index, variable

_FEWEST_CHANNELS = 16
_MOST_COLUMNS = 32


def winograd_candidates(
    product: Product, context: KernelContext, patch: tuple[int, int] | None = None
) -> Iterator[Candidate]:
    op = product.node.op
    if not isinstance(op, ops.Conv) or op.groups > 1 or len(product.window) > 2 or set(op.dilations) != {1}:
        return
    if product.dtype is not DType.f32 or not packed_type(product.weights):
        return
    if product.channels < _FEWEST_CHANNELS or product.block < 4:
        return
    if not context.fragility.allows_winograd(product.node):
        return
    # These layers have few rows, so wider panels would leave too few parts for many cores.
    panel = machine.panel_for(context.target, product.columns, _MOST_COLUMNS)
    layer = WinogradSizes(op.shape[0], *two_axes(op), product.channels, product.columns, panel)
    usual = tuple(max(1, sz.typical(size)) for size in product.node.output.sizes)
    *_, down, across = False, *(not isinstance(size, int) for size in product.node.output.sizes[2:])
    typical = WinogradSizes(
        usual[0], *two_axes(op, usual), product.channels, product.columns, panel, (down, across)
    )
    build = partial(_kernels, product, context, layer)
    yield from candidates_of("cpu_winograd", best_tilings(typical, patch), build)


def _in_rank(product: Product, image: Index, feature: Index, y: Index, x: Index) -> Point:
    return (image, feature, *(y, x)[-len(product.window) :])


def _source_reader(builder: KernelBuilder, product: Product, patches: Patches) -> Accessor:
    layer, (rows, columns) = patches.layer, patches.grid
    y = variable("y", layer.down.reach(rows * patches.down.outputs)) - layer.down.pad
    x = variable("x", layer.across.reach(columns * patches.across.outputs)) - layer.across.pad
    channel = variable("block", product.blocks) * product.block + lanes(product.block)
    point = _in_rank(product, variable("image", layer.images), channel, y, x)
    # A patch reaches further than the windows of the outputs that count.
    op = product.node.op
    assert isinstance(op, ops.Conv)
    return builder.reader(
        "source",
        padded(replace(op.source, sizes=(*op.source.shape[:2], *op.source.sizes[2:])), point),
        ("image", "block", "y", "x"),
        product.block,
    )


def _kernels(
    product: Product, context: KernelContext, layer: WinogradSizes, tiling: WinogradTiling
) -> list[Kernel]:
    patches, panel = Patches(layer, tiling.patch_height, tiling.patch_width), layer.panel
    images, _, *pixels = product.node.output.sizes
    *_, down, across = 1, *map(sz.ceiling, pixels, (tiling.patch_height, tiling.patch_width)[-len(pixels) :])
    count = images * down * across
    strips, blocks = sz.ceiling(count, tiling.height), product.blocks
    rows = TiledAxis("strip", strips, tiling.row_tiles)
    held_strips = sz.highest(strips) if tiling.staged else rows.longest
    # A cache line more than a position needs, or all positions would compete for one set of the cache.
    stride = held_strips * tiling.height * layer.channels + context.target.cache_line // 4
    shared: dict[str, Any] = {"patches": patches, "block": product.block, "strips": strips, "stride": stride}
    shared["counts"] = images, down, across

    builder, kernels = context.builder(), []
    if tiling.staged:
        prepared = context.scratch(
            f"{product.node.output.name}#patches", (patches.positions * stride,), DType.f32
        )
        first = context.builder()
        reader = _source_reader(first, product, patches)
        staging = first.finish(
            "cpu_winograd_source", tiles=strips * blocks, group_size=1, height=tiling.height,
            read_source=reader, prepared=first.buffer(prepared), **shared,
        )  # fmt: skip
        kernels.append(staging)
        source = builder.start("prepared", prepared)
    else:
        source = _source_reader(builder, product, patches)
    transform = np.kron(patches.down.spread, patches.across.spread).astype(np.float32)
    weights = pack_transformed(context, product, panel, transform)
    y, x = variable("y", layer.down.extent), variable("x", layer.across.extent)
    written = partial(_in_rank, product, variable("image", layer.images), y=y, x=x)
    loops = [Loop(blocks, tiling.height * product.block), Loop(product.block, 1)]
    columns = TiledAxis("panel", ceil_div(layer.columns, panel.columns), tiling.column_tiles)
    # Parts that took the same rows would each transform their source, unless that is staged.
    kernel = product_grid(
        1, rows, columns, layer.columns > sz.typical(count), divides_rows=not tiling.staged
    ).kernel(
        builder,
        "cpu_winograd",
        dict(vars(tiling)),
        panel=panel,
        read_source=source,
        weights=builder.start("weights", weights),
        weight_type=weights.dtype,
        dtype=product.dtype,
        nest=nest(
            loops,
            panel,
            weights.dtype.size,
            max(1, sz.typical(strips) // tiling.row_tiles),
            not isinstance(strips, int),
        ),
        epilogue=cpu_epilogue(builder, product, panel.width, ("image", "y", "x"), written),
        **shared,
    )
    return [*kernels, kernel]
