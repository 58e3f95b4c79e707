"""Convolution by Winograd's minimal filtering: fewer products, for larger weights and two transforms.

A row is a patch of outputs. Each of its positions has a matrix product of its own. A tile transforms the
source of its rows itself, or, where many tiles would repeat that, finds it done by an earlier launch.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from operator import itemgetter

import numpy as np

from cldnnc.codegen.body import lanes
from cldnnc.codegen.code import Accessor, Code, Kernel
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.index import Index, variable
from cldnnc.ir.rewrite import loads
from cldnnc.kernels.cpu import machine
from cldnnc.kernels.cpu.loops import Loop, nest
from cldnnc.kernels.cpu.machine import Panel, ceil_div
from cldnnc.kernels.cpu.product import Product, epilogue, padded
from cldnnc.kernels.cpu.toom_cook import Transform, transform
from cldnnc.kernels.cpu.weights import in_panels, stored_type, values_of
from cldnnc.kernels.site import Candidate, Site
from cldnnc.kernels.space import Point

_MOST_ERROR_GROWTH = 12.0
_LARGEST_PATCH = 10
_FEWEST_CHANNELS = 16
_STAGED_BYTES_PER_IMAGE = 5 << 19  # of arena
_TRANSFORM_CYCLES = 4.0  # per vector of a patch
_STRIP_CYCLES = 25
_SHARED_CYCLES_PER_BYTE = 0.03
_KEPT = 2


@dataclass(frozen=True)
class _Layer:
    """A convolution over two axes. One over a single axis has a height of 1."""

    images: int
    extents: tuple[int, int]
    taps: tuple[int, int]
    channels: int
    columns: int
    panel: Panel


@dataclass(frozen=True)
class _Cut:
    patch_height: int
    patch_width: int
    staged: int
    height: int  # rows of a strip
    row_tiles: int
    column_tiles: int


@dataclass(frozen=True)
class _Patches:
    layer: _Layer
    down: Transform
    across: Transform

    @property
    def grid(self) -> tuple[int, int]:
        height, width = self.layer.extents
        return ceil_div(height, self.down.outputs), ceil_div(width, self.across.outputs)

    @property
    def rows(self) -> int:
        return self.layer.images * math.prod(self.grid)

    @property
    def positions(self) -> int:
        return self.down.size * self.across.size


def _patches(layer: _Layer, height: int, width: int) -> _Patches:
    return _Patches(layer, transform(height, layer.taps[0]), transform(width, layer.taps[1]))


def winograd_candidates(product: Product, site: Site) -> Iterator[Candidate]:
    op = product.node.op
    if (
        not isinstance(op, ops.Conv)
        or op.groups > 1
        or len(product.taps) > 2
        or {*op.strides, *op.dilations} != {1}
    ):
        return
    if product.dtype is not DType.f32 or not stored_type(product.weights):
        return
    if product.channels < _FEWEST_CHANNELS or product.block < 4:
        return
    extents, taps = (1, *op.shape[2:]), (1, *product.taps)
    layer = _Layer(
        op.shape[0], (extents[-2], extents[-1]), (taps[-2], taps[-1]), product.channels, product.columns,
        machine.panel_for(site.target, product.columns),
    )  # fmt: skip
    for seconds, cut in _best_cuts(layer):
        yield Candidate("cpu_winograd", asdict(cut), seconds, partial(_kernels, product, site, layer, cut))


@lru_cache(maxsize=1024)
def _best_cuts(layer: _Layer) -> list[tuple[float, _Cut]]:
    """The best cuts for each size of patch, with their estimated seconds."""
    sizes = [range(2, _LARGEST_PATCH - taps + 2) if taps > 1 else [1] for taps in layer.taps]
    shapes = [_patches(layer, *size) for size in itertools.product(*sizes) if size != (1, 1)]
    accurate = [
        item for item in shapes if item.down.error_growth * item.across.error_growth <= _MOST_ERROR_GROWTH
    ]
    found: list[list[tuple[float, _Cut]]] = [[], []]
    for patches in accurate:
        height = layer.panel.strip_heights(patches.rows)[0]
        counts = itertools.product(
            (0, 1),
            [height],
            machine.tile_counts(ceil_div(patches.rows, height)),
            machine.tile_counts(ceil_div(layer.columns, layer.panel.columns)),
        )
        cuts = (_Cut(patches.down.outputs, patches.across.outputs, *chosen) for chosen in counts)
        estimates = [(seconds, cut) for cut in cuts if (seconds := _seconds(patches, cut))]
        for staged, best in enumerate(found):
            alike = (estimate for estimate in estimates if estimate[1].staged == staged)
            best.extend(sorted(alike, key=itemgetter(0))[:_KEPT])
    return [estimate for best in found for estimate in sorted(best, key=itemgetter(0))[: 3 * _KEPT]]


def _seconds(patches: _Patches, cut: _Cut) -> float | None:
    layer, panel, positions = patches.layer, patches.layer.panel, patches.positions
    strips, panels = ceil_div(patches.rows, cut.height), ceil_div(layer.columns, panel.columns)
    tile_rows, row_bytes = ceil_div(strips, cut.row_tiles) * cut.height, 4 * positions * layer.channels
    private = tile_rows * (4 * positions * panel.columns + (0 if cut.staged else row_bytes))
    if private > machine.PRIVATE_BYTES:
        return None
    if cut.staged and patches.rows * row_bytes > layer.images * _STAGED_BYTES_PER_IMAGE:
        return None

    cycles = strips * panels * positions * (layer.channels * panel.step_cycles(cut.height) + _STRIP_CYCLES)
    cycles += patches.rows * panels * panel.vectors * positions * _TRANSFORM_CYCLES
    preparing = patches.rows * positions * layer.channels / panel.width * _TRANSFORM_CYCLES
    stays_cached = 2 * tile_rows * row_bytes <= machine.SECOND_CACHE
    passes = cut.column_tiles * cut.staged if stays_cached else panels
    cycles += passes * patches.rows * row_bytes * _SHARED_CYCLES_PER_BYTE
    # Weights count as f32 whatever their type, so that f16 takes the same patches and halves the bundle.
    weight_bytes = row_bytes * panels * panel.columns
    cycles += cut.row_tiles * weight_bytes * _SHARED_CYCLES_PER_BYTE
    cycles += max(0, weight_bytes * machine.MEMORY_CYCLES_PER_BYTE - cycles / cut.row_tiles)
    cycles += weight_bytes * machine.MEMORY_CYCLES_PER_BYTE / 4
    cycles += 0 if cut.staged else preparing * cut.column_tiles
    cycles *= machine.unevenness(strips, cut.row_tiles) * machine.unevenness(panels, cut.column_tiles)
    before = machine.seconds(1.5 * preparing, 64) if cut.staged else 0
    return before + machine.seconds(cycles, cut.row_tiles * cut.column_tiles)


def _transformed_weights(product: Product, patches: _Patches) -> Tensor:
    """A constant `[panel, position, channel, column]`."""
    layer, values = patches.layer, values_of(product.weights)
    panels = in_panels(values, layer.panel.columns).reshape(
        -1, layer.panel.columns, layer.channels, math.prod(layer.taps)
    )
    by_tap = np.ascontiguousarray(panels.transpose(0, 3, 2, 1), np.float32)
    spread = np.kron(patches.down.spread, patches.across.spread).astype(np.float32)
    with np.errstate(all="ignore"):
        data = (spread @ by_tap.reshape(*by_tap.shape[:2], -1)).reshape(-1)
        if values.dtype == np.float16 and np.abs(data).max() <= np.finfo(np.float16).max:
            data = data.astype(np.float16)
    name = next((load.tensor.name for load in loads(product.weights.value)), "weights")
    return Tensor(name, data.shape, DType.of(data.dtype), data)


def _in_rank(product: Product, image: Index, feature: Index, y: Index, x: Index) -> Point:
    return (image, feature, *(y, x)[2 - len(product.taps) :])


def _source_reader(code: Code, product: Product, patches: _Patches) -> Accessor:
    op, layer = product.node.op, patches.layer
    assert isinstance(op, ops.Conv)
    y, x = (
        variable(name, (count - 1) * along.outputs + along.size) - pad
        for name, count, along, pad in zip(
            "yx", patches.grid, (patches.down, patches.across), (0, *op.pads)[-2:], strict=True
        )
    )
    channel = variable("block", layer.channels // product.block) * product.block + lanes(product.block)
    point = _in_rank(product, variable("image", layer.images), channel, y, x)
    return code.reader("source", padded(product.source, point), ("image", "block", "y", "x"), product.block)


def _kernels(product: Product, site: Site, layer: _Layer, cut: _Cut) -> list[Kernel]:
    patches, panel = _patches(layer, cut.patch_height, cut.patch_width), layer.panel
    strips, blocks = ceil_div(patches.rows, cut.height), layer.channels // product.block
    held_strips = strips if cut.staged else ceil_div(strips, cut.row_tiles)
    # A cache line more than a position needs, or all positions would compete for one set of the cache.
    position_stride = held_strips * cut.height * layer.channels + machine.CACHE_LINE // 4
    shared = {
        "patches": patches,
        "block": product.block,
        "strips": strips,
        "position_stride": position_stride,
    }
    code, kernels = site.code(), []
    if cut.staged:
        size = patches.positions * position_stride
        prepared = site.scratch(f"{product.node.output.name}#patches", (size,), DType.f32)
        first = site.code()
        kernels.append(
            first.finish(
                "cpu_winograd_source", tiles=strips * blocks, group_size=1, height=cut.height,
                read_source=_source_reader(first, product, patches), prepared=first.buffer(prepared), **shared,
            )
        )  # fmt: skip
        source = code.pointer("prepared", prepared[0], ())
    else:
        source = _source_reader(code, product, patches)
    weights = _transformed_weights(product, patches)
    image, y, x = (
        variable("image", layer.images),
        variable("y", layer.extents[0]),
        variable("x", layer.extents[1]),
    )
    loops = [Loop(blocks, cut.height * product.block), Loop(product.block, 1)]
    kernel = code.finish(
        "cpu_winograd",
        tiles=cut.row_tiles * cut.column_tiles,
        group_size=1,
        parameters=asdict(cut),
        panel=panel,
        panels=ceil_div(layer.columns, panel.columns),
        read_source=source,
        weights=code.pointer("weights", weights[0], ()),
        weight_type=weights.dtype,
        dtype=product.dtype,
        nest=nest(loops, panel, weights.dtype.size, strips // cut.row_tiles),
        shares_weights=layer.columns > patches.rows,
        epilogue=epilogue(
            code,
            product,
            panel.width,
            ("image", "y", "x"),
            lambda column: _in_rank(product, image, column, y, x),
        ),
        **shared,
    )
    return [*kernels, kernel]
