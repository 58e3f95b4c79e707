"""Convolution by Winograd's minimal filtering: fewer products, for larger weights and two transforms.

A row is a patch of outputs. Each of its positions has a matrix product of its own. A tile transforms the
source of its rows itself, or, where many tiles would repeat that, finds it done by an earlier launch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from cldnnc.codegen.body import lanes
from cldnnc.codegen.code import Accessor, Code, Kernel
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.index import Index, variable
from cldnnc.kernels.cpu import machine
from cldnnc.kernels.cpu.grid import Span, product_grid
from cldnnc.kernels.cpu.loops import Loop, nest
from cldnnc.kernels.cpu.machine import ceil_div
from cldnnc.kernels.cpu.product import Product, epilogue, two_axes
from cldnnc.kernels.cpu.weights import constant_like, in_panels, stored_type, values_of
from cldnnc.kernels.cpu.winograd_cuts import Cut, Layer, Patches, best_cuts
from cldnnc.kernels.products import padded
from cldnnc.kernels.site import Candidate, Site
from cldnnc.kernels.space import Point

_FEWEST_CHANNELS = 16
_MOST_COLUMNS = 32


def winograd_candidates(
    product: Product, site: Site, patch: tuple[int, int] | None = None
) -> Iterator[Candidate]:
    op = product.node.op
    if not isinstance(op, ops.Conv) or op.groups > 1 or len(product.taps) > 2 or set(op.dilations) != {1}:
        return
    if product.dtype is not DType.f32 or not stored_type(product.weights):
        return
    if product.channels < _FEWEST_CHANNELS or product.block < 4:
        return
    if not site.fragility.allows_winograd(product.node):
        return
    # These layers have few rows, so wider panels would leave too few parts for many cores.
    panel = machine.panel_for(site.target, product.columns, _MOST_COLUMNS)
    layer = Layer(op.shape[0], *two_axes(op), product.channels, product.columns, panel)
    for seconds, cut in best_cuts(layer, patch):
        yield Candidate(
            "cpu_winograd", dict(vars(cut)), seconds, partial(_kernels, product, site, layer, cut)
        )


def _transformed_weights(product: Product, patches: Patches) -> Tensor:
    """A flat constant, in the order `[panel, matrix, channel, column]`."""
    values, columns = values_of(product.weights), patches.layer.panel.columns
    panels = in_panels(values, columns).reshape(-1, columns, product.channels, math.prod(product.taps))
    blocks = product.channels // product.block
    by_tap = np.ascontiguousarray(panels.transpose(0, 3, 2, 1), np.float32)
    by_block = by_tap.reshape(*by_tap.shape[:2], blocks, -1).swapaxes(1, 2)
    spread = np.kron(patches.down.spread, patches.across.spread).astype(np.float32)
    data = np.empty((len(panels), patches.matrices, blocks, product.block * columns), np.float32)
    with np.errstate(all="ignore"):
        # In small products, for which BLAS starts no threads.
        np.matmul(spread, by_block, out=data.swapaxes(1, 2))
    stays_half = values.dtype == np.float16 and max(-data.min(), data.max()) <= np.finfo(np.float16).max
    return constant_like(
        product.weights, data.reshape(-1).astype(np.float16 if stays_half else np.float32, copy=False)
    )


def _in_rank(product: Product, image: Index, feature: Index, y: Index, x: Index) -> Point:
    return (image, feature, *(y, x)[-len(product.taps) :])


def _source_reader(code: Code, product: Product, patches: Patches) -> Accessor:
    layer, (rows, columns) = patches.layer, patches.grid
    y = variable("y", layer.down.reach(rows * patches.down.outputs)) - layer.down.pad
    x = variable("x", layer.across.reach(columns * patches.across.outputs)) - layer.across.pad
    channel = variable("block", layer.channels // product.block) * product.block + lanes(product.block)
    point = _in_rank(product, variable("image", layer.images), channel, y, x)
    return code.reader("source", padded(product.source, point), ("image", "block", "y", "x"), product.block)


def _kernels(product: Product, site: Site, layer: Layer, cut: Cut) -> list[Kernel]:
    patches, panel = Patches(layer, cut.patch_height, cut.patch_width), layer.panel
    strips, blocks = ceil_div(patches.rows, cut.height), layer.channels // product.block
    held_strips = strips if cut.staged else ceil_div(strips, cut.row_tiles)
    # A cache line more than a position needs, or all positions would compete for one set of the cache.
    stride = held_strips * cut.height * layer.channels + machine.CACHE_LINE // 4
    shared: dict[str, Any] = {"patches": patches, "block": product.block, "strips": strips, "stride": stride}
    code, kernels = site.code(), []
    if cut.staged:
        prepared = site.scratch(
            f"{product.node.output.name}#patches", (patches.positions * stride,), DType.f32
        )
        first = site.code()
        reader = _source_reader(first, product, patches)
        staging = first.finish(
            "cpu_winograd_source", tiles=strips * blocks, group_size=1, height=cut.height, read_source=reader,
            prepared=first.buffer(prepared), **shared,
        )  # fmt: skip
        kernels.append(staging)
        source = code.pointer("prepared", prepared[0], ())
    else:
        source = _source_reader(code, product, patches)
    form = (patches.down, patches.across, panel)
    weights = site.packed(product.weights, form, partial(_transformed_weights, product, patches))
    y, x = variable("y", layer.down.extent), variable("x", layer.across.extent)
    written = partial(_in_rank, product, variable("image", layer.images), y=y, x=x)
    loops = [Loop(blocks, cut.height * product.block), Loop(product.block, 1)]
    rows = Span("strip", strips, cut.row_tiles)
    columns = Span("panel", ceil_div(layer.columns, panel.columns), cut.column_tiles)
    # Parts that took the same rows would each transform their source, unless that is staged.
    kernel = product_grid(1, rows, columns, layer.columns > patches.rows, divides_rows=not cut.staged).kernel(
        code,
        "cpu_winograd",
        dict(vars(cut)),
        panel=panel,
        read_source=source,
        weights=code.pointer("weights", weights[0], ()),
        weight_type=weights.dtype,
        dtype=product.dtype,
        nest=nest(loops, panel, weights.dtype.size, strips // cut.row_tiles),
        epilogue=epilogue(code, product, panel.width, ("image", "y", "x"), written),
        **shared,
    )
    return [*kernels, kernel]
