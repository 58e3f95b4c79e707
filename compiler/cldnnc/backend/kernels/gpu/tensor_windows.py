"""Convolutions of stride 1 on Hopper, whose taps share one copy of the source and so halve the traffic."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext, Workload
from cldnnc.backend.kernels.gpu.costs import PRICES, GpuGrid, ProductSizes
from cldnnc.backend.kernels.gpu.epilogue import gpu_epilogue
from cldnnc.backend.kernels.gpu.matrices import chunk_count, tensor_operands
from cldnnc.backend.kernels.gpu.tensor_tiles import TensorTile, tile_shapes
from cldnnc.backend.kernels.products import Product
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import position
from cldnnc.ir.index import flatten, strides_of, unflatten, variable

_ROW_BYTES = 128
_MAX_STAGES = 6
_MAX_TAPS = 9  # they are unrolled


@dataclass(frozen=True)
class WindowTile:
    shape: TensorTile
    depth: int  # chunks of each pixel in a block of channels
    blocks: int
    patch_rows: int

    @property
    def patch_bytes(self) -> int:
        """The patch in use and the next, and a row of zeros for the padding."""
        return (min(self.blocks, 2) * self.patch_rows + 1) * _ROW_BYTES

    @property
    def local_bytes(self) -> int:
        return self.patch_bytes + self.shape.stages * self.shape.columns * _ROW_BYTES

    @property
    def parameters(self) -> dict[str, int | str]:
        sizes = {"rows": self.shape.rows, "columns": self.shape.columns, "depth": self.depth}
        return {**sizes, "stages": self.shape.stages, "residents": self.shape.residents}


def window_candidates(product: Product, sizes: ProductSizes, context: KernelContext) -> Iterator[Candidate]:
    op = product.node.op
    has_wgmma = context.target.matrix_instruction == "wgmma" and sizes.dtype is DType.f16
    if not has_wgmma or not isinstance(op, ops.Conv) or not _suits(product, op):
        return
    tap_chunks = chunk_count(sizes) // product.taps
    for shape, room in tile_shapes(sizes):
        patch_rows = _patch_rows(op, shape.rows)
        for depth in (4, 6, 8):
            tile = WindowTile(shape, depth, ceil_div(tap_chunks, depth), patch_rows)
            stages = min(_MAX_STAGES, product.taps, (room - tile.patch_bytes) // (shape.columns * _ROW_BYTES))
            # A work-item holds its sums, and its left operand for this step and the next.
            fits = shape.own_sums + 4 * depth * shape.row_blocks + 32 <= (shape.registers or 255)
            if stages >= 3 and fits and 4 * tap_chunks >= 3 * tile.blocks * depth:
                tile = replace(tile, shape=replace(shape, stages=stages))
                workload = partial(_workload, sizes, tile)
                seconds = workload().seconds(PRICES["tensor_windows"])
                build = partial(_build, product, sizes, context, tile)
                yield Candidate("tensor_windows", tile.parameters, seconds, build, workload)


def _suits(product: Product, op: ops.Conv) -> bool:
    # With an output larger than its source, a later row could start at an earlier pixel.
    grows = any(size > extent for size, extent in zip(op.shape[2:], op.source.shape[2:], strict=True))
    is_small = 3 <= product.taps <= _MAX_TAPS and math.prod(product.cells[1:]) < 1 << 30
    return set(op.strides) == {1} and not grows and is_small and product.channels >= 16


def _workload(sizes: ProductSizes, tile: WindowTile) -> Workload:
    shape, steps = tile.shape, tile.blocks * sizes.taps
    grid, area = GpuGrid(sizes, shape.rows, shape.columns), shape.rows * shape.columns
    waves, chunks = ceil_div(grid.per_unit, shape.residents), grid.per_unit * steps * tile.depth
    serial = grid.launches() | {"tile": waves, "step": waves * steps, "epilogue": waves * area}
    serial |= {"fill": waves * tile.patch_rows, "all_steps": grid.per_unit * steps}
    serial |= grid.epilogue(grid.filled)
    left, right = grid.per_unit * tile.blocks * tile.patch_rows, grid.per_unit * steps * shape.columns
    copied = {"left": left, "right": right, "matrices": chunks * shape.row_blocks}
    return Workload(serial, (copied, {"wgmma": chunks * area}, {"byte": sizes.bytes_moved}))


def _patch_rows(op: ops.Conv, rows: int) -> int:
    """The longest run of source pixels under the windows of one tile, in whole passes of the copy."""
    outputs, steps = (op.shape[0], *op.shape[2:]), strides_of((op.shape[0], *op.source.shape[2:]))
    firsts = np.arange(0, math.prod(outputs), rows)
    lasts = np.minimum(firsts + rows, math.prod(outputs)) - 1
    run = np.dot(
        steps, np.subtract(np.unravel_index(lasts, outputs), np.unravel_index(firsts, outputs))
    ).max()
    reach = np.dot(steps[1:], np.subtract(op.weights.shape[2:], 1) * op.dilations)
    return int(run + reach) // 32 * 32 + 32


def _build(product: Product, sizes: ProductSizes, context: KernelContext, tile: WindowTile) -> list[Kernel]:
    builder, shape, image = context.builder(), tile.shape, product.cells[1:]
    tap_chunks = chunk_count(sizes) // product.taps
    operands = tensor_operands(product, sizes, context, builder, tap_chunks)
    tap = unflatten(variable("tap", product.taps), product.window)
    pixel = flatten(product.cell(product.group, product.row, tap)[1:], image)
    cell = (product.group, *unflatten(variable("pixel", math.prod(image)), image))
    grid = GpuGrid(sizes, shape.rows, shape.columns)
    kernel = builder.finish(
        "tensor_windows",
        tiles=grid.tiles,
        group_size=256,
        local_bytes=tile.local_bytes,
        parameters=tile.parameters,
        sizes=shape,
        product=product,
        grid=grid,
        blocks=tile.blocks,
        tap_chunks=tap_chunks,
        patch_rows=tile.patch_rows,
        pixels=math.prod(image),
        pixel=builder.reader("pixel", position(pixel), ("row", "tap")),
        source=builder.pointer(
            "source", operands.source(cell, variable("chunk", tap_chunks) * 8), ("group", "pixel", "chunk")
        ),
        operands=operands,
        epilogue=gpu_epilogue(product, context, builder, DType.f32, 8, 1, shape.own_sums),
    )
    return [*operands.staging, replace(kernel, registers=shape.registers)]
