"""Estimates of the time that a GPU kernel takes, by which its parameters are chosen.

Each estimate adds up amounts of work at a price in nanoseconds. The prices are a least-squares fit, in the
logarithm of the time, to measured variants of real layers; docs/performance.md has the method.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cldnnc.backend.kernels.gpu.product import Product, ProductSizes
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div

if TYPE_CHECKING:
    from cldnnc.backend.kernels.gpu.fma_tiles import FmaTile
    from cldnnc.backend.kernels.gpu.tensor_tiles import TensorTile
    from cldnnc.backend.kernels.gpu.tensor_warps import WarpTile
    from cldnnc.backend.kernels.gpu.tensor_windows import WindowTile

LOCAL_BYTES_PER_UNIT = 228 << 10
_REGISTERS_PER_UNIT = 1 << 16
_TURN_SECONDS = 0.7e-6
_UNMEASURED = 1e8  # no measured layer had such work, so another template takes it
REMEMBERED_SIZES = 256  # with their estimates; networks repeat their layers

PRICES: dict[str, dict[str, float]] = {
    "tensor_tiles": {
        "launch": 3390, "second_launch": 4320, "share": 0.00414, "tile": 116, "step": 82.8,
        "epilogue": 0.0228, "crowding": 1.23, "shallow_step": 111, "fill": 0.000486, "output": 0.0203,
        "residual": 0.00576, "operation": 0.00509, "left": 0.139, "window": 0.0871, "right": 0.14,
        "wgmma": 0.0026, "matrices": 0.14, "byte": 0.00018, "mma": 0.00353,
    },
    "tensor_warps": {
        "launch": 4070, "tile": 301, "round": 82.1,
        "local_byte": 3.15e-06, "output": 0.0608, "residual": 0.0602, "operation": 0.00201, "left": 0.145,
        "right": 0.13, "load": 2.32, "window": 0.832, "mma": 0.129, "byte": 6.4e-05,
    },
    "fma_tiles": {
        "launch": 4020, "second_launch": 4480, "share": 0.00312, "tail": 0.0017, "issue_sum": 2.36,
        "issue_left": 31.8, "issue_window": 0.0203, "issue_gather": 66, "issue_right": 4.69,
        "output": 0.00694, "residual": 0.00515, "operation": 0.0072, "local_row": 4.48,
        "local_column": 11.4, "wait_sum": 6.38, "wait_left": 44.8, "wait_window": 142, "wait_gather": 284,
        "wait_right": 59.4, "step": 240, "tile": 148, "byte": 0.000413,
    },
    "strips": {
        "launch": 3580, "own_load": 0.0102, "spread": 8.54e-05, "load": 0.191, "item": 0.0222,
        "term": 0.000216, "register": 0.0863, "byte": 0.000204,
    },
    "tensor_windows": {
        "launch": 4220, "tile": 0.253, "step": 81.9,
        "epilogue": 0.0572, "fill": 0.00473, "all_steps": 25, "output": 4.9e-05, "residual": _UNMEASURED,
        "operation": 2.45e-05, "left": 1.47, "right": 1.31, "matrices": 14.1, "wgmma": 0.00217,
        "byte": 0.000398,
    },
}  # fmt: skip


@dataclass(frozen=True)
class GpuGrid:
    rows: int
    columns: int
    row_tiles: int
    column_tiles: int
    batches: int
    splits: int

    @property
    def tiles(self) -> int:
        return self.row_tiles * self.column_tiles * self.batches * self.splits


def grid(product: Product | ProductSizes, rows: int, columns: int, splits: int) -> GpuGrid:
    return GpuGrid(
        rows,
        columns,
        ceil_div(product.rows, rows),
        ceil_div(product.columns, columns),
        product.batches,
        splits,
    )


def _seconds(template: str, serial: Mapping[str, float], *parallel: Mapping[str, float]) -> float:
    """Each of `parallel` loads one part of the machine. The busiest counts most; `serial` comes on top."""
    prices = PRICES[template]
    first, *loads = (
        sum(prices[name] * amount for name, amount in work.items()) for work in (serial, *parallel)
    )
    return 1e-9 * (first + math.cbrt(sum(load**3 for load in loads)))


def _surroundings(product: ProductSizes, splits: int) -> tuple[dict[str, float], dict[str, float]]:
    """What does not depend on the tile: the launches, and the passes over memory."""
    shares = splits * product.batches * product.rows * product.columns
    split = {"second_launch": 1.0, "share": shares} if splits > 1 else {}
    return {"launch": 1, **split}, {"byte": product.bytes_moved}


def _epilogue_work(product: ProductSizes, elements: float) -> dict[str, float]:
    return {
        "output": elements,
        "residual": elements * product.residuals,
        "operation": elements * product.operations,
    }


def _turns(per_unit: int, is_persistent: bool) -> float:
    """In a persistent kernel a unit's tiles follow one another, and each waits for memory by itself."""
    return _TURN_SECONDS * (per_unit - 1) * is_persistent


def _filled(product: ProductSizes, tiling: GpuGrid) -> float:
    """The share of the tiles' columns that exist. The others cost no traffic."""
    return product.columns / (tiling.column_tiles * tiling.columns)


