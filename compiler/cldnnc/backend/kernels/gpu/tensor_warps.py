"""Convolution and matmul on tensor cores, for latency: small tiles, whose sum the warps share among them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product as combinations

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.gpu import costs
from cldnnc.backend.kernels.gpu.epilogue import gpu_epilogue
from cldnnc.backend.kernels.gpu.matrices import chunk_count, tensor_operands, tensor_product
from cldnnc.backend.kernels.gpu.product import Product, ProductSizes
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir.dtypes import DType
from cldnnc.ir.graph import Node

_WARP_GRIDS = ((1, 1, 8), (2, 1, 4), (1, 2, 4), (2, 2, 2), (4, 1, 2), (4, 2, 1), (2, 4, 1), (8, 1, 1))
_WARP_ROWS = (16, 32, 48, 64)
_WARP_COLUMNS = (8, 16, 24, 32, 48)
_MAX_WARP_SUMS = 1536
_CHUNKS_IN_FLIGHT = 24  # per work-item; each takes four registers


@dataclass(frozen=True)
class WarpTile:
    row_warps: int
    column_warps: int
    depth_warps: int
    warp_rows: int
    warp_columns: int

    @property
    def rows(self) -> int:
        return self.row_warps * self.warp_rows

    @property
    def columns(self) -> int:
        return self.column_warps * self.warp_columns

    @property
    def pitch(self) -> int:
        """Of a row of sums in local memory: an odd number of eights, which spreads rows over the banks."""
        return self.columns | 8

    @property
    def local_bytes(self) -> int:
        return 4 * self.depth_warps * self.rows * self.pitch

    def steps(self, chunks: int) -> int:
        return ceil_div(chunks, 4 * self.depth_warps)

    def steps_ahead(self, chunks: int) -> int:
        """As many as fit in registers, evened out so that the last round is nearly full."""
        steps, most = self.steps(chunks), 8 * _CHUNKS_IN_FLIGHT // (self.warp_rows + self.warp_columns)
        return ceil_div(steps, ceil_div(steps, most))


def offer(node: Node, context: KernelContext) -> Iterator[Candidate]:
    if (found := tensor_product(node, context)) is None:
        return
    product, dtype = found
    for tile, seconds in _variants(
        product.sizes, chunk_count(product, dtype), context.target, node in context.persistent
    ):
        yield Candidate(
            "tensor_warps", dict(vars(tile)), seconds, partial(_build, product, dtype, context, tile)
        )


@lru_cache(costs.REMEMBERED_SIZES)
def _variants(
    sizes: ProductSizes, chunks: int, target: Target, is_persistent: bool
) -> list[tuple[WarpTile, float]]:
    shapes = combinations(_WARP_GRIDS, _WARP_ROWS, _WARP_COLUMNS)
    tiles = (
        WarpTile(*warps, rows, columns) for warps, rows, columns in shapes if rows * columns <= _MAX_WARP_SUMS
    )
    return [
        (tile, costs.tensor_warps(sizes, target.compute_units, tile, chunks, is_persistent))
        for tile in tiles
        if tile.local_bytes <= target.local_memory - 8192
    ]


def _build(product: Product, dtype: DType, context: KernelContext, tile: WarpTile) -> list[Kernel]:
    builder = context.builder()
    operands = tensor_operands(product, dtype, context, builder, per_step=4, in_blocks=True)
    grid = costs.grid(product, tile.rows, tile.columns, splits=1)
    widest = 8 if tile.rows * tile.columns >= 8 * 256 else 4
    kernel = builder.finish(
        "tensor_warps",
        tiles=grid.tiles,
        group_size=256,
        local_bytes=tile.local_bytes,
        parameters=dict(vars(tile)),
        product=product,
        grid=grid,
        operand_type="half" if dtype is DType.f16 else "tf32",
        pitch=tile.pitch,
        steps=tile.steps(operands.count),
        ahead=tile.steps_ahead(operands.count),
        operands=operands,
        epilogue=gpu_epilogue(
            product, context, builder, DType.f32, widest, 1, max(widest, tile.rows * tile.columns // 256)
        ),
    )
    return [*operands.staging, kernel]
