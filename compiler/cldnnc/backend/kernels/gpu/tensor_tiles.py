"""Convolution and matmul on tensor cores, for throughput: large tiles, copied ahead through local memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product as combinations

from cldnnc.backend.codegen.kernel import Kernel, KernelBuilder
from cldnnc.backend.kernels.context import Candidate, KernelContext, Workload
from cldnnc.backend.kernels.gpu.costs import GpuGrid, ProductSizes, priced
from cldnnc.backend.kernels.gpu.epilogue import GpuEpilogue, gpu_epilogue, possible_splits
from cldnnc.backend.kernels.gpu.grid import TileGrid
from cldnnc.backend.kernels.gpu.matrices import CHUNK_BYTES, chunk_count, tensor_operands
from cldnnc.backend.kernels.products import Product
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir.dtypes import DType
from cldnnc.ir.quantized import BYTES
from cldnnc.ir.sizes import ceiling

_WARPS = 8
_ROWS = (64, 128, 256)
_COLUMNS = (32, 64, 96, 128, 160, 192, 256)
# By the work-groups on a compute unit: the most sums that a work-item can hold, and its limit of registers.
_OCCUPANCIES = {4: (16, 64), 3: (32, 80), 2: (80, 128), 1: (128, 0)}


@dataclass(frozen=True)
class TensorTile:
    instruction: str
    rows: int
    columns: int
    chunks: int  # in each row of one stage
    stages: int
    residents: int  # work-groups on a compute unit at once
    splits: int

    @property
    def row_bytes(self) -> int:
        return self.chunks * CHUNK_BYTES

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * self.row_bytes

    @property
    def column_warps(self) -> int:
        """Into how many parts the warps, or with wgmma the two groups of four, divide the columns."""
        if self.instruction == "wgmma":
            return 1 if self.rows > 64 else 2
        return 2 if self.columns % 64 == 0 and self.rows <= 2 * self.columns else 1

    @property
    def row_warps(self) -> int:
        return _WARPS // self.column_warps

    @property
    def warp_columns(self) -> int:
        return self.columns // self.column_warps

    @property
    def row_blocks(self) -> int:
        """Of 16 rows, for each warp."""
        return self.rows // (16 * self.row_warps)

    @property
    def own_sums(self) -> int:
        """Of each work-item."""
        return self.rows * self.columns // (32 * _WARPS)

    @property
    def registers(self) -> int:
        return _OCCUPANCIES[self.residents][1]

    def register_limit(self, sizes: ProductSizes) -> int:
        """Floats are 2% faster with what the assembler picks, even where fewer work-groups then fit."""
        return 0 if sizes.dtype.is_float else self.registers


def tile_shapes(sizes: ProductSizes) -> Iterator[tuple[TensorTile, int]]:
    """Tiles whose stages are still open, each with the local memory that it may use."""
    target, is_persistent = sizes.target, sizes.is_persistent
    instruction = target.matrix_instruction if sizes.dtype.size < 4 else "mma"
    for rows, columns, residents in combinations(_ROWS, _COLUMNS, [1] if is_persistent else _OCCUPANCIES):
        if rows * columns > _OCCUPANCIES[residents][0] * 32 * _WARPS or columns >= sizes.columns + 64:
            continue
        share = target.local_memory_per_unit // residents - 1024
        room = min(target.local_memory - 8192 * is_persistent, share)
        room -= 4 * most_tables(sizes) * columns
        is_roomy = instruction == "wgmma" or 3 * (rows + columns) * 8 * CHUNK_BYTES <= room
        tile = TensorTile(instruction, rows, columns, 8 if is_roomy else 4, 0, residents, 1)
        if tile.warp_columns % 32 == 0 and tile.row_blocks:
            yield tile, room
            # Bytes often have only half a row of channels.
            if sizes.dtype in BYTES and is_roomy and 0 < chunk_count(sizes) // sizes.taps % 8 <= 4:
                yield replace(tile, chunks=4), room


def most_tables(sizes: ProductSizes) -> int:
    """Requantising takes several constants for each column, which wait in local memory if there is room."""
    return 4 if sizes.dtype in BYTES and sizes.target.matrix_instruction == "wgmma" else 0


def tile_epilogue(
    product: Product, sizes: ProductSizes, context: KernelContext, builder: KernelBuilder, tile: TensorTile
) -> GpuEpilogue:
    """It stores 16 bytes at once where the warps' columns allow it."""
    sums = DType.i32 if sizes.dtype in BYTES else DType.f32
    is_wide = sums is DType.i32 and product.node.output.dtype in BYTES and tile.splits == 1
    widest = 16 if is_wide and tile.warp_columns % 64 == 0 else 8
    return gpu_epilogue(
        product, context, builder, sums, widest, tile.splits, tile.own_sums, most_tables(sizes)
    )