def fma_tiles(product: ProductSizes, units: int, tile: FmaTile, steps: int) -> float:
    tiling = grid(product, tile.rows, tile.columns, tile.splits)
    per_unit, sums = ceil_div(tiling.tiles, units), tile.thread_rows * tile.thread_columns
    residents = max(1, _REGISTERS_PER_UNIT // (tile.threads * (64 + 2 * sums)))
    warps, waves = per_unit * tile.threads / 32, max(1, per_unit / residents)
    # A tile's left rows need an address each, and a window's need a test too.
    rows, columns = tile.rows / tile.threads, tile.columns / tile.threads
    is_gathered = product.channels % 4 != 0

    def instructions(kind: str, count: float) -> dict[str, float]:
        amounts = {
            "sum": sums,
            "left": rows,
            "window": rows * (product.taps > 1),
            "gather": rows * is_gathered,
            "right": columns,
        }
        return {f"{kind}_{name}": count * steps * amount for name, amount in amounts.items()}

    serial, memory = _surroundings(product, tile.splits)
    issued = instructions("issue", warps) | _epilogue_work(product, per_unit * tile.rows * tile.columns)
    local = {
        "local_row": warps * steps * tile.thread_rows,
        "local_column": warps * steps * tile.thread_columns,
    }
    waited = instructions("wait", waves) | {"step": waves * steps, "tile": waves}
    return _seconds("fma_tiles", serial | {"tail": steps * sums}, issued, local, waited, memory)


def tensor_tiles(
    product: ProductSizes, units: int, tile: TensorTile, steps: int, is_persistent: bool
) -> float:
    tiling = grid(product, tile.rows, tile.columns, tile.splits)
    per_unit, area = ceil_div(tiling.tiles, units), tile.rows * tile.columns
    by_registers = max(tile.residents, _REGISTERS_PER_UNIT // (256 * (64 + area // 256)))
    residents = min(by_registers, LOCAL_BYTES_PER_UNIT // (tile.stages * tile.stage_bytes + 1024))
    waves, chunks = ceil_div(per_unit, residents), per_unit * steps * tile.chunks
    serial, memory = _surroundings(product, tile.splits)
    serial |= {
        "tile": waves,
        "step": waves * steps,
        "epilogue": waves * area,
        "crowding": chunks * (tile.residents > 2),
    }
    serial |= {
        "shallow_step": waves * steps * (tile.stages == 2 < steps),
        "fill": waves * tile.stages * tile.stage_bytes,
    }
    copied = {
        "left": chunks * tile.rows,
        "window": chunks * tile.rows * (product.taps > 1),
        "right": chunks * tile.columns * _filled(product, tiling),
    }
    fused = _epilogue_work(product, per_unit * area * _filled(product, tiling))
    multiplied = {
        tile.instruction: chunks * area,
        "matrices": chunks * (tile.rows + tile.columns) * (tile.instruction == "mma"),
    }
    return _seconds("tensor_tiles", serial | fused, copied, multiplied, memory) + _turns(
        per_unit, is_persistent
    )


def tensor_windows(product: ProductSizes, units: int, tile: WindowTile) -> float:
    sizes, steps = tile.sizes, tile.blocks * product.taps
    tiling = grid(product, sizes.rows, sizes.columns, 1)
    per_unit, area = ceil_div(tiling.tiles, units), sizes.rows * sizes.columns
    waves, chunks = ceil_div(per_unit, sizes.residents), per_unit * steps * tile.depth
    serial, memory = _surroundings(product, 1)
    serial |= {
        "tile": waves,
        "step": waves * steps,
        "epilogue": waves * area,
        "fill": waves * tile.patch_rows,
    }
    serial |= {"all_steps": per_unit * steps}
    fused = _epilogue_work(product, per_unit * area * _filled(product, tiling))
    copied = {
        "left": per_unit * tile.blocks * tile.patch_rows,
        "right": per_unit * steps * sizes.columns,
        "matrices": chunks * sizes.row_blocks,
    }
    return _seconds("tensor_windows", serial | fused, copied, {"wgmma": chunks * area}, memory)


def tensor_warps(
    product: ProductSizes, units: int, tile: WarpTile, chunks: int, is_persistent: bool
) -> float:
    tiling = grid(product, tile.rows, tile.columns, 1)
    per_unit, ahead = ceil_div(tiling.tiles, units), tile.steps_ahead(chunks)
    rounds, side = ceil_div(tile.steps(chunks), ahead), tile.warp_rows + tile.warp_columns
    registers = 40 + ahead * side // 2 + tile.warp_rows * tile.warp_columns // 32
    residents = max(
        1, min(_REGISTERS_PER_UNIT // (256 * registers), LOCAL_BYTES_PER_UNIT // (tile.local_bytes + 1024))
    )
    waves, steps = ceil_div(per_unit, residents), per_unit * rounds * ahead
    serial, memory = _surroundings(product, 1)
    serial |= {"tile": waves, "round": waves * rounds, "local_byte": per_unit * tile.local_bytes}
    serial |= _epilogue_work(product, per_unit * tile.rows * tile.columns)
    fetched = {
        "left": per_unit * chunks * min(tile.rows, product.rows),
        "right": per_unit * chunks * tile.columns,
    }
    issued = {
        "load": steps * side,
        "window": steps * tile.warp_rows * (product.taps > 1),
        "mma": steps * tile.warp_rows * tile.warp_columns,
    }
    return _seconds("tensor_warps", serial, fetched, issued, memory) + _turns(per_unit, is_persistent)


def strips(target: Target, items: int, length: int, taps: int, stride: int, moved: int) -> float:
    side = taps**0.5
    loaded = side * (side + min(stride, side) * (length - 1))
    threads = ceil_div(items, target.group_size * target.compute_units) * target.group_size
    serial = {"launch": 1, "own_load": loaded, "spread": items * loaded * (stride - 1) * length}
    issued = {
        "load": threads * loaded,
        "item": threads * taps,
        "term": threads * taps * length,
        "register": threads * length**2,
    }
    return _seconds("strips", serial, issued, {"byte": moved})
