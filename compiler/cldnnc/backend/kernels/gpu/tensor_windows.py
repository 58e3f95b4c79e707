"""Convolutions of stride 1 on Hopper, whose taps share one copy of the source and so halve the traffic."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.gpu import costs
from cldnnc.backend.kernels.gpu.epilogue import gpu_epilogue
from cldnnc.backend.kernels.gpu.matrices import chunk_count, tensor_operands, tensor_product
from cldnnc.backend.kernels.gpu.product import Product
from cldnnc.backend.kernels.gpu.tensor_tiles import TensorTile, tile_shapes
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import position
from cldnnc.ir.graph import Node
from cldnnc.ir.index import flatten, strides_of, unflatten, variable

_ROW_BYTES = 128
_MAX_STAGES = 6
_MAX_TAPS = 9  # they are unrolled


@dataclass(frozen=True)
class WindowTile:
    sizes: TensorTile
    depth: int  # chunks of each pixel in a block of channels
    blocks: int
    patch_rows: int

    @property
    def patch_bytes(self) -> int:
        """The patch in use and the next, and a row of zeros for the padding."""
        return (min(self.blocks, 2) * self.patch_rows + 1) * _ROW_BYTES

    @property
    def local_bytes(self) -> int:
        return self.patch_bytes + self.sizes.stages * self.sizes.columns * _ROW_BYTES

    @property
    def parameters(self) -> dict[str, int | str]:
        sizes = self.sizes
        return {
            "rows": sizes.rows,
            "columns": sizes.columns,
            "depth": self.depth,
            "stages": sizes.stages,
            "residents": sizes.residents,
        }


def offer(node: Node, context: KernelContext) -> Iterator[Candidate]:
    op, found = (
        node.op,
        tensor_product(node, context) if context.target.matrix_instruction == "wgmma" else None,
    )
    if found is None or found[1] is not DType.f16 or not isinstance(op, ops.Conv) or set(op.strides) != {1}:
        return
    product = found[0]
    # With an output larger than its source, a later row could start at an earlier pixel.
    grows = any(size > extent for size, extent in zip(op.shape[2:], op.source.shape[2:], strict=True))
    if (
        grows
        or not 3 <= product.taps <= _MAX_TAPS
        or product.channels < 16
        or math.prod(product.cells[1:]) >= 1 << 30
    ):
        return
    tap_chunks = chunk_count(product, DType.f16) // product.taps
    for sizes, room in tile_shapes(product.sizes, context.target, "wgmma", node in context.persistent):
        patch_rows = _patch_rows(op, sizes.rows)
        for depth in (4, 6, 8):
            tile = WindowTile(sizes, depth, ceil_div(tap_chunks, depth), patch_rows)
            stages = min(_MAX_STAGES, product.taps, (room - tile.patch_bytes) // (sizes.columns * _ROW_BYTES))
            # A work-item holds its sums, and its left operand for this step and the next.
            registers = sizes.own_sums + 4 * depth * sizes.row_blocks + 32
            if (
                stages >= 3
                and registers <= (sizes.registers or 255)
                and 4 * tap_chunks >= 3 * tile.blocks * depth
            ):
                tile = replace(tile, sizes=replace(sizes, stages=stages))
                seconds = costs.tensor_windows(product.sizes, context.target.compute_units, tile)
                yield Candidate(
                    "tensor_windows", tile.parameters, seconds, partial(_build, product, context, tile)
                )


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


def _build(product: Product, context: KernelContext, tile: WindowTile) -> list[Kernel]:
    builder, sizes, image = context.builder(), tile.sizes, product.cells[1:]
    tap_chunks = chunk_count(product, DType.f16) // product.taps
    operands = tensor_operands(product, DType.f16, context, builder, tap_chunks)
    tap = unflatten(variable("tap", product.taps), product.window)
    pixel = flatten(product.cell(product.batch, product.row, tap)[1:], image)
    cell = (product.batch, *unflatten(variable("pixel", math.prod(image)), image))
    grid = costs.grid(product, sizes.rows, sizes.columns, splits=1)
    kernel = builder.finish(
        "tensor_windows",
        tiles=grid.tiles,
        group_size=256,
        local_bytes=tile.local_bytes,
        parameters=tile.parameters,
        sizes=sizes,
        product=product,
        grid=grid,
        blocks=tile.blocks,
        tap_chunks=tap_chunks,
        patch_rows=tile.patch_rows,
        pixels=math.prod(image),
        pixel=builder.reader("pixel", position(pixel), ("row", "tap")),
        source=builder.pointer(
            "source", operands.source(cell, variable("chunk", tap_chunks) * 8), ("batch", "pixel", "chunk")
        ),
        operands=operands,
        epilogue=gpu_epilogue(product, context, builder, DType.f32, 8, 1, sizes.own_sums),
    )
    return [*operands.staging, replace(kernel, registers=sizes.registers)]
