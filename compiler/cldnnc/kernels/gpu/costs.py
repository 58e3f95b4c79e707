"""Estimates of the time that a GPU kernel takes, by which its parameters are chosen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cldnnc.ir.dtypes import DType
from cldnnc.kernels.gpu.product import Product
from cldnnc.targets import Target

if TYPE_CHECKING:
    from cldnnc.kernels.gpu.fma_tiles import FmaTile
    from cldnnc.kernels.gpu.tensor_tiles import TensorTile
    from cldnnc.kernels.gpu.tensor_warps import WarpTile

LOCAL_BYTES_PER_UNIT = 228 << 10
_CYCLE = 1 / 1.7e9


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int
    row_tiles: int
    column_tiles: int
    batches: int
    splits: int

    @property
    def tiles(self) -> int:
        return self.row_tiles * self.column_tiles * self.batches * self.splits


def grid(product: Product, rows: int, columns: int, splits: int) -> Grid:
    return Grid(
        rows, columns, -(-product.rows // rows), -(-product.columns // columns), product.batches, splits
    )


def _finishing(product: Product, splits: int) -> float:
    return 0 if splits == 1 else 6000 + 8 * splits * product.node.output.size / 2000


def fma_tiles(product: Product, target: Target, tile: FmaTile, steps: int) -> float:
    per_unit = -(-grid(product, tile.rows, tile.columns, tile.splits).tiles // target.compute_units)
    sums = tile.thread_rows * tile.thread_columns
    copies = 4 * (tile.rows + tile.columns) / tile.threads
    issue = (
        16
        * max(
            sums + (tile.thread_rows + tile.thread_columns) / 4, 3 * (tile.thread_rows + tile.thread_columns)
        )
        + 15 * copies
    )
    residents = max(1, 65536 // (tile.threads * (60 + 1.6 * sums)))
    busy = per_unit * tile.threads / 128 * issue
    waiting = -(-per_unit // residents) * (issue + 500)
    return _CYCLE * ((steps + 2) * (busy**2 + waiting**2) ** 0.5 + 3000 + _finishing(product, tile.splits))


def tensor_tiles(product: Product, target: Target, tile: TensorTile, steps: int, dtype: DType) -> float:
    tiles = grid(product, tile.rows, tile.columns, tile.splits).tiles
    per_unit = -(-tiles // target.compute_units)
    rate = 1900 if tile.instruction == "wgmma" else 1100
    bandwidth = min(50, 30 * target.compute_units / min(tiles, target.compute_units))
    step = max(tile.rows * tile.columns * tile.chunks * 8 / rate, tile.stage_bytes / bandwidth)
    leaving = tile.rows * tile.columns / 10
    busy = per_unit * (steps * step + leaving)
    waiting = -(-per_unit // tile.residents) * (2500 + steps * max(200, 900 / max(1, tile.stages - 1)))
    return _CYCLE * (max(busy, waiting) + 0.5 * min(busy, waiting) + _finishing(product, tile.splits))


def tensor_warps(product: Product, target: Target, tile: WarpTile, chunks: int, dtype: DType) -> float:
    per_unit = -(-grid(product, tile.rows, tile.columns, 1).tiles // target.compute_units)
    steps = tile.steps(chunks)
    fetching = (tile.rows + tile.columns) * chunks * 16 / 40
    issuing = steps * (tile.warp_rows + tile.warp_columns) * 8
    rounds = -(-steps // tile.steps_ahead(chunks))
    return _CYCLE * per_unit * (1800 + max(fetching, issuing) + 300 * rounds + tile.local_bytes / 40)


def strips(target: Target, items: int, length: int, taps: int, stride: int) -> float:
    side = taps**0.5
    loaded = side * (side + min(stride, side) * (length - 1))
    instructions = 22 * loaded + 8 * taps * (length + 1) + 30 * length + 40
    warps_per_scheduler = -(-items // (target.group_size * target.compute_units)) * target.group_size / 128
    return _CYCLE * (1500 + instructions * (warps_per_scheduler + 2) * (1 + length / 16))