def tile_candidates(product: Product, sizes: ProductSizes, context: KernelContext) -> Iterator[Candidate]:
    return priced("tensor_tiles", sizes, _tiles, _workload, partial(_build, product, sizes, context))


def _tiles(sizes: ProductSizes) -> Iterator[TensorTile]:
    for shape, room in tile_shapes(sizes):
        all_steps = ceil_div(chunk_count(sizes), shape.chunks)
        for splits in possible_splits(sizes, all_steps // 2 or 1):
            steps = ceil_div(all_steps, splits)
            steps = max(steps, 2) if sizes.spare_channels else steps  # a longer sum needs a stage to refill
            tile = replace(shape, stages=min(steps, 6, room // shape.stage_bytes), splits=splits)
            if tile.stages >= min(steps, 2):
                yield tile


def _workload(sizes: ProductSizes, tile: TensorTile) -> Workload:
    grid, target = GpuGrid(sizes, tile.rows, tile.columns, tile.splits), sizes.target
    steps, area = ceil_div(chunk_count(sizes), tile.chunks * tile.splits), tile.rows * tile.columns
    by_registers = max(tile.residents, target.registers_per_unit // (256 * (64 + area // 256)))
    residents = min(by_registers, target.local_memory_per_unit // (tile.stages * tile.stage_bytes + 1024))
    waves, chunks = ceil_div(grid.per_unit, residents), grid.per_unit * steps * tile.chunks
    serial = grid.launches() | {"tile": waves, "step": waves * steps, "epilogue": waves * area}
    serial |= {
        "crowding": chunks * (tile.residents > 2),
        "shallow_step": waves * steps * (tile.stages == 2 < steps),
        "fill": waves * tile.stages * tile.stage_bytes,
    }
    serial |= grid.epilogue(grid.filled) | grid.turns()
    if sizes.dtype in BYTES:
        serial |= {"wait": waves * (steps - tile.stages) / tile.stages, **narrow_stores(grid, tile)}
    elif tile.instruction == "wgmma" and grid.per_unit == 1:
        # With few stages each step waits for its wgmma, and no other work-group fills the gap.
        serial |= {"drain": steps * (tile.stages < min(4, steps))}
    left, right = chunks * tile.rows, chunks * tile.columns
    copied = {"left": left, "window": left * (sizes.taps > 1), "right": right * grid.filled}
    multiplied = {tile.instruction: chunks * area, "matrices": (left + right) * (tile.instruction == "mma")}
    return Workload(serial, (copied, multiplied, {"byte": sizes.bytes_moved}))


def narrow_stores(grid: GpuGrid, tile: TensorTile) -> dict[str, float]:
    return {"narrow": grid.epilogue(grid.filled)["output"] * (tile.warp_columns % 64 > 0)}


def _refills_first(sizes: ProductSizes, tile: TensorTile) -> bool:
    """A warp waits while it issues wgmma, which would hold its copies back. But a window's addresses take
    long, so they go first only under a long wgmma of the step before."""
    is_covered = tile.stages >= 4 and tile.own_sums >= 64
    return sizes.dtype.is_float and (sizes.taps == 1 or is_covered)


def _build(product: Product, sizes: ProductSizes, context: KernelContext, tile: TensorTile) -> list[Kernel]:
    builder = context.builder()
    operands = tensor_operands(product, sizes, context, builder, tile.chunks)
    epilogue = tile_epilogue(product, sizes, context, builder, tile)
    grid = TileGrid(product, builder, tile.rows, tile.columns, tile.splits)
    kernel = builder.finish(
        "tensor_tiles",
        tiles=grid.tiles,
        group_size=32 * _WARPS,
        local_bytes=tile.stages * tile.stage_bytes + 4 * len(epilogue.tables) * tile.columns,
        parameters=dict(vars(tile)),
        product=product,
        grid=grid,
        sizes=tile,
        is_persistent=product.node in context.persistent,
        refills_first=_refills_first(sizes, tile),
        steps=ceil_div(operands.count, tile.chunks * tile.splits),
        step_count=builder.bound(ceiling(operands.actual_count, tile.chunks * tile.splits)),
        chunk_count=builder.bound(operands.actual_count),
        operands=operands,
        epilogue=epilogue,
    )
    return [*operands.staging, replace(kernel, registers=tile.register_limit(sizes)), *epilogue.then]
